"""Attack a polytope of a layer's values, by linear programs along the slopes of what follows."""

from typing import Any, NamedTuple

import highspy
import numpy as np
from numpy.typing import NDArray

from layerproof.rules._rule import Array
from layerproof.rules._surface import Surface

STARTS = 8


class Vertices(NamedTuple):
    points: Array
    excess: Array
    multipliers: Array
    """(N, conditions): what the excess gains there for each unit that a ceiling comes down."""

    def take(self, rows: NDArray[np.bool_]) -> "Vertices":
        return Vertices(*(part[rows] for part in self))


class Polytope:
    """Its conditions are an upper bound on each value, one on each negative, and then `matrix`."""

    def __init__(self, surface: Surface, random: np.random.Generator) -> None:
        self._surface, self._random, self._solver = surface, random, highspy.Highs()
        self._solver.silent()
        self._solver.setOptionValue("presolve", "off")
        self._solver.setOptionValue("simplex_strategy", 4)  # Primal, since only the costs change.
        self._solver.setOptionValue("simplex_iteration_limit", 5000)

    def set(self, matrix: NDArray[Any], ceiling: NDArray[Any]) -> None:
        count, width = matrix.shape
        self._lower, self._upper = -ceiling[width : 2 * width], ceiling[:width]
        self._conditions, self._columns = len(ceiling), np.arange(width, dtype=np.int32)
        rows, columns = matrix.nonzero()
        starts, values = rows.searchsorted(np.arange(count)), matrix[rows, columns]
        self._solver.clearModel()
        self._solver.addVars(width, self._lower, self._upper)
        floor = np.full(count, -np.inf)
        self._solver.addRows(count, floor, ceiling[2 * width :], len(rows), starts, columns, values)

    def attack(self, inside: Array, earlier: Array) -> Vertices:
        """From some points `inside` and some corners, and again from `earlier` vertices."""
        surface, random, count = self._surface, self._random, STARTS - len(earlier)
        corners = np.where(random.random((count, inside.shape[1])) < 0.5, self._lower, self._upper)
        points = inside[random.integers(len(inside), size=count)]
        run = surface.run(np.where(random.random((count, 1)) < 0.5, points, corners))
        nearest, other = surface.by_case(run).argmin(1), random.integers(surface.cases, size=count)
        cases = np.where(random.random(count) < 0.5, nearest, other)
        points, _ = self.lowest(surface.slope(run, cases, 3 * random.random((count, 1))))
        return self.descend(np.vstack([points, earlier]))

    def descend(self, points: Array) -> Vertices:
        points, multipliers = self.lowest(self._surface.slope(self._surface.run(points)))
        return Vertices(points, self._surface.excess(points), multipliers)

    def lowest(self, slopes: Array) -> tuple[Array, Array]:
        """The lowest vertex along each slope, and its multipliers."""
        width = len(self._columns)
        points, duals = np.zeros_like(slopes), np.zeros((len(slopes), self._conditions - width))
        sizes = abs(slopes).max(1, keepdims=True).clip(1e-300)
        for row, slope in enumerate(slopes / sizes):
            self._solver.changeColsCost(width, self._columns, slope)
            self._solver.run()
            if (solution := self._solver.getSolution()).value_valid and solution.dual_valid:
                points[row], duals[row] = solution.col_value, solution.col_dual + solution.row_dual
        signed = np.hstack([-duals[:, :width], duals[:, :width], -duals[:, width:]])
        return points.clip(self._lower, self._upper), signed.clip(0) * sizes
