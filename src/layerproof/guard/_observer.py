"""Run a model on raw inputs, and keep what the probes need."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Self, TypeAlias

import torch
from torch import Tensor

from layerproof.data import Inputs, count_rows
from layerproof.errors import ModelError
from layerproof.guard._pooling import Pool
from layerproof.guard._views import View
from layerproof.models import Feeder, Head, Model, Reader

Revisit: TypeAlias = Callable[[Inputs, Tensor], Tensor]
"""From inputs and their logits to features, by further passes."""


class Observer:
    """One forward pass for the input, and one for each view."""

    def __init__(
        self, model: Model, feeder: Feeder, head: Head, pools: Sequence[Pool], views: Sequence[View]
    ) -> None:
        self.model, self.feeder, self.head = model, feeder, head
        self.pools, self.views = tuple(pools), tuple(views)
        self.depth, self.width = len(pools), max((pool.width for pool in pools), default=0)
        self.revisit: Revisit | None = None
        self.plain = self
        """The observer that makes no further passes."""
        self._reader = self._reading(gradients=False)

    def with_gradients(self) -> Self:
        """One whose single pass torch records, where gradients are enabled."""
        other = copy.copy(self)
        other._reader, other.revisit = self._reading(gradients=True), None
        return other

    def revisiting(self, revisit: Revisit, depth: int, width: int) -> Self:
        """One whose features, (depth, N, width), come from this function."""
        other = copy.copy(self)
        other.revisit, other.depth, other.width = revisit, depth, width
        return other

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

    def _reading(self, gradients: bool) -> Reader:
        width = max((pool.width for pool in self.pools), default=0)
        layers = [pool.layer for pool in self.pools]
        reducers = [partial(pool.reduce, width) for pool in self.pools]
        return Reader(self.model, self.head, layers, reducers, gradients=gradients)

    def _pass(self, inputs: Inputs, taint: Tensor | None) -> tuple[Tensor, Tensor]:
        logits, pooled = self._reader(inputs)
        if logits.shape != (rows := count_rows(inputs), self.head.classes):
            raise ModelError(
                f"{self.model.name} gave class scores of shape {tuple(logits.shape)} for {rows} "
                "inputs; the first axis must be the batch, even for one input"
            )
        if self.revisit is not None:
            features = self.revisit(inputs, logits)
        else:
            features = torch.stack(pooled) if pooled else logits.new_empty(0, rows, 0)
        return logits if taint is None else logits + taint.to(logits.device), features
