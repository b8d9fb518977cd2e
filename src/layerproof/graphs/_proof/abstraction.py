"""A network and a query that have a solution whenever some graph fits a shape."""

import math
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from functools import reduce
from operator import add

import numpy as np

from layerproof.graphs._graphs import Array, Graphs
from layerproof.graphs._logic import formula as logic
from layerproof.graphs._logic.formula import Output, Read
from layerproof.graphs._logic.plain import LEEWAY, Grounding, as_query, excess, with_one_hot
from layerproof.graphs._proof.boxes import Boxes
from layerproof.graphs._proof.cells import Cells
from layerproof.graphs._proof.condense import condensed
from layerproof.graphs._proof.program import Program, Run, Step
from layerproof.graphs._proof.remainder import Inputs, Remainder, stacked
from layerproof.graphs._proof.shapes import WHOLE, Shape
from layerproof.network.symbolic import Value, build, largest, lift, smallest, variable
from layerproof.verify import Query, inputs, outputs

MAX_MEANS = 256
"""Up to this many unnamed edges, a mean has a case for each number of them."""


def demands(program: Program, shape: Shape) -> dict[int, list[Step]]:
    """The aggregations of each named node that the facts depend on."""
    found: dict[int, set[Step]] = {node: set() for node in shape.others}
    if any(logic.mentions(fact, Output, logic.Class) for fact, _ in shape.facts):
        found[shape.root] |= program.last
    for step in reversed(program.aggregations):
        for node in [node for node, steps in found.items() if step in steps]:
            found[node] |= program.reads[step, "target"]
            for edge in shape.into(node):
                found[shape.edges[edge][0]] |= program.reads[step, "source"]
    return {node: [s for s in program.aggregations if s in steps] for node, steps in found.items()}


def definite(program: Program, shape: Shape) -> Iterator[Shape]:
    """Cases in which each aggregation knows enough about the number of its messages."""
    for node, steps in demands(program, shape).items():
        (fewest, most), kinds = shape.others[node], {step.kind for step in steps}
        if "mean" in kinds and fewest < most <= MAX_MEANS:
            ranges: list[tuple[int, float]] = [(n, n) for n in range(fewest, int(most) + 1)]
        elif kinds - {"sum"} and fewest == 0 < most:
            ranges = [(0, 0), (1, most)]
        else:
            continue
        for ends in ranges:
            for case in shape.with_others(node, *ends):
                yield from definite(program, case)
        return
    yield shape


