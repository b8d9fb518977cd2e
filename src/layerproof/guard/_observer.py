"""Run a model on raw inputs, and keep what the probes need."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from layerproof.data import Inputs, count_rows
from layerproof.errors import ModelError
from layerproof.guard._pooling import Pool
from layerproof.guard._views import View
from layerproof.models import Feeder, Head, Model, Reader


class Observer:
    """One forward pass for the input, and one for each view."""

    def __init__(
        self, model: Model, feeder: Feeder, head: Head, pools: Sequence[Pool], views: Sequence[View]
    ) -> None:
        self.model, self.feeder, self.head = model, feeder, head
        self.pools, self.views = tuple(pools), tuple(views)
        self.width = max((pool.width for pool in pools), default=0)
        reducers = [partial(pool.reduce, self.width) for pool in pools]
        self._reader = Reader(model, head, [pool.layer for pool in pools], reducers)

    def observe(
        self, inputs: Inputs, taint: Tensor | None, *, views: bool = True
    ) -> tuple[Tensor, Tensor]:
        """Logits (V * N, classes) and features (layers, V * N, width), view after view.

        The first N rows are the inputs' own. A tainted input's logits are NaN.
        """
        logits, features = self._pass(inputs, taint)
        if views and self.views:
            others = [self._pass(view(inputs), taint) for view in self.views]
            logits = torch.cat([logits, *(other[0] for other in others)])
            features = torch.cat([features, *(other[1] for other in others)], 1)
        return logits, features

    def _pass(self, inputs: Inputs, taint: Tensor | None) -> tuple[Tensor, Tensor]:
        logits, pooled = self._reader(inputs)
        if logits.shape != (rows := count_rows(inputs), self.head.classes):
            raise ModelError(
                f"{self.model.name} gave class scores of shape {tuple(logits.shape)} for {rows} "
                "inputs; the first axis must be the batch, even for one input"
            )
        if taint is not None:
            logits = logits + taint.to(logits.device)
        return logits, torch.stack(pooled) if pooled else logits.new_empty(0, len(logits), 0)
