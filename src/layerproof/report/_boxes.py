"""Boxes of inputs or of neurons, set against the ranges around them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from layerproof.data import Schema
from layerproof.report._pictures import picture
from layerproof.report._words import exact, listed
from layerproof.rules import Region, Rule

Array: TypeAlias = NDArray[Any]
FEW_INPUTS, MAX_RANGES = 12, 24
HEADROOM = 1.15


@dataclass(frozen=True)
class Range:
    """One side of a box. `start`, `stop` and `mark` are shares of the range around it."""

    name: str
    text: str
    start: float
    stop: float
    free: bool
    mark: float | None = None


@dataclass(frozen=True)
class Inputs:
    """How to show a model's inputs, in the user's names and units."""

    region: Region
    schema: Schema
    image: tuple[int, ...] | None
    """Their shape, if they are pictures."""

    def shares(self, x: Array) -> Array:
        ends = self.region.ends
        return np.asarray((x - ends[0]) / np.ptp(ends, axis=0).clip(1e-300)).clip(0, 1)

    def picture(self, x: Array) -> str:
        assert self.image is not None
        return picture(self.shares(x), self.image)

    def values(self, x: Sequence[float]) -> str:
        texts = (f"{self._name(at)} = {exact(value)}{self._unit(at)}" for at, value in enumerate(x))
        return listed(texts, MAX_RANGES)

    def ranges(self, box: Array, x: Array | None = None) -> list[Range]:
        """For a box (2, inputs). Of many inputs, only those that it narrows, narrowest first."""
        free, (starts, stops) = (box == self.region.ends).all(0), self.shares(box)
        stops[free] = 1
        shown = list(range(len(free)))
        if len(free) > FEW_INPUTS:
            shown = [at for at in (stops - starts).argsort(kind="stable").tolist() if not free[at]]
        marks = [None] * len(free) if x is None else self.shares(x).tolist()
        return [
            Range(self._name(at), self._text(at, box), starts[at], stops[at], free[at], marks[at])
            for at in shown[:MAX_RANGES]
        ]

    def _text(self, at: int, box: Array) -> str:
        low, high = box[:, at]
        ends = " to ".join(dict.fromkeys(map(exact, (low, high))))
        return ends + self._unit(at) if low <= high else "no value"

    def _name(self, at: int) -> str:
        return self.schema.inputs[at].name if self.schema.inputs else f"x[{at}]"

    def _unit(self, at: int) -> str:
        return f" {self.schema.inputs[at].unit}".rstrip() if self.schema.inputs else ""


def box_of(rule: Rule, around: Array) -> Array:
    """(2, neurons): `around`, narrowed by the rule's bounds on single neurons."""
    box = around.copy()
    for condition in rule.conditions:
        if len(condition.neurons) == 1:
            (at,), (weight,) = condition.neurons, condition.weights
            side, best = (1, min) if (condition.relation == "<=") == (weight > 0) else (0, max)
            box[side, at] = best(box[side, at], condition.bound / weight)
    return box


def neuron_scale(rules: Sequence[Rule], width: int) -> Region:
    """From 0 to a little beyond the furthest bound that any rule puts on each neuron."""
    ends, anything = np.zeros((2, width)), np.tile([[-np.inf], [np.inf]], width)
    for rule in rules:
        bounds = HEADROOM * np.nan_to_num(box_of(rule, anything), posinf=0, neginf=0)
        ends = np.stack([np.minimum(ends[0], bounds.min(0)), np.maximum(ends[1], bounds.max(0))])
    ends[1, ends[1] == 0] = 1
    return Region(*map(tuple, ends.tolist()))