class Abstraction(Run):
    """Of a `definite` shape. Unless it is `possible`, no graph fits and there is no network."""

    def __init__(self, cells: Cells, shape: Shape, grounding: Grounding) -> None:
        super().__init__(cells.program.dtype)
        self.cells, self.shape, self.inputs = cells, shape, Inputs()
        self.plain = logic.both(*(grounding(*fact) for fact in shape.facts))
        self.places: dict[tuple[int, bool], Array] = {}
        self.remainders: dict[int, Remainder] = {}
        self.demands = demands(cells.program, shape)
        self.possible = self.plain != logic.FALSE and self._declare()
        if self.possible:
            wanted = logic.mentions(self.plain, Output)
            y = self.flat(cells.program.output, shape.root) if wanted else lift(np.zeros(1))
            self.inputs.add(Boxes.zero(1))  # A network needs an input.
            network = build("abstraction", variable((len(self.inputs.lower),)), y)
            dtype = np.dtype(str(cells.program.dtype).removeprefix("torch."))
            self.network = replace(condensed(network), input_dtype=dtype)

    def query(self) -> Query:
        x, y, free = inputs(self.network), outputs(self.network), self.inputs
        query = as_query(
            self.plain, lambda t: y[t.column] if isinstance(t, Output) else x[self.place(t)]
        )
        query &= x.between(np.array(free.lower), np.array(free.upper))
        for places, least, most in free.sums:
            most, room = (
                min(most, sum(free.upper[at] for at in places)),
                LEEWAY * (places[0] in free.whole),
            )
            query &= x[places].sum().between(least - room, Fraction(most) + room)
        for (_, edge), places in self.places.items():
            if len(places):
                query = with_one_hot(query, x, self.cells.domain.table(edge), int(places[0]))
        return query.with_integers(x[free.whole]) if free.whole else query

    def place(self, read: Read) -> int:
        return int(self.places[int(read.owner), read.edge][read.column])

    def excess(self, x: Array) -> float:
        """How far these inputs are from satisfying the facts."""
        y = self.network(x[None])[0]
        return excess(
            self.plain, lambda t: y[t.column] if isinstance(t, Output) else x[self.place(t)]
        )

    def graph(self, x: Array) -> Graphs:
        """A guess at a graph that behaves as these inputs do. Node 0 is the target."""
        state, (width, _) = self.cells.program.state, self.cells.program.widths
        nodes = [x[self.places[node, False]] for node in range(self.shape.nodes)]
        real = [(at, edge) for at, edge in enumerate(self.shape.edges) if edge[1] != WHOLE]
        edges, rows = [edge for _, edge in real], [x[self.places[at, True]] for at, _ in real]
        for node, rest in self.remainders.items():
            counts = np.zeros(1, int) if rest.counts is None else x[rest.counts].round().astype(int)
            counts[counts.argmax()] += max(rest.fewest - counts.sum(), 0)
            for kind in np.repeat(np.arange(len(counts)), counts):
                own = rest.sent.inputs.lower[(rest.kinds == kind).argmax()]
                edges, rows = (
                    edges + [(len(nodes), node)] * (node != WHOLE),
                    rows + [own[2 * state :]] * (node != WHOLE),
                )
                nodes.append(own[state : state + width])
        edge_attr = np.array(rows).reshape(len(rows), len(self.cells.domain.edges))
        return Graphs.single(
            np.array(nodes or [self.cells.nodes.lower[0]]), np.array(edges).T, edge_attr
        )

    def features(self, row: int, edge: bool) -> Value:
        return self.inputs.value(self.places[row, edge])

    def ends(self, edge: int) -> tuple[int, int]:
        return self.shape.edges[edge]

    def aggregate(self, step: Step, node: int) -> Value:
        named = [self.flat(step.message, edge) for edge in self.shape.into(node)]
        rest, (fewest, most) = self.remainders.get(node), self.shape.others[node]
        if rest is None and not named:
            return lift(np.zeros(step.size))
        if step.kind == "mean" and rest is not None and fewest < most:
            if named:  # The mean of them all is somewhere among what any of them can send.
                sent = self.cells.unnamed(self.shape, node, [step], named_too=True)
                rest = Remainder(self.inputs, sent, fewest, most)
            return rest.mean(step)
        if step.kind in ("sum", "mean"):
            total: Value = reduce(add, named if rest is None else [*named, rest.total(step)])
            return (
                total if step.kind == "sum" else total / float(len(named) + (fewest if rest else 0))
            )
        values = stacked(named if rest is None else [*named, rest.extreme(step)])
        groups = values.indices
        if rest is not None and named:
            groups[[c for at, s, c in self.shape.settled if (at, s) == (node, step)], -1] = -1
        return (largest if step.kind == "max" else smallest)(values, groups)

    def _declare(self) -> bool:
        shape, cells = self.shape, self.cells
        edges = [(at, True) for at, (_, target) in enumerate(shape.edges) if target != WHOLE]
        for row, edge in [*((node, False) for node in range(shape.nodes)), *edges]:
            if not len(found := cells.features(shape, row, edge)):
                return False
            self.places[row, edge] = self.inputs.add(found.hull(), cells.domain.table(edge).whole)
        for node, (fewest, most) in shape.others.items():
            if most and (self.demands[node] or fewest):
                sent = cells.unnamed(shape, node, self.demands[node])
                if len(sent.inputs):
                    self.remainders[node] = Remainder(self.inputs, sent, fewest, most)
                elif fewest:
                    return False
        return True

    @property
    def bounded(self) -> bool:
        return all(map(math.isfinite, self.inputs.lower + self.inputs.upper))
