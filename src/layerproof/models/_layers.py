"""What a model is made of, as far as its users and our probes care."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from layerproof.errors import ModelError


class Layer(BaseModel, frozen=True):
    """A tensor that can be read during a forward pass."""

    name: str
    kind: str
    shape: tuple[int, ...]
    """(channels, *positions) for one input, whatever the order of the model's own axes."""
    batch_axis: int = 0
    channel_axis: int = 1
    tokens: bool = False
    """The one axis of positions is a sequence, which may be padded and may vary in length."""
    lasting: bool = False
    """The rest of the pass does not overwrite it."""


class Head(BaseModel, frozen=True):
    """Where a classifier's logits are found."""

    classes: int
    layer: Layer | None = None
    """The tensor before a final softmax or sigmoid, which has not saturated. None: the output."""
    undo: Literal["softmax", "sigmoid"] | None = None
    """What to invert where only probabilities can be read."""


@dataclass(frozen=True)
class Structure:
    """A model's layers, in the order in which they run."""

    layers: tuple[Layer, ...]
    stages: tuple[Layer, ...]
    """One hidden layer for each stage that all of the computation passes through."""
    head: Head

    def named(self, names: Sequence[str]) -> tuple[Layer, ...]:
        """The layers with these names, in the order in which they run."""
        known = [layer.name for layer in self.layers]
        for name in names:
            if name not in known:
                close = difflib.get_close_matches(name, known, n=1)
                hint = f"did you mean {close[0]!r}? " if close else ""
                raise ModelError(
                    f"the model has no layer {name!r}; {hint}`layerproof layers --all` lists them"
                )
        return tuple(layer for layer in self.layers if layer.name in names)

    def at_depths(self, depths: Sequence[float]) -> tuple[Layer, ...]:
        """The stage nearest to each share of the model's depth, and none of them twice."""
        free = list(range(len(self.stages)))
        for depth in depths[: len(free)]:
            free.remove(min(free, key=lambda at: abs(at + 1 - depth * len(self.stages))))
        return tuple(stage for at, stage in enumerate(self.stages) if at not in free)
