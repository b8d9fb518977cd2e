"""The few nodes and edges that a formula needs, and what it demands of all the others.

A graph fits a shape if the named nodes can be mapped to its own so that the named edges into each
go to distinct edges, the facts hold, and the remaining edges obey the limits. Two named nodes may
stand for one real node, which covers loops, duplicates and cycles. Wherever the formula holds, the
graph fits one of its shapes. A part that shapes cannot express is dropped, which keeps that true.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from layerproof.graphs._domain import Domain
from layerproof.graphs._logic import formula as logic
from layerproof.graphs._logic.formula import (
    EDGE,
    GRAPH,
    NEIGHBOUR,
    NODE,
    SELF,
    Count,
    Formula,
    Match,
)
from layerproof.graphs._logic.plain import Names
from layerproof.graphs._proof.program import Step

WHOLE = -1
"""The graph itself, into which every node has an edge."""
MAX_COUNT = 6
"""Edges that one quantifier names."""

Fact: TypeAlias = tuple[Formula, Names]


@dataclass(frozen=True)
class Limit:
    """Every unnamed edge into the node satisfies the body."""

    node: int
    body: Formula
    names: Names
    total: bool
    """So does every named one."""


@dataclass(frozen=True)
class Shape:
    domain: Domain
    others: Mapping[int, tuple[int, float]]
    """For each named node, the fewest and the most unnamed edges into it."""
    edges: tuple[tuple[int, int], ...] = ()
    facts: tuple[Fact, ...] = ()
    """Without quantifiers."""
    limits: tuple[Limit, ...] = ()
    settled: frozenset[tuple[int, Step, int]] = field(default_factory=frozenset)
    """Each node, maximum or minimum, and channel where a named edge has the extreme."""

    @property
    def root(self) -> int:
        return WHOLE if WHOLE in self.others else 0

    @property
    def nodes(self) -> int:
        return len(self.others) - (WHOLE in self.others)

    def into(self, node: int) -> list[int]:
        return [at for at, (_, target) in enumerate(self.edges) if target == node]

    def with_others(self, node: int, fewest: int, most: float) -> Iterator["Shape"]:
        """Nothing if the counts exclude each other."""
        fewest, most = max(fewest, self.others[node][0]), min(most, self.others[node][1])
        if fewest <= most:
            yield replace(self, others={**self.others, node: (fewest, most)})


def shapes(formula: Formula, domain: Domain) -> Iterator[Shape]:
    if domain.head.task == "graph":
        start = Shape(domain, {WHOLE: (1, domain.max_nodes or math.inf)})
        return satisfying(start, [(formula, {GRAPH: WHOLE})])
    return satisfying(_with_node(Shape(domain, {})), [(formula, {SELF: 0})])


def satisfying(shape: Shape, pending: Sequence[Fact]) -> Iterator[Shape]:
    """The ways to extend a shape so that these hold too."""
    parts = [(part, names) for whole, names in pending for part in logic.conjuncts(whole)]
    plain = [fact for fact in parts if not _quantifies(fact[0])]
    rest = sorted((f for f in parts if _quantifies(f[0])), key=lambda f: _rank(f[0]))
    if any(part == logic.FALSE for part, _ in plain):
        return
    shape = replace(shape, facts=(*shape.facts, *plain))
    if not rest:
        yield shape
        return
    formula, names = rest.pop(0)
    ways: Iterator[tuple[Shape, list[Fact]]]
    if isinstance(formula, logic.Junction):
        simple = [part for part in formula.parts if not _quantifies(part)]
        options = [logic.join(False, simple), *(p for p in formula.parts if p not in simple)]
        ways = ((shape, [(option, names)]) for option in options)
    elif isinstance(formula, Match):
        ways = _matched(shape, formula)
    else:
        assert isinstance(formula, Count)
        ways = _counted(shape, formula, names)
    for extended, more in ways:
        yield from satisfying(extended, [*more, *rest])


def with_neighbours(shape: Shape, node: int, count: int) -> Iterator[tuple[Shape, list[Fact]]]:
    """Name this many of the unnamed edges into a node. What the limits ask of them is pending."""
    pending: list[Fact] = []
    for _ in range(count):
        shape, new = _with_node(shape), shape.nodes
        # In an undirected graph the new node has an edge from this one, among its own.
        for edge in [(new, node), (node, new)][
            : 1 if shape.domain.directed or node == WHOLE else 2
        ]:
            if not shape.others[edge[1]][1]:
                return
            shape = _with_edge(shape, edge, pending)
    yield shape, pending


def _quantifies(formula: Formula) -> bool:
    if isinstance(formula, logic.Junction):
        return any(map(_quantifies, formula.parts))
    return isinstance(formula, Count | Match)


def _rank(formula: Formula) -> int:
    """A match first, since it needs a root without edges; then what names edges."""
    return (
        0
        if isinstance(formula, Match)
        else 1
        if isinstance(formula, Count) and not formula.most
        else 2
    )


def _with_node(shape: Shape) -> Shape:
    most = math.inf if shape.domain.max_degree is None else shape.domain.max_degree
    return replace(shape, others={**shape.others, shape.nodes: (0, most)})


def _with_edge(shape: Shape, edge: tuple[int, int], pending: list[Fact]) -> Shape:
    node = edge[1]
    fewest, most = shape.others[node]
    others = {**shape.others, node: (max(fewest - 1, 0), most - 1)}
    shape = replace(shape, edges=(*shape.edges, edge), others=others)
    limits = (limit for limit in shape.limits if limit.node == node)
    pending += [(limit.body, _bound(shape, limit.names, len(shape.edges) - 1)) for limit in limits]
    return shape


def _bound(shape: Shape, names: Names, edge: int) -> Names:
    source, target = shape.edges[edge]
    return {**names, NODE: source} if target == WHOLE else {**names, NEIGHBOUR: source, EDGE: edge}


def _counted(shape: Shape, count: Count, names: Names) -> Iterator[tuple[Shape, list[Fact]]]:
    node, bound = names[count.at], count.bound
    named = shape.into(node)
    if count.body == logic.TRUE:
        ends = (0, bound - len(named)) if count.most else (bound - len(named), math.inf)
        yield from ((found, []) for found in shape.with_others(node, *ends))
        return
    if count.most and bound > MAX_COUNT:
        yield shape, []
        return
    wanted, opposite = min(bound, MAX_COUNT), logic.negate(count.body)
    # The edges that satisfy the body, or enough of them, are some named ones and some new ones.
    for old in range(min(wanted, len(named)), -1, -1):
        for chosen in itertools.combinations(named, old):
            for new in range(wanted - old + 1) if count.most else [wanted - old]:
                for found, pending in with_neighbours(shape, node, new):
                    for edge in found.into(node):
                        if edge in chosen or edge not in named:
                            pending.append((count.body, _bound(found, names, edge)))
                        elif count.most:
                            pending.append((opposite, _bound(found, names, edge)))
                    limits = [Limit(node, opposite, names, not old + new)] if count.most else []
                    yield replace(found, limits=(*found.limits, *limits)), pending


def _matched(shape: Shape, match: Match) -> Iterator[tuple[Shape, list[Fact]]]:
    if match.negated or shape.into(shape.root):
        yield shape, []
        return
    names, edges = {SELF: 0} if shape.root == 0 else {GRAPH: WHOLE}, []
    for name in match.names[shape.root == 0 :]:
        names[name], shape = shape.nodes, _with_node(shape)
        edges += [(names[name], WHOLE)] * (shape.root == WHOLE)
    for link in match.links:
        edge = names[link.source], names[link.target]
        names[link.name] = len(shape.edges) + len(edges)
        edges += [edge, edge[::-1]][: 1 + link.both]
    pending: list[Fact] = [(match.body, names)]
    for edge in edges:
        if not shape.others[edge[1]][1]:
            return
        shape = _with_edge(shape, edge, pending)
    yield shape, pending
