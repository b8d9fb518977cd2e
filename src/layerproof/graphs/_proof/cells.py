"""Boxes that hold every message that a shape's unnamed edges can carry."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from layerproof.graphs._domain import Domain
from layerproof.graphs._logic import formula as logic
from layerproof.graphs._logic.formula import EDGE, NEIGHBOUR, NODE, TRUE, Formula, Read
from layerproof.graphs._proof.boxes import Boxes, enclosed, kinds, narrowed
from layerproof.graphs._proof.program import Program, Step
from layerproof.graphs._proof.shapes import WHOLE, Shape

NODE_KINDS, EDGE_KINDS, MAX_STATES, MAX_PAIRS, FEW_MESSAGES = 32, 8, 128, 4096, 3
OUTWARD = 1 + 2.0**-50


@dataclass(frozen=True)
class Sent:
    """A row for each kind of edge. With no rows, there can be no such edge."""

    inputs: Boxes
    """Of the stages."""
    messages: dict[Step, Boxes]


class Cells:
    """`everywhere` holds of every node, which it calls NODE."""

    def __init__(self, program: Program, domain: Domain, everywhere: Formula) -> None:
        self.program, self.domain = program, domain
        self.nodes = narrowed(
            kinds(domain.nodes, NODE_KINDS), everywhere, {NODE: (0, domain.nodes)}
        )
        self.edges = kinds(domain.edges, EDGE_KINDS)
        self._states: dict[object, Boxes] = {}

    def features(self, shape: Shape, row: int, edge: bool) -> Boxes:
        """What the facts leave of a named node's or edge's features."""
        found, table = self.edges if edge else self.nodes, self.domain.table(edge)
        for fact, names in shape.facts:
            reads = (part for part in logic.walk(fact) if isinstance(part, Read))
            own = {
                read.owner for read in reads if read.edge == edge and names.get(read.owner) == row
            }
            found = narrowed(found, fact, dict.fromkeys(own, (0, table))) if own else found
        return found

    def unnamed(
        self, shape: Shape, node: int, steps: Sequence[Step], named_too: bool = False
    ) -> Sent:
        limits = [
            limit for limit in shape.limits if limit.node == node and limit.total >= named_too
        ]
        allowed = logic.both(*(limit.body for limit in limits))
        if node == WHOLE:
            return self._sent(steps, Boxes.zero(self.program.state), allowed, None)
        own = self.features(shape, node, edge=False)
        return self._sent(steps, self._own(own, steps), allowed, own)

    def _own(self, features: Boxes, steps: Sequence[Step]) -> Boxes:
        """The target's states, as far as these messages read them."""
        read = {leaf for step in steps for leaf in self.program.reads[step, "target"]}
        if not read:
            return Boxes.zero(self.program.state)
        return self._grown(features, self.program.needs(read), TRUE, None)

    def _sent(
        self, steps: Sequence[Step], targets: Boxes, allowed: Formula, back: Boxes | None
    ) -> Sent:
        """Along edges that satisfy `allowed`. `back` has the target's features, if it is a node."""
        program, nodes = self.program, self.domain.nodes
        name = NODE if back is None else NEIGHBOUR
        demands = (
            p for p in logic.conjuncts(allowed) if isinstance(p, logic.Count) and p.at == name
        )
        inner = logic.both(*(logic.negate(p.body) for p in demands if p.most and not p.bound))
        read = program.needs({leaf for step in steps for leaf in program.reads[step, "source"]})
        features = narrowed(self.nodes, allowed, {name: (0, nodes)})
        sources = self._grown(features, read, inner, None if self.domain.directed else back)
        if name == NODE:
            ends = sources.beside(Boxes.zero(len(self.domain.edges)))
        else:
            owners = {NEIGHBOUR: (0, nodes), EDGE: (program.state, self.domain.edges)}
            ends = narrowed(sources.beside(self.edges), allowed, owners)
        inputs = (targets if len(targets) * len(ends) <= MAX_PAIRS else targets.hull()).beside(ends)
        return Sent(inputs, {step: enclosed(program.stages[step], inputs) for step in steps})

    def _grown(
        self, features: Boxes, steps: Sequence[Step], allowed: Formula, known: Boxes | None
    ) -> Boxes:
        """The states of a node whose edges all satisfy `allowed`, one being from a `known` node."""
        ends = [
            None if box is None else (box.lower.tobytes(), box.upper.tobytes())
            for box in (features, known)
        ]
        if (key := (*ends, tuple(steps), allowed)) not in self._states:
            states = features.beside(Boxes.zero(self.program.state - len(self.domain.nodes)))
            for step in steps if len(states) else ():
                each = len(states) if self.program.reads[step, "target"] else 1
                groups = np.array_split(np.arange(len(states)), each)
                states = Boxes.union(
                    [self._stepped(states[g], step, allowed, known, len(states)) for g in groups]
                )
            self._states[key] = states
        return self._states[key]

    def _stepped(
        self, states: Boxes, step: Step, allowed: Formula, known: Boxes | None, total: int
    ) -> Boxes:
        """With each result that one aggregation can have."""
        own = states[:, : len(self.domain.nodes)]
        sent = Boxes.union([self._sent([step], states.hull(), allowed, own).messages[step]])
        most = math.inf if self.domain.max_degree is None else self.domain.max_degree
        results = _results(step.kind, sent, most)
        if known is None:
            results = Boxes.union([Boxes.zero(step.size), results])
        else:
            read = self.program.needs(self.program.reads[step, "source"])
            inputs = states.hull().beside(self._grown(known, read, TRUE, own)).beside(self.edges)
            sure = Boxes.union([enclosed(self.program.stages[step], inputs)])
            results = Boxes.union([sure, _joined(step.kind, sure, results)])
        if total * len(results) > MAX_STATES:
            results = results.hull()
        pairs, slot = states.beside(results), self.program.slots[step]
        for end in (pairs.lower, pairs.upper):
            end[:, slot] = end[:, self.program.state :]
        return pairs[:, : self.program.state]


def summed(sent: Boxes, fewest: int, most: float) -> Boxes:
    """The box that holds any sum of this many messages."""

    def highest(end: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return np.asarray(
                np.where(end > 0, end * most * OUTWARD if most else 0, end * fewest / OUTWARD)
            )

    return Boxes(-highest(-sent.hull().lower), highest(sent.hull().upper))


def _results(kind: str, sent: Boxes, most: float) -> Boxes:
    """Of aggregating one message or more."""
    if kind == "sum":
        return summed(sent, 1, max(most, 1))
    if kind == "mean" or not 0 < len(sent) <= FEW_MESSAGES:
        return sent.hull()
    extreme = np.max if kind == "max" else np.min
    sets = [
        list(s) for n in range(len(sent)) for s in itertools.combinations(range(len(sent)), n + 1)
    ]
    return Boxes(
        *(np.array([extreme(end[s], 0) for s in sets]) for end in (sent.lower, sent.upper))
    )


def _joined(kind: str, one: Boxes, rest: Boxes) -> Boxes:
    """Of aggregating one message with the result for the rest."""
    pairs = one.beside(rest)
    lows, highs = np.array(np.hsplit(pairs.lower, 2)), np.array(np.hsplit(pairs.upper, 2))
    if kind == "sum":
        low, high = lows.sum(0), highs.sum(0)
        return Boxes(
            np.minimum(low * OUTWARD, low / OUTWARD), np.maximum(high * OUTWARD, high / OUTWARD)
        )
    return Boxes(
        lows.max(0) if kind == "max" else lows.min(0),
        highs.min(0) if kind == "min" else highs.max(0),
    )
