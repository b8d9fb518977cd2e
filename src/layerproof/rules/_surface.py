"""How far a conclusion is from failing, and which way that falls. It guides, and proves nothing."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from layerproof.network import Network
from layerproof.rules._goal import Goal
from layerproof.rules._rule import Array

FIRST_RATE, LAST_RATE = 0.2, 0.005
"""Steps, as shares of a box's width."""


class Surface:
    """A network without an ending, in numpy. The `excess` is at most 0 where the goal fails."""

    def __init__(self, network: Network, goal: Goal, dtype: DTypeLike = np.float64) -> None:
        weights, offsets = goal.forms
        affines = [
            *(layer.pre for layer in network.layers),
            network.output.mapped(weights, offsets),
        ]
        self._terms = [{k: m.astype(dtype) for k, m in a.terms.items()} for a in affines]
        self._biases = [affine.bias.astype(dtype) for affine in affines]
        self._table, self._dtype = goal.table, dtype
        self.cases = len(goal.table)

    def run(self, x: Array) -> list[Array]:
        """The inputs, each layer before its ReLU, and the atoms."""
        found = [x.astype(self._dtype, copy=False)]
        values = found.copy()
        for terms, bias in zip(self._terms, self._biases, strict=True):
            products = [values[source] @ term.T for source, term in terms.items()]
            found.append(sum(products, bias if products else np.tile(bias, (len(x), 1))))
            values.append(np.maximum(found[-1], 0))
        return found

    def by_case(self, run: list[Array]) -> Array:
        return np.asarray(run[-1][:, self._table].max(2))

    def excess(self, x: Array) -> Array:
        parts = (x[start : start + 2048] for start in range(0, max(len(x), 1), 2048))
        return np.concatenate([self.by_case(self.run(part)).min(1) for part in parts])

    def slope(
        self,
        run: list[Array],
        cases: NDArray[np.intp] | None = None,
        blur: Array | None = None,
        also: dict[int, Array] | None = None,
    ) -> Array:
        """The gradient of the nearest case, or of these, plus `also` times some sources' values.

        `blur` (N, 1) opens each ReLU gradually, over that share of its layer's typical size.
        """
        cases = self.by_case(run).argmin(1) if cases is None else cases
        atoms, everyone = self._table[cases], np.arange(len(cases))
        worst = atoms[everyone, run[-1][everyone[:, None], atoms].argmax(1)]
        weights = np.zeros_like(run[-1])
        weights[everyone, worst] = 1
        totals: dict[int, Any] = dict(also or {})
        for at in range(len(self._terms), 0, -1):
            if at < len(self._terms):
                z = run[at]
                if blur is None:
                    gate = z > 0
                else:
                    gate = (z / (blur * abs(z).mean(1, keepdims=True) + 1e-30) + 0.5).clip(0, 1)
                weights = totals.pop(at, 0 * z) * gate
            for source, term in self._terms[at - 1].items():
                totals[source] = weights @ term + totals.get(source, 0)
        return np.asarray(totals.get(0, 0 * run[0]))

    def descend(
        self,
        x: Array,
        ends: Array,
        steps: int,
        random: np.random.Generator,
        pull: Callable[[list[Array]], dict[int, Array]] | None = None,
    ) -> Array:
        """The point of least excess on each one's way down, within `ends` (2, ..., inputs)."""
        x, (lower, upper) = x.astype(self._dtype), ends.astype(self._dtype)
        best, record = x.copy(), np.full(len(x), np.inf)
        blur = (random.random((len(x), 1)) ** 2).astype(self._dtype)
        rates = FIRST_RATE * (0.1 ** random.random((len(x), 1))).astype(self._dtype)
        other = np.where(random.random(len(x)) < 0.5, random.integers(self.cases, size=len(x)), -1)
        for step in range(steps + 1):
            by_case = self.by_case(run := self.run(x))
            better = (excess := by_case.min(1)) < record
            best[better], record[better] = x[better], excess[better]
            if step < steps:
                done = step / steps
                cases = np.where((other < 0) | (done > 0.6), by_case.argmin(1), other)
                slope = self.slope(run, cases, blur * (1 - done) ** 2, pull and pull(run))
                rate = rates * (LAST_RATE / FIRST_RATE) ** done
                x = (x - np.sign(slope) * rate * (upper - lower)).clip(lower, upper)
        return best
