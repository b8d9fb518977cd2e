"""Unions of boxes, cut down by formulas and pushed through networks. Every end rounds outwards."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from scipy.sparse import issparse

from layerproof.graphs._domain import Table
from layerproof.graphs._graphs import Array
from layerproof.graphs._logic.formula import Compare, Formula, Junction, Read
from layerproof.graphs._logic.plain import inequalities
from layerproof.network import Affine, Matrix, Network

FEW_VALUES = 4
TINY = 1e-150
"""What a smaller non-zero factor counts as, so that the allowance covers underflow."""


@dataclass(frozen=True, eq=False)
class Boxes:
    lower: Array
    """(boxes, width)"""
    upper: Array

    @staticmethod
    def zero(width: int) -> "Boxes":
        return Boxes(np.zeros((1, width)), np.zeros((1, width)))

    @staticmethod
    def union(parts: Sequence["Boxes"]) -> "Boxes":
        ends = np.unique(np.vstack([np.hstack([part.lower, part.upper]) for part in parts]), axis=0)
        return Boxes(*np.hsplit(ends, 2))

    def __len__(self) -> int:
        return len(self.lower)

    def __getitem__(self, key: object) -> "Boxes":
        return Boxes(self.lower[key], self.upper[key])  # type: ignore[call-overload]

    def hull(self) -> "Boxes":
        return Boxes(self.lower.min(0)[None], self.upper.max(0)[None]) if len(self) else self

    def beside(self, other: "Boxes") -> "Boxes":
        """Every box of one with every box of the other."""
        own, others = np.divmod(np.arange(len(self) * len(other)), max(len(other), 1))
        a, b = self[own], other[others]
        return Boxes(np.hstack([a.lower, b.lower]), np.hstack([a.upper, b.upper]))


def kinds(table: Table, most: int) -> Boxes:
    """The table's domain, as a box for each combination of as many discrete features as fit."""
    choices: list[list[dict[int, float]]] = []
    options = [[{c: float(c == hot) for c in group} for hot in group] for group in table.one_hot]
    for at, column in enumerate(table.columns):
        if column.whole and column.upper - column.lower < FEW_VALUES and not table.group_of(at):
            options.append([{at: value} for value in np.arange(column.lower, column.upper + 1)])
    for option in options:
        if math.prod(map(len, choices)) * len(option) <= most:
            choices.append(option)
    combinations = list(itertools.product(*choices))
    lower, upper = (np.tile(end, (len(combinations), 1)) for end in (table.lower, table.upper))
    for row, combination in enumerate(combinations):
        for at, value in (item for values in combination for item in values.items()):
            lower[row, at], upper[row, at] = max(value, lower[row, at]), min(value, upper[row, at])
    return Boxes(lower, upper)[(lower <= upper).all(1)]


def narrowed(boxes: Boxes, formula: Formula, owners: Mapping[str, tuple[int, Table]]) -> Boxes:
    """Without what cannot satisfy the formula. `owners` says where each one's features start."""
    found = _narrowed(boxes, formula, owners)
    return found[(found.lower <= found.upper).all(1)]


def _narrowed(boxes: Boxes, formula: Formula, owners: Mapping[str, tuple[int, Table]]) -> Boxes:
    if isinstance(formula, Compare) and formula.operator not in ("<=", "<"):
        formula = inequalities(formula)
    match formula:
        case Junction(True, parts):
            for part in parts:
                boxes = _narrowed(boxes, part, owners)
        case Junction(False, parts):
            lower, upper = np.full_like(boxes.lower, np.inf), np.full_like(boxes.upper, -np.inf)
            for found in (_narrowed(boxes, part, owners) for part in parts):
                alive = (found.lower <= found.upper).all(1, keepdims=True)
                lower = np.where(alive, np.minimum(lower, found.lower), lower)
                upper = np.where(alive, np.maximum(upper, found.upper), upper)
            return Boxes(lower, upper)
        case Compare(total, operator):
            match total.terms:
                case [(Read(owner, column), weight)] if owner in owners:
                    start, table = owners[owner]
                    limit, whole = -total.constant / abs(weight), table.columns[column].whole
                    return _cut(boxes, start + column, weight > 0, limit, operator == "<", whole)
    return boxes


def _cut(boxes: Boxes, at: int, above: bool, limit: Fraction, strict: bool, whole: bool) -> Boxes:
    """Keep x <= limit if `above`, and else -x <= limit."""
    if whole:
        limit, strict = Fraction(math.ceil(limit) - 1 if strict else math.floor(limit)), False
    end = float(limit) if float(limit) >= limit else math.nextafter(float(limit), math.inf)
    low, high = (boxes.lower, boxes.upper.copy()) if above else (-boxes.upper, -boxes.lower)
    high[:, at] = np.where(strict & (low[:, at] >= end), -np.inf, np.minimum(high[:, at], end))
    return Boxes(low, high) if above else Boxes(-high, -low)


def enclosed(network: Network, boxes: Boxes) -> Boxes:
    """For each box of inputs, one that holds the outputs. Ends may be infinite."""
    sources = [boxes]
    for layer in network.layers:
        found = _through(layer.pre, sources)
        sources.append(Boxes(found.lower.clip(min=0), found.upper.clip(min=0)))
    return _through(network.output, sources)


def dense(matrix: Matrix) -> Array:
    return np.asarray(matrix.toarray() if issparse(matrix) else matrix)  # type: ignore[union-attr]


def _through(affine: Affine, sources: Sequence[Boxes]) -> Boxes:
    return Boxes(-_highest(affine, sources, -1), _highest(affine, sources, 1))


def _highest(affine: Affine, sources: Sequence[Boxes], sign: int) -> Array:
    """A sum of n products is off by at most n 2^-52 of their sizes, so an exact 0 stays 0."""
    total = np.tile(sign * affine.bias, (len(sources[0]), 1))
    size, error, endless = abs(total), affine.bias_error + 0 * total, np.zeros(total.shape, bool)
    for source, term in affine.terms.items():
        weights, box = sign * dense(term).T, sources[source]
        doubt = dense(affine.term_errors[source]).T if source in affine.term_errors else 0 * weights
        for end, side in ((box.upper, 1), (box.lower, -1)):
            finite, used = np.where(np.isinf(end), 0, end), weights * (side * weights > 0)
            total += finite @ used
            size += _floored(finite) @ _floored(used)
            error += _floored(finite) @ _floored(doubt)
            endless |= np.isinf(end) @ (side * weights + doubt > 0)
    count = sum(term.shape[1] for term in affine.terms.values()) + 8
    total += 2 * error + size * count * 2.0**-51
    return np.where(endless | ~np.isfinite(total), np.inf, total)


def _floored(values: Array) -> Array:
    return np.asarray(np.maximum(abs(values), TINY * (values != 0)))
