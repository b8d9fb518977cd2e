"""One forward pass that gives a classifier's logits and its layers together."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from layerproof.data import Inputs, count_rows
from layerproof.errors import ModelError
from layerproof.models._layers import Head, Layer
from layerproof.models._model import Model, Reducer, cycled

TINY = torch.finfo(torch.float32).tiny


class Reader:
    """Runs a model. Whatever it ends in, the logits come as float32 (N, classes)."""

    def __init__(
        self,
        model: Model,
        head: Head,
        layers: Sequence[Layer] = (),
        reducers: Sequence[Reducer] = (),
        *,
        gradients: bool = False,
    ) -> None:
        self._from_layer, self._undo = head.layer is not None, head.undo
        if head.layer is not None:
            layers, reducers = [*layers, head.layer], [*reducers, _copy]
        self._run = (model.tap_with_gradients if gradients else model.tap)(layers, reducers)

    def __call__(self, inputs: Inputs) -> tuple[Tensor, list[Tensor]]:
        try:
            scores, readings = self._run(inputs)
        except ModelError:
            if count_rows(inputs) != 1:
                raise
            # A bare `squeeze()` inside a model takes the batch axis from a lone input.
            scores, readings = self(cycled(inputs, range(2)))
            return scores[:1], [reading[:1] for reading in readings]
        if self._from_layer:
            scores = readings.pop()
        if scores.ndim != 2 or scores.dtype != torch.float32:
            scores = scores.reshape(count_rows(inputs), -1).float()
        if self._undo == "softmax":
            scores = scores.clamp(min=TINY).log()
        elif self._undo == "sigmoid":
            scores = scores.clamp(min=TINY).log() - (1 - scores).clamp(min=2**-25).log()
        # One logit z is the same classifier as the pair (0, z).
        return functional.pad(scores, (1, 0)) if scores.shape[1] == 1 else scores, readings


def _copy(activations: Tensor, mask: Tensor | None) -> Tensor:
    return activations.clone()
