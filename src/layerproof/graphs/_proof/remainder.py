"""Free inputs that stand for whatever a node's unnamed edges send."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from layerproof.graphs._graphs import Array
from layerproof.graphs._proof.boxes import Boxes
from layerproof.graphs._proof.cells import Sent, summed
from layerproof.graphs._proof.program import Step
from layerproof.network import Affine
from layerproof.network.symbolic import Value, derive, largest, lift, minimum, rearranged

MAX_KINDS = 12
NARROW = 1e-9


@dataclass
class Inputs:
    """The inputs of a network that is being built."""

    lower: list[float] = field(default_factory=list)
    upper: list[float] = field(default_factory=list)
    whole: list[int] = field(default_factory=list)
    sums: list[tuple[Array, int, float]] = field(default_factory=list)
    """Inputs, with the least and the most that they add up to."""

    def add(self, box: Boxes, whole: Array | bool = False) -> Array:
        places = len(self.lower) + np.arange(box.lower.shape[1])
        self.lower += box.lower[0].tolist()
        self.upper += box.upper[0].tolist()
        self.whole += places[np.broadcast_to(whole, places.shape)].tolist()
        return places

    def counts(self, size: int, each: float, ends: tuple[int, float], whole: bool) -> Array:
        places = self.add(Boxes(np.zeros((1, size)), np.full((1, size), float(each))), whole)
        self.sums.append((places, *ends))
        return places

    def value(self, places: Array) -> Value:
        # Made only once the network is built, when the number of inputs is known.
        return derive(places.shape, lambda: Affine.source(0, len(self.lower)).rows(places))


class Remainder:
    """For one node with between `fewest` and `most` unnamed edges, of which there are some kinds.

    Where a few kinds of edge each send one known message, it counts the edges of each kind. That
    loses nothing. Any other aggregation is free within a box.
    """

    def __init__(self, inputs: Inputs, sent: Sent, fewest: int, most: float) -> None:
        self.inputs, self.sent, self.fewest, self.most = inputs, sent, fewest, most
        self.boxes: dict[Step, Array] = {}
        """The inputs of each aggregation that is free within a box."""
        self.kinds = np.zeros(len(sent.inputs), np.int64)
        self.counts: Array | None = None
        self._known: list[Step] = []
        for step, box in sent.messages.items():
            if _is_narrow(box) and (step.kind != "sum" or most < math.inf):
                keys = np.column_stack([self.kinds, (box.lower + box.upper).astype(np.float32)])
                kinds = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
                if kinds.max() < MAX_KINDS:
                    self.kinds, self._known = kinds, [*self._known, step]
        self._adds = any(
            s.kind == "sum" or (s.kind == "mean" and fewest == most) for s in self._known
        )

    def total(self, step: Step) -> Value:
        """The sum of the messages."""
        if step not in self._known:
            return self._free(step, summed(self.sent.messages[step], self.fewest, self.most))
        centres, radius = self._messages(step)
        return _mapped(self._counted(), centres.T) + _within(radius * self.most)

    def mean(self, step: Step) -> Value:
        if step not in self._known:
            return self._free(step, self.sent.messages[step].hull())
        centres, radius = self._messages(step)
        if len(centres) == 1:
            return _within(radius) + lift(centres[0])
        shares = self.inputs.value(self.inputs.counts(len(centres) - 1, 1, (0, 1), whole=False))
        return _mapped(shares, (centres[1:] - centres[0]).T) + lift(centres[0]) + _within(radius)

    def extreme(self, step: Step) -> Value:
        if step not in self._known:
            return self._free(step, self.sent.messages[step].hull())
        centres, radius = self._messages(step)
        centres, counts = centres * (1 if step.kind == "max" else -1), self._counted()
        # An absent kind sends the least of all messages, which changes no maximum.
        present, least = minimum(counts, 1.0) if self._adds else counts, centres.min(0)
        gains = present.reshape((1, -1)).scaled((centres - least).T)
        found = largest(gains, gains.indices) + lift(least) + _within(radius)
        return found if step.kind == "max" else -found

    def _counted(self) -> Value:
        if self.counts is None:
            each, ends = (
                (self.most, (self.fewest, self.most)) if self._adds else (1, (1, self.most))
            )
            self.counts = self.inputs.counts(int(self.kinds.max()) + 1, each, ends, whole=True)
        return self.inputs.value(self.counts)

    def _free(self, step: Step, box: Boxes) -> Value:
        self.boxes[step] = self.inputs.add(box)
        return self.inputs.value(self.boxes[step])

    def _messages(self, step: Step) -> tuple[Array, Array]:
        """One for each kind, and how far any is from its kind's, with room for our own rounding."""
        box = self.sent.messages[step]
        centres = ((box.lower + box.upper) / 2)[np.unique(self.kinds, return_index=True)[1]]
        gaps = np.maximum(box.upper - centres[self.kinds], centres[self.kinds] - box.lower)
        return centres, 2 * gaps.max(0) + abs(centres).max(0) * 2.0**-48


def stacked(values: Sequence[Value]) -> Value:
    """(size, values)"""
    return rearranged(lambda *parts: [np.stack(parts, 1)], *values)[0]


def _is_narrow(box: Boxes) -> bool:
    finite = np.isfinite(box.lower).all() and np.isfinite(box.upper).all()
    return bool(finite and (box.upper - box.lower <= NARROW * (1 + abs(box.upper))).all())


def _mapped(value: Value, matrix: Array) -> Value:
    return derive((len(matrix),), lambda affine: affine.mapped(matrix), value)


def _within(radius: Array) -> Value:
    """Some number of at most this size. The verifier allows for an error in a bias."""
    zeros = np.zeros(len(radius))
    return (
        derive(zeros.shape, lambda: Affine({}, zeros, {}, radius)) if radius.any() else lift(zeros)
    )
