"""Split a shape whose abstraction has a solution that no graph was found to have."""

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction

import numpy as np

from layerproof.graphs._graphs import Array
from layerproof.graphs._logic.formula import NODE, Read, both, compare
from layerproof.graphs._proof.abstraction import Abstraction
from layerproof.graphs._proof.program import Step
from layerproof.graphs._proof.shapes import WHOLE, Shape, satisfying, with_neighbours

MAX_NODES, MAX_KINDS = 16, 16


def refined(abstraction: Abstraction, x: Array) -> list[Shape] | None:
    """Shapes that between them fit the same graphs, and leave less free. None if there are none."""
    shape, cells = abstraction.shape, abstraction.cells
    for node in abstraction.remainders.keys() - {WHOLE}:
        own = cells.features(shape, node, edge=False)
        reads = any(cells.program.reads[step, "target"] for step in abstraction.demands[node])
        if reads and 1 < len(own) <= MAX_KINDS:
            return [_fixed(shape, node, *ends) for ends in zip(own.lower, own.upper, strict=True)]
    if shape.nodes >= MAX_NODES:
        return None
    for node, step, channel in _culprits(abstraction, x):
        if step.kind in ("max", "min"):
            # Some edge has the extreme: one that is named already, or one that is not.
            shape = replace(shape, settled=shape.settled | {(node, step, channel)})
            return [shape] * bool(shape.into(node)) + _one_more(shape, node)
        if shape.others[node][1] <= MAX_NODES - shape.nodes:
            return [*shape.with_others(node, 0, 0), *_one_more(shape, node)]
    for node in abstraction.remainders:
        if abstraction.demands[node] and shape.others[node][1] <= MAX_NODES - shape.nodes:
            return [*shape.with_others(node, 0, 0), *_one_more(shape, node)]
    return None


def _fixed(shape: Shape, node: int, lower: Array, upper: Array) -> Shape:
    values = [
        compare(Read(NODE, int(c)), "=", Fraction(lower[c])) for c in np.flatnonzero(lower == upper)
    ]
    return replace(shape, facts=(*shape.facts, (both(*values), {NODE: node})))


def _one_more(shape: Shape, node: int) -> list[Shape]:
    return [found for way in with_neighbours(shape, node, 1) for found in satisfying(*way)]


def _culprits(abstraction: Abstraction, x: Array) -> Iterator[tuple[int, Step, int]]:
    """The free channels, first those on whose value the solution depends most."""
    found, free = [], abstraction.inputs
    for node, rest in abstraction.remainders.items():
        for step, places in rest.boxes.items():
            for channel, at in enumerate(places.tolist()):
                ends = free.lower[at], free.upper[at]
                if (node, step, channel) not in abstraction.shape.settled and ends[0] < ends[1]:
                    moved = (np.where(np.arange(len(x)) == at, end, x) for end in ends)
                    found.append((max(map(abstraction.excess, moved)), node, step, channel))
    for _, node, step, channel in sorted(found, key=lambda item: -item[0]):
        yield node, step, channel
