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
from layerproof.graphs._mining.tidy import by_type
from layerproof.rules import Leaf, grow_leaves

Quantity: TypeAlias = Sum | Formula
CAUTION = 1.64
"""Standard errors by which a precision is marked down."""
PRICE, MAX_COST = 0.002, 16
"""The precision that a word of a rule must earn, and the most words that a likely rule has."""
FEW = 8
"""Rows, among which having no exception may be chance."""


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
    if isinstance(item, Compare) and len(item.sum.terms) > 1 and logic.mentions(item, Total):
        return 2 * len(item.sum.terms)  # A list of counts, each of which is taken in as one.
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
        self._columns: dict[bytes, tuple[Quantity, Array]] = {}
        self.add(quantities)

    def add(self, quantities: Iterable[Quantity]) -> None:
        for quantity in dict.fromkeys(quantities):
            if isinstance(quantity, Sum):
                values = self.run.value(quantity, self.rows)
            else:
                values = self.run.holds(quantity, self.rows).astype(np.float64)
            if np.ptp(values) > 0:
                self._columns.setdefault(values.tobytes(), (quantity, values))
        self.quantities = [quantity for quantity, _ in self._columns.values()]
        columns = [values for _, values in self._columns.values()]
        self.values = np.reshape(columns, (len(columns), len(self.rows[""]))).T

    def mask(self, conditions: Iterable[Formula]) -> Array:
        found = np.ones(len(self.rows[""]), bool)
        for condition in conditions:
            if condition not in self._masks:
                self._masks[condition] = self.run.holds(condition, self.rows)
            found &= self._masks[condition]
        return found

    def rules(
        self,
        targets: Array,
        sizes: Sequence[int],
        least: int,
        exact: bool,
        seed: int,
        among: Array | None = None,
    ) -> list[Rule]:
        """From a tree of each size. If `exact`, only those with no exception.

        The trees see only the rows `among`, but their rules are judged on all.
        """
        seen = slice(None) if among is None else among
        starts = {frozenset[Formula](): self.rule((), int(np.bincount(targets).argmax()), targets)}
        for turn, size in enumerate(sizes if self.quantities else ()):
            leaves = grow_leaves(
                self.values[seen],
                targets[seen],
                max_leaves=size,
                min_support=least,
                seed=seed + turn,
            )
            for leaf in leaves:
                for conditions in by_type(self._conditions(leaf), self.domain):
                    starts[frozenset(conditions)] = self.rule(conditions, leaf.target, targets)
        found = []
        for rule in (rule for rule in starts.values() if rule.hits):
            if rule.hits == rule.support and (exact or rule.support >= FEW):
                sure = self._improved(rule, targets, exact=True)
                found += [sure] * (exact or sure.cost <= MAX_COST)
            if not exact:
                found.append(self._improved(rule, targets, exact=False))
        return list({(frozenset(rule.conditions), rule.target): rule for rule in found}.values())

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
            if exact:
                return (other.merit if other.hits == other.support else -math.inf), -other.cost
            return other.merit - PRICE * other.cost - max(other.cost - MAX_COST, 0), -other.cost

        while True:
            shorter = [
                rule.conditions[:at] + rule.conditions[at + 1 :]
                for at in range(len(rule.conditions))
            ]
            options = [self.rule(rest, rule.target, targets) for rest in shorter]
            if (
                max(map(worth, options), default=(-math.inf, 0)) <= worth(rule)
                and rule.hits == rule.support
            ):
                options = list(self._exchanged(rule, options, targets))
            if worth(best := max(options, key=worth, default=rule)) <= worth(rule):
                return rule
            rule = best

    def _exchanged(self, rule: Rule, shorter: list[Rule], targets: Array) -> Iterator[Rule]:
        """Each with the condition that keeps the rule's rows, and adds most with no exception."""
        (literals, holds), right = self._literals, targets == rule.target
        for rest in shorter if literals else ():
            rows = np.array([rest.mask & right, rest.mask & ~right, rule.mask], np.float32)
            hits, misses, kept = rows @ holds.T
            if (gains := np.where((misses == 0) & (kept == rule.support), hits, 0)).any():
                yield self.rule([*rest.conditions, literals[gains.argmax()]], rule.target, targets)

    def _conditions(self, leaf: Leaf) -> Iterator[Formula]:
        for ends, above in ((leaf.lower, True), (leaf.upper, False)):
            for at in np.flatnonzero(np.isfinite(ends)).tolist():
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
        term = quantity.terms[0][0] if len(quantity.terms) == 1 else None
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
