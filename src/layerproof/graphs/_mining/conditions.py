"""Conjunctions that predict a target: a decision tree's nodes, made as general as they can be."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import TypeAlias

import numpy as np

from layerproof.graphs._domain import Domain
from layerproof.graphs._graphs import Array
from layerproof.graphs._logic import formula as logic
from layerproof.graphs._logic.evaluate import Evaluator, Rows
from layerproof.graphs._logic.formula import Compare, Count, Formula, Read, Sum, Total, negate
from layerproof.rules import Leaf, grow_leaves

Quantity: TypeAlias = Sum | Formula
CAUTION = 1.64
"""Standard errors by which a precision is marked down."""


@dataclass(frozen=True, eq=False)
class Rule:
    conditions: tuple[Formula, ...]
    target: int
    mask: Array
    hits: int

    @cached_property
    def support(self) -> int:
        return int(self.mask.sum())

    @cached_property
    def merit(self) -> float:
        return float(merit(self.hits, self.support))

    @cached_property
    def cost(self) -> int:
        return sum(map(cost, self.conditions))


def merit(hits: Array | int, support: Array | int) -> Array:
    """Wilson's lower bound on the precision."""
    spread = np.sqrt(hits * (support - hits) / np.maximum(support, 1) + CAUTION**2 / 4)
    return np.asarray((hits + CAUTION**2 / 2 - CAUTION * spread) / (support + CAUTION**2))


def cost(item: Quantity) -> int:
    """How much there is to read."""
    parts = list(logic.walk(item))
    numbers = sum(isinstance(part, Count) and part.bound > (not part.most) for part in parts)
    return sum(isinstance(part, Read | Count | Total | logic.Match) for part in parts) + 2 * numbers


