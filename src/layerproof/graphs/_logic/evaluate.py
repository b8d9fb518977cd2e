"""The truth of formulas at every node, or on every graph, at once."""

import itertools
import math
import operator
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from typing import TypeAlias

import numpy as np

from layerproof.errors import DataError
from layerproof.graphs._domain import Head
from layerproof.graphs._graphs import Array, Graphs, spans
from layerproof.graphs._logic import formula as logic
from layerproof.graphs._logic.formula import EDGE, GRAPH, NEIGHBOUR, NODE, SELF, Formula, Match, Sum
from layerproof.graphs._logic.matching import Matcher

Rows: TypeAlias = dict[str, Array]
"""For each name, what it stands for in each row. The empty name has the row of the outputs."""

OPERATORS: dict[str, Callable[[Array, float], Array]] = {
    "<=": operator.le,
    "<": operator.lt,
    ">=": operator.ge,
    ">": operator.gt,
}
ROUNDS = (1, 16, 256, 4096, 65536)
"""How many more matches at each site are tried against a condition on several nodes."""


class Evaluator:
    """An instance is a node or a graph, as the task has it. Arithmetic is in float64."""

    def __init__(self, graphs: Graphs, head: Head, outputs: Array | None = None) -> None:
        self.graphs, self.head, self.outputs = graphs, head, outputs
        rooted = head.task == "node"
        self.owners = graphs.batch if rooted else np.arange(len(graphs))
        """The graph of each instance."""
        self.instances: Rows = dict.fromkeys(
            ("", SELF if rooted else GRAPH), np.arange(len(self.owners))
        )
        self._known: dict[object, Array] = {}

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher(self.graphs)

    def holds(self, formula: Formula, rows: Rows | None = None) -> Array:
        rows = rows or self.instances
        match formula:
            case logic.Compare(total, symbol, tolerance):
                scale = _to_whole_weights(total)
                values, limit = self.value(Sum(total.terms) * scale, rows), -total.constant
                low, high = (float((limit + side * tolerance) * scale) for side in (-1, 1))
                if symbol in OPERATORS:
                    return OPERATORS[symbol](values, low)
                if symbol == "=":
                    return (low <= values) & (values <= high)
                return (values < low) | (values > high)
            case logic.Class(index, negated):
                assert self.outputs is not None
                return np.asarray((self.head.classify(self.outputs)[rows[""]] == index) != negated)
            case logic.Count(at, body, bound, most):
                counts = self.total(logic.Total("count", at, body), rows)
                return counts <= bound if most else counts >= bound
            case Match():
                if (key := replace(formula, negated=False)) not in self._known:
                    self._known[key] = np.isin(self.instances[""], self.matches(key)[""])
                return np.asarray(self._known[key][rows[""]] != formula.negated)
        result = np.full(len(rows[""]), formula.every)
        for part in formula.parts:
            result = (
                (result & self.holds(part, rows))
                if formula.every
                else (result | self.holds(part, rows))
            )
        return result

    def value(self, total: Sum, rows: Rows | None = None) -> Array:
        rows = rows or self.instances
        result = np.full(len(rows[""]), float(total.constant))
        for term, weight in total.terms:
            if isinstance(term, logic.Read):
                table = self.graphs.edge_attr if term.edge else self.graphs.x
                values = table[rows[term.owner], term.column]
            elif isinstance(term, logic.Output):
                assert self.outputs is not None
                values = self.outputs[rows[""], term.column]
            else:
                values = self.total(term, rows)
            result += float(weight) * values.astype(np.float64)
        return result

    def total(self, term: logic.Total, rows: Rows) -> Array:
        if logic.free(term) != {term.at} or logic.mentions(term, Match):
            return self._total(term, rows)
        # It depends on its centre alone, so it is worked out once for all centres.
        named = term.at == GRAPH or bool(logic.free(term.body) - {*logic.bound_by(term.at)})
        if (key := (term.kind, term.at * named, term.body)) not in self._known:
            every = np.arange(len(self.graphs if term.at == GRAPH else self.graphs.x))
            self._known[key] = self._total(term, {"": every, term.at: every})
        return np.asarray(self._known[key][rows[term.at]])

    def around(self, at: str, rows: Rows) -> tuple[Array, Rows]:
        """A row for each edge into `at`, or node of it, and the row that each comes from."""
        if at == GRAPH:
            places, nodes = spans(self.graphs.starts[rows[at]], self.graphs.sizes[rows[at]])
            return places, _taken(rows, places) | {NODE: nodes}
        places, edges = self.graphs.incoming(rows[at])
        return places, _taken(rows, places) | {
            NEIGHBOUR: self.graphs.edge_index[0, edges],
            EDGE: edges,
        }

    def matches(self, match: Match, cap: int | None = None, only: Array | None = None) -> Rows:
        """Those that satisfy the body: some for each instance with any, or among its first `cap`.

        With `only`, other instances are not searched.
        """
        names, nodes = match.names, np.arange(len(self.graphs.x))
        allowed, rest = np.ones((len(names), len(nodes)), bool), []
        for part in logic.conjuncts(match.body):
            own = [*logic.free(part)]
            if len(own) == 1 and own[0] in names and not logic.mentions(part, Match):
                allowed[names.index(own[0])] &= self.holds(part, {"": nodes, own[0]: nodes})
            else:
                rest.append(part)
        if only is not None:
            allowed[0] &= np.isin(nodes if SELF in names else self.graphs.batch, only)
        edges = [(names.index(link.source), names.index(link.target)) for link in match.links]
        edges += [edge[::-1] for edge, link in zip(edges, match.links, strict=True) if link.both]
        sites = dict(self.matcher.search(edges, allowed, rooted=SELF in names))
        kept = []
        for count in ROUNDS if cap is None else (cap,):
            found = {site: list(itertools.islice(more, count)) for site, more in sites.items()}
            table = np.array([[s, *m] for s, some in found.items() for m in some], np.int64)
            columns = table.reshape(-1, 1 + len(names)).T
            rows = dict(zip(["", *names], columns, strict=True))
            rows = self._with_edges(match, rows if SELF in names else rows | {GRAPH: rows[""]})
            kept.append(_taken(rows, self.holds(logic.both(*rest), rows)))
            done = set(kept[-1][""].tolist())
            sites = {
                s: more for s, more in sites.items() if len(found[s]) == count and s not in done
            }
            if cap is not None or not sites:
                return {name: np.concatenate([rows[name] for rows in kept]) for name in kept[0]}
        raise DataError(
            f"a pattern has over {sum(ROUNDS):,} matches at one place, and none of those satisfies "
            "its condition; narrow it with conditions on single nodes"
        )

    def _with_edges(self, match: Match, rows: Rows) -> Rows:
        """A row for each choice among duplicate edges."""
        for link in match.links:
            if link.name:
                places, edges = self.graphs.incoming(rows[link.target])
                right = self.graphs.edge_index[0, edges] == rows[link.source][places]
                rows = _taken(rows, places[right]) | {link.name: edges[right]}
        return rows

    def _total(self, term: logic.Total, rows: Rows) -> Array:
        (places, inner), size, body = self.around(term.at, rows), len(rows[""]), term.body
        values = self.value(body, inner) if isinstance(body, Sum) else self.holds(body, inner)
        counts = np.bincount(places, minlength=size)
        if term.kind in ("min", "max"):
            result = np.full(size, np.inf if term.kind == "min" else -np.inf)
            (np.minimum if term.kind == "min" else np.maximum).at(result, places, values)
            return np.where(counts > 0, result, 0)
        sums = np.bincount(places, values, size)
        return sums / counts.clip(min=1) if term.kind == "mean" else sums


def _to_whole_weights(total: Sum) -> Fraction:
    """A factor with which float64 adds whole features exactly: 0.1 * 3 is above 0.3 there."""
    weights = [weight for _, weight in total.terms] or [Fraction(1)]
    scale = Fraction(
        math.lcm(*(w.denominator for w in weights)), math.gcd(*(w.numerator for w in weights))
    )
    return scale if max(map(abs, weights)) * scale < 2**53 and scale < 1e100 else Fraction(1)


def _taken(rows: Rows, chosen: Array) -> Rows:
    return {name: values[chosen] for name, values in rows.items()}
