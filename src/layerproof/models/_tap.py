"""Read a layer of a torch module as it runs."""

import threading
from typing import Any

from torch import Tensor, nn

from layerproof.errors import ModelError
from layerproof.models._layers import Layer
from layerproof.models._model import Reducer, arrange
from layerproof.models._tensors import main_part, padded

SMALL = 2**16
"""Activations."""


class Tap:
    """The hook that reads one layer, in one pass of one thread. A traced pass has no thread."""

    __slots__ = ("_before", "_calls", "_layer", "_mask", "_reading", "_reducer", "_thread")

    def __init__(
        self,
        layer: Layer,
        reducer: Reducer,
        call: int,
        before: bool,
        mask: Tensor | None,
        thread: int | None,
    ) -> None:
        self._layer, self._reducer, self._before, self._mask = layer, reducer, before, mask
        self._calls, self._thread = call, thread
        self._reading: Tensor | tuple[Tensor, Tensor | None] | None = None

    def __call__(self, module: nn.Module, *given: Any) -> None:
        if self._thread is not None and threading.get_ident() != self._thread:
            return
        self._calls -= 1
        if self._calls:
            return
        activations, mask = given if self._before else given[-1], None
        if not isinstance(activations, Tensor) or activations.is_nested:
            if (part := main_part(activations)) is None:
                return
            activations, mask = padded(part)
        activations = arrange(activations, self._layer)
        if mask is None and self._layer.tokens:
            hidden = given[1].get("src_key_padding_mask")
            mask = self._mask if hidden is None else hidden == 0
        # Small reductions cost less one after another than each with the caches cold.
        waits = self._thread is not None and self._layer.lasting and activations.numel() <= SMALL
        self._reading = (activations, mask) if waits else self._reducer(activations, mask)

    def result(self) -> Tensor:
        if self._reading is None:
            raise ModelError(
                f"the layer {self._layer.name!r} did not run, or ran inside compiled code; "
                "pass the uncompiled model, or name layers that run for every input"
            )
        return self._reducer(*self._reading) if isinstance(self._reading, tuple) else self._reading