class Miner:
    """`quantities` are what a condition can be about. Of equal ones, the first is used."""

    def __init__(
        self, run: Evaluator, rows: Rows, domain: Domain, quantities: Iterable[Quantity]
    ) -> None:
        self.run, self.rows, self.domain = run, rows, domain
        self._masks: dict[Formula, Array] = {}
        columns: dict[bytes, tuple[Quantity, Array]] = {}
        for quantity in dict.fromkeys(quantities):
            values = (
                run.value(quantity, rows)
                if isinstance(quantity, Sum)
                else run.holds(quantity, rows)
            ).astype(np.float64)
            if np.ptp(values) > 0:
                columns.setdefault(values.tobytes(), (quantity, values))
        self.quantities = [quantity for quantity, _ in columns.values()]
        self.values = np.array([values for _, values in columns.values()]).T

    def mask(self, conditions: Iterable[Formula]) -> Array:
        found = np.ones(len(self.rows[""]), bool)
        for condition in conditions:
            if condition not in self._masks:
                self._masks[condition] = self.run.holds(condition, self.rows)
            found &= self._masks[condition]
        return found

    def rules(
        self, targets: Array, sizes: Sequence[int], least: int, exact: bool, seed: int
    ) -> list[Rule]:
        """From a tree of each size. If `exact`, only those with no exception."""
        starts: dict[tuple[frozenset[Formula], int], tuple[Formula, ...]] = {}
        starts[frozenset(), int(np.bincount(targets).argmax())] = ()
        for turn, size in enumerate(sizes if self.quantities else ()):
            for leaf in grow_leaves(
                self.values, targets, max_leaves=size, min_support=least, seed=seed + turn
            ):
                if leaf.hits == leaf.support or not exact:
                    conditions = tuple(self._conditions(leaf))
                    starts[frozenset(conditions), leaf.target] = conditions
        rules = (self.rule(c, target, targets) for (_, target), c in starts.items())
        best = (
            self._improved(r, targets, exact)
            for r in rules
            if r.hits and (r.hits == r.support or not exact)
        )
        return list({(frozenset(rule.conditions), rule.target): rule for rule in best}.values())

    def rule(self, conditions: Sequence[Formula], target: int, targets: Array) -> Rule:
        mask = self.mask(conditions)
        return Rule(tuple(conditions), target, mask, int((targets[mask] == target).sum()))

    @cached_property
    def _literals(self) -> tuple[list[Formula], Array]:
        """The conditions that need no threshold, cheapest first, and where each holds."""
        found = [
            q if not isinstance(q, Sum) else self._above(q, 0)
            for q in self.quantities
            if not isinstance(q, Sum) or self._is_flag(q)
        ]
        found = sorted((side for literal in found for side in (literal, negate(literal))), key=cost)
        return found, np.array([self.mask([literal]) for literal in found], np.float32).reshape(
            len(found), len(self.rows[""])
        )

    def _improved(self, rule: Rule, targets: Array, exact: bool) -> Rule:
        """Drop a condition, or else exchange one, for as long as the rule gains by it."""

        def worth(other: Rule) -> tuple[float, int]:
            return (-1 if exact and other.hits < other.support else other.merit), -other.cost

        while True:
            shorter = [
                rule.conditions[:at] + rule.conditions[at + 1 :]
                for at in range(len(rule.conditions))
            ]
            options = [self.rule(rest, rule.target, targets) for rest in shorter]
            if (
                max(map(worth, options), default=(-1, 0)) <= worth(rule)
                and rule.hits == rule.support
            ):
                options = list(self._exchanged(options, targets))
            if worth(best := max(options, key=worth, default=rule)) <= worth(rule):
                return rule
            rule = best

    def _exchanged(self, shorter: list[Rule], targets: Array) -> Iterator[Rule]:
        """Each with the one condition that leaves it no exception and the most support."""
        literals, holds = self._literals
        for rule in shorter if literals else ():
            right = targets == rule.target
            hits, misses = (
                holds @ np.array([rule.mask & right, rule.mask & ~right], np.float32).T
            ).T
            if (gains := np.where(misses == 0, hits, 0)).any():
                yield self.rule([*rule.conditions, literals[gains.argmax()]], rule.target, targets)

    def _conditions(self, leaf: Leaf) -> Iterator[Formula]:
        for ends, above in ((leaf.lower, True), (leaf.upper, False)):
            for at in np.flatnonzero(np.isfinite(ends)):
                quantity = self.quantities[at]
                if isinstance(quantity, Sum):
                    quantity = self._above(quantity, self._rounded(at, ends[at]))
                yield quantity if above else negate(quantity)

    def _rounded(self, at: int, threshold: float) -> Fraction:
        """The shortest decimal that moves hardly any row across."""
        values = self.values[:, at]
        if (values == values.round()).all() and self._is_whole(self.quantities[at]):
            return Fraction(math.floor(threshold))
        for digits in range(-math.ceil(math.log10(abs(values).max())) - 1, 12):
            short = round(Fraction(threshold), digits)
            if ((values > float(short)) != (values > threshold)).sum() <= 0.004 * len(values):
                break
        return short

    def _is_whole(self, quantity: Quantity) -> bool:
        if not isinstance(quantity, Sum):
            return True
        parts = list(logic.walk(quantity))
        if isinstance(parts[1], Total) and parts[1].kind in ("count", "mean"):
            return parts[1].kind == "count"
        return all(
            self.domain.table(part.edge).whole[part.column]
            for part in parts
            if isinstance(part, Read)
        )

    def _is_flag(self, quantity: Sum) -> bool:
        """A binary feature, or a count."""
        term = quantity.terms[0][0]
        binary = isinstance(term, Read) and self.domain.table(term.edge).columns[term.column].binary
        return len(quantity.terms) == 1 and (
            binary or (isinstance(term, Total) and term.kind == "count")
        )

    def _above(self, quantity: Sum, threshold: Fraction | int) -> Formula:
        term = quantity.terms[0][0]
        if self._is_flag(quantity) and isinstance(term, Read):
            return logic.compare(term, "=", 1)
        if isinstance(term, Total) and not isinstance(term.body, Sum):
            return logic.counted(term.at, term.body, int(threshold) + 1)
        if isinstance(term, Total) and isinstance(term.body, Sum) and term.kind in ("max", "min"):
            # As a quantifier, which can be proved. It differs only where there are no edges.
            beyond = Compare(term.body - Sum.of(threshold), ">")
            return Count(term.at, beyond) if term.kind == "max" else logic.for_all(term.at, beyond)
        if self._is_whole(quantity) and threshold and (len(quantity.terms) == 1 or threshold < 0):
            return Compare(quantity - Sum.of(threshold + 1), ">=")
        return Compare(quantity - Sum.of(threshold), ">")
