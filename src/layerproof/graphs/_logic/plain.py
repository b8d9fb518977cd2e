"""Formulas without quantifiers, on numbered nodes and edges, and their queries."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeAlias

from layerproof.graphs._domain import Domain, Table
from layerproof.graphs._logic import formula as logic
from layerproof.graphs._logic.formula import (
    EDGE,
    GRAPH,
    NEIGHBOUR,
    NODE,
    SELF,
    Compare,
    Formula,
    Output,
    Read,
    Sum,
    join,
)
from layerproof.verify import Linear, Query, QueryError, Vector

Names: TypeAlias = Mapping[str, int]
MAX_CHOICES = 5000
LEEWAY = Fraction(1, 1024)
"""Given to a whole sum. It admits no other whole value, and spares the verifier an exact tie."""


def inequalities(compare: Compare, room: Fraction = Fraction(0)) -> Formula:
    """The same in terms of `<=` and `<` alone, and easier to satisfy by `room`."""
    total, tolerance = compare.sum, Sum.of(compare.tolerance)
    sides = {
        "<=": [total],
        ">=": [total * -1],
        "=": [total - tolerance, total * -1 - tolerance],
        "<": [total],
        ">": [total * -1],
        "!=": [total + tolerance, total * -1 + tolerance],
    }[compare.operator]
    strict = compare.operator in ("<", ">", "!=")
    return join(
        not strict, [Compare(side - Sum.of(room), "<" if strict else "<=") for side in sides]
    )


@dataclass(frozen=True)
class Grounding:
    """Makes a formula plain: `<=` and `<` on scores, and on features whose owners are numbers.

    The result holds wherever the formula does with outputs up to `margin` from the scores.
    """

    domain: Domain
    margin: Fraction
    ending: str | None
    graph: tuple[int, tuple[tuple[int, int], ...]] | None = None
    """The number of nodes and the edges, if known in full. Otherwise totals count as true."""

    def __call__(self, formula: Formula, names: Names) -> Formula:
        match formula:
            case logic.Junction(every, parts):
                return join(every, [self(part, names) for part in parts])
            case logic.Class():
                return self._class(formula)
            case Compare(total, operator, tolerance):
                if self.graph is None and logic.mentions(total, logic.Total):
                    return logic.TRUE
                if self.ending and logic.mentions(total, Output):
                    raise QueryError(f"after a {self.ending}, only the class can be proved")
                return self._relaxed(Compare(self._sum(total, names), operator, tolerance))
            case logic.Count(at, body, bound, most):
                inner = list(self._around(at, names))
                body, least = (logic.negate(body), len(inner) - bound) if most else (body, bound)
                if math.comb(len(inner), max(least, 0)) > MAX_CHOICES:
                    raise QueryError("a count has too many cases")
                chosen = itertools.combinations([self(body, each) for each in inner], max(least, 0))
                return join(False, [logic.both(*parts) for parts in chosen])
        body = logic.negate(formula.body) if formula.negated else formula.body
        return join(
            formula.negated,
            [self(body, {**names, **found}) for found in self._matches(formula, names)],
        )

    def _class(self, formula: logic.Class) -> Formula:
        """A tie counts as either class."""
        head, own = self.domain.head, Sum.of(Output(formula.index))
        if self.ending and head.lowest and len(head.names) > 1:
            raise QueryError(f"a {self.ending} can round its lowest outputs to a tie")
        if len(head.names) == 1:
            lead = Sum.of(Output(0)) - Sum.of(Fraction(0 if self.ending else head.threshold))
            leads = [lead if formula.index else lead * -1]
        else:
            rivals = [Sum.of(Output(k)) for k in range(len(head.names)) if k != formula.index]
            leads = [(own - rival) * (-1 if head.lowest else 1) for rival in rivals]
        operator = "<=" if formula.negated else ">="
        return join(not formula.negated, [self._relaxed(Compare(lead, operator)) for lead in leads])

    def _relaxed(self, compare: Compare) -> Formula:
        weight = sum(abs(w) for term, w in compare.sum.terms if isinstance(term, Output))
        found = inequalities(compare, self.margin * weight)
        parts = found.parts if isinstance(found, logic.Junction) else (found,)
        every = not isinstance(found, logic.Junction) or found.every
        return join(every, [self._tightened(part) for part in parts if isinstance(part, Compare)])

    def _tightened(self, compare: Compare) -> Formula:
        """A whole sum that is below a number is at most the whole number before it."""
        terms, limit, strict = compare.sum.terms, -compare.sum.constant, compare.operator == "<"
        if not terms:
            return logic.TRUE if limit > 0 or (limit == 0 and not strict) else logic.FALSE
        for term, weight in terms:
            whole = isinstance(term, Read) and self.domain.table(term.edge).whole[term.column]
            if not whole or weight.denominator > 1:
                return compare
        most = math.ceil(limit) - 1 if strict else math.floor(limit)
        return Compare(Sum(terms, -most - LEEWAY), "<=")

    def _sum(self, total: Sum, names: Names) -> Sum:
        result = Sum.of(total.constant)
        for term, weight in total.terms:
            if isinstance(term, logic.Total):
                body = Sum.of(1) if term.body == logic.TRUE else term.body
                if term.kind in ("min", "max") or not isinstance(body, Sum):
                    raise QueryError(f"a {term.kind} inside a sum is not linear")
                parts = [self._sum(body, inner) for inner in self._around(term.at, names)]
                share = weight / (len(parts) or 1) if term.kind == "mean" else weight
                result += sum(parts, Sum()) * share
            else:
                own = (
                    Read(str(names[term.owner]), term.column, term.edge)
                    if isinstance(term, Read)
                    else term
                )
                result += Sum.of(own) * weight
        return result

    def _around(self, at: str, names: Names) -> Iterator[Names]:
        assert self.graph is not None
        nodes, edges = self.graph
        if at == GRAPH:
            return ({**names, NODE: node} for node in range(nodes))
        into = ((e, source) for e, (source, target) in enumerate(edges) if target == names[at])
        return ({**names, NEIGHBOUR: source, EDGE: edge} for edge, source in into)

    def _matches(self, match: logic.Match, names: Names) -> Iterator[Names]:
        assert self.graph is not None
        nodes, edges = self.graph
        if math.perm(nodes, len(match.names)) > 10 * MAX_CHOICES:
            raise QueryError("a match has too many cases")
        places = {edge: at for at, edge in enumerate(edges)}
        assert len(places) == len(edges)
        for chosen in itertools.permutations(range(nodes), len(match.names)):
            found = dict(zip(match.names, chosen, strict=True))
            links = [(link, (found[link.source], found[link.target])) for link in match.links]
            there = all(e in places and (not link.both or e[::-1] in places) for link, e in links)
            if there and found.get(SELF) == names.get(SELF):
                yield found | {link.name: places[edge] for link, edge in links if link.name}


def as_query(plain: Formula, value: Callable[[Read | Output], Linear]) -> Query:
    if isinstance(plain, logic.Junction):
        return (Query.all if plain.every else Query.any)(as_query(p, value) for p in plain.parts)
    assert isinstance(plain, Compare)
    terms = (value(t) * weight for t, weight in plain.sum.terms if not isinstance(t, logic.Total))
    total = sum(terms, Linear({}, plain.sum.constant))
    return total < 0 if plain.operator == "<" else total <= 0


def with_one_hot(query: Query, x: Vector, table: Table, start: int) -> Query:
    """For the node or the edge whose features begin at this input. They are whole already."""
    for group in table.one_hot:
        query &= x[[start + column for column in group]].sum().between(1 - LEEWAY, 1 + LEEWAY)
    return query


def excess(plain: Formula, value: Callable[[Read | Output], float]) -> float:
    """How far it is from holding: at most 0 where it does."""
    if isinstance(plain, logic.Junction):
        found = [excess(part, value) for part in plain.parts]
        return max(found, default=-math.inf) if plain.every else min(found, default=math.inf)
    assert isinstance(plain, Compare)
    terms = (value(t) * float(w) for t, w in plain.sum.terms if not isinstance(t, logic.Total))
    return sum(terms, float(plain.sum.constant))
