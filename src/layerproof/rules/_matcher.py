"""The first rule that each row meets, for many rows and many rules at once.

Rules are taken 64 at a time, as the bits of a word. For each of a few neurons, a table gives the
rules whose bounds on it allow each level. Only where all tables agree is a rule tested in full.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from layerproof.rules._rule import Array, Conditions, Inequalities

WORD, LEVELS, SIEVES = 64, 64, 16
DIRECT = 2
"""The first rules usually take most rows, and are tested on all of them."""
FEW = 25_000
"""Tests of a condition on a row that cost as much as taking up one rule. Below, all are made."""


class Matcher:
    def __init__(self, rules: Sequence[Conditions]) -> None:
        used = {at for conditions in rules for condition in conditions for at in condition.neurons}
        self.neurons = np.array(sorted(used), np.intp)
        """Those that the rules read, and so the columns of what is matched."""
        systems = [Inequalities.of(conditions) for conditions in rules]
        self._rules = [s._replace(neurons=self.neurons.searchsorted(s.neurons)) for s in systems]
        counts = [max(1, len(rule.ceiling)) for rule in self._rules]
        self._starts, self._ceiling = np.cumsum([0, *counts]), np.zeros((sum(counts), 1))
        entries: list[Any] = [np.zeros((3, 0))]
        for start, (neurons, matrix, ceiling) in zip(self._starts, self._rules, strict=False):
            rows, columns = matrix.nonzero()
            entries.append([matrix[rows, columns], start + rows, neurons[columns]])
            self._ceiling[start : start + len(ceiling), 0] = ceiling
        weights, *places = np.hstack(entries)
        self._matrix = sparse.csr_array(
            (weights, np.array(places, np.intp)), (sum(counts), len(used))
        )
        self._words = [
            _Word(start, self._rules[start : start + WORD], len(used))
            for start in range(DIRECT, len(rules), WORD)
        ]

    def __call__(self, values: Array) -> NDArray[np.intp]:
        """Each row's rule, or -1. Values must be finite."""
        if 0 < len(values) * len(self._ceiling) <= FEW * len(self._rules):
            broken = self._matrix @ values.T > self._ceiling
            met = ~np.logical_or.reduceat(broken, self._starts[:-1])
            return np.where(met.any(0), met.argmax(0), -1)
        found, rows = np.full(len(values), -1), np.arange(len(values))
        for number, rule in enumerate(self._rules[:DIRECT]):
            met = _meet(rule, values)
            found[rows[met]] = number
            rows, values = rows[~met], values.compress(~met, 0)
        columns = np.ascontiguousarray(values.T)
        for word in self._words:
            if not len(rows):
                break
            bits = word.sieve(columns)
            live = np.flatnonzero(bits)
            bits, present = bits[live], int(np.bitwise_or.reduce(bits))
            while present:
                lowest, present = present & -present, present & (present - 1)
                tried = np.flatnonzero(bits & np.uint64(lowest) != 0)
                number = word.start + lowest.bit_length() - 1
                met = tried[_meet(self._rules[number], values.take(live[tried], 0))]
                found[rows[live[met]]], bits[met] = number, 0
                if len(met) == len(bits):
                    break
            if word is not self._words[-1]:
                left = found[rows] < 0
                rows, values, columns = (
                    rows[left],
                    values.compress(left, 0),
                    columns.compress(left, 1),
                )
        return found


def _meet(rule: Inequalities, values: Array) -> NDArray[np.bool_]:
    heights = rule.matrix @ values.take(rule.neurons, 1).T
    return np.asarray((heights <= rule.ceiling[:, None]).all(0))


class _Word:
    def __init__(self, start: int, rules: Sequence[Inequalities], width: int) -> None:
        self.start, self._all = start, np.uint64(2 ** len(rules) - 1)
        ends = np.tile([[[-np.inf]], [[np.inf]]], (len(rules), width))
        for number, (neurons, matrix, ceiling) in enumerate(rules):
            single = (np.count_nonzero(matrix, 1) == 1) & (abs(matrix).sum(1) == 1)
            for row, at in zip(*(matrix * single[:, None]).nonzero(), strict=True):
                ends[int(matrix[row, at] > 0), number, neurons[at]] = ceiling[row] * matrix[row, at]
        bits = np.uint64(1) << np.arange(len(rules), dtype=np.uint64)
        self._sieves, passing = [], []
        for at in np.flatnonzero(np.isfinite(ends).any((0, 1))):
            finite = ends[..., at][np.isfinite(ends[..., at])]
            span = max(np.ptp(finite), abs(finite).max() / 4, 1e-30)
            scale = (LEVELS - 3) / span
            origin = finite.min() - 1 / scale
            # Levels rise with values, so those of a rule's bounds enclose those of its rows.
            low, high = _levels(ends[..., at], origin, scale)[..., None]
            allowed = (low <= np.arange(LEVELS)) & (np.arange(LEVELS) <= high)
            self._sieves.append((at, origin, scale, (allowed * bits[:, None]).sum(0, np.uint64)))
            passing.append(allowed[:, np.concatenate([low, high])[:, 0]].mean())
        self._sieves = [self._sieves[at] for at in np.argsort(passing)[:SIEVES]]

    def sieve(self, columns: Array) -> NDArray[np.uint64]:
        bits = np.full(columns.shape[1], self._all)
        for at, origin, scale, table in self._sieves:
            bits &= table.take(_levels(columns[at], origin, scale))
        return bits


def _levels(values: Array, origin: float, scale: float) -> NDArray[np.intp]:
    with np.errstate(over="ignore"):
        levels = np.subtract(values, origin, dtype=np.float64) * scale
    return np.minimum(np.maximum(levels, 0, out=levels), LEVELS - 1, out=levels).astype(np.intp)
