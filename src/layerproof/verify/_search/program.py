"""A linear program that grows and is solved again and again, with certified minima.

HiGHS only proposes row multipliers y. For any y, c.v = (c - A'y).v + y.(Av), and the bounds on v
and on Av then bound c.v from below (Neumaier and Shcherbina 2004).
"""

from typing import Any, NamedTuple, TypeAlias

import highspy
import numpy as np
from numpy.typing import NDArray

from layerproof.verify._search.problem import UNDERFLOW
from layerproof.verify._search.settings import Clock

Array: TypeAlias = NDArray[np.float64]

ROUNDOFF = 2.0**-50
"""Eight unit roundoffs, for each term of a sum."""
MAX_WORK = 1e10
"""Simplex steps times coefficients, over a program's life. It is about ten seconds."""


class Spent(Exception):
    """The program has had its share of the work."""


class Optimum(NamedTuple):
    bound: float
    """Certified: infinite if there is no solution, and minus infinite if HiGHS was of no help."""
    point: Array | None = None
    multipliers: Array | None = None


class Program:
    """`floor` <= `matrix` @ v <= `ceiling`, for v between the finite `lower` and `upper`."""

    def __init__(self, clock: Clock) -> None:
        self.matrix = np.zeros((0, 0))
        self.lower, self.upper, self.costs, self.floor, self.ceiling = np.zeros((5, 0))
        self.solved, self._work, self._entries = 0, 0, 0
        self._clock = clock
        self._solver: Any = highspy.Highs()  # Its stubs lack getDualRay.
        self._solver.silent()
        self._solver.setOptionValue("presolve", "off")
        # The dual method moves many inputs between their bounds at a step, where the primal stalls.
        self._solver.setOptionValue("simplex_strategy", 1)
        self._solver.setOptionValue("simplex_iteration_limit", 20_000)

    @property
    def reach(self) -> Array:
        return np.asarray(np.maximum(-self.lower, self.upper))

    def add_columns(self, lower: Array, upper: Array) -> NDArray[np.intp]:
        self._solver.addVars(len(lower), lower, upper)
        self.lower, self.upper = np.append(self.lower, lower), np.append(self.upper, upper)
        self.matrix = self.padded(self.matrix)
        return np.arange(len(self.lower) - len(lower), len(self.lower))

    def add_rows(self, matrix: Array, floor: Array | float, ceiling: Array | float) -> range:
        matrix = self.padded(matrix)
        floor, ceiling = (np.full(len(matrix), side) for side in (floor, ceiling))
        rows, columns = matrix.nonzero()
        starts = rows.searchsorted(np.arange(len(matrix)))
        values = matrix[rows, columns]
        self._solver.addRows(len(matrix), floor, ceiling, len(values), starts, columns, values)
        self.matrix, self._entries = np.vstack([self.matrix, matrix]), self._entries + len(values)
        self.floor, self.ceiling = np.append(self.floor, floor), np.append(self.ceiling, ceiling)
        return range(len(self.floor) - len(matrix), len(self.floor))

    def padded(self, matrix: Array) -> Array:
        """With zeros for the columns that were added since it was made."""
        wider = np.zeros((len(matrix), len(self.lower)))
        wider[:, : matrix.shape[1]] = matrix
        return wider

    def bound_column(self, column: int, lower: float, upper: float) -> None:
        self.lower[column], self.upper[column] = lower, upper
        self._solver.changeColBounds(column, lower, upper)

    def cap_row(self, row: int, ceiling: float) -> None:
        self.ceiling[row] = ceiling
        self._solver.changeRowBounds(row, self.floor[row], ceiling)

    def minimise(self, costs: Array | None = None) -> Optimum:
        """Without costs, those of the last call stay. Raises `Spent`."""
        if self._work > MAX_WORK:
            raise Spent
        solver = self._solver
        # HiGHS counts its time over all runs.
        solver.setOptionValue("time_limit", solver.getRunTime() + self._clock.left())
        self.solved += 1
        if costs is not None:
            self.costs = costs
            solver.changeColsCost(len(costs), np.arange(len(costs), dtype=np.int32), costs)
        solver.run()
        self._work += self._entries * max(1, solver.getInfo().simplex_iteration_count)
        if solver.getModelStatus() == highspy.HighsModelStatus.kInfeasible:
            _, found, ray = solver.getDualRay()
            empty = found and self._certified(0 * self.costs, np.asarray(ray)) > 0
            return Optimum(np.inf if empty else -np.inf)
        solution = solver.getSolution()
        point, multipliers = np.array(solution.col_value), np.array(solution.row_dual)
        if point.shape != self.lower.shape or multipliers.shape != self.floor.shape:
            return Optimum(-np.inf)
        return Optimum(self._certified(self.costs, multipliers), point, multipliers)

    def _certified(self, costs: Array, multipliers: Array) -> float:
        if multipliers.shape != self.floor.shape:
            return -np.inf
        ends = np.where(multipliers > 0, self.floor, self.ceiling)
        used = np.flatnonzero((multipliers != 0) & np.isfinite(ends))
        y, ends, matrix = multipliers[used], ends[used], self.matrix[used]
        reduced = costs - y @ matrix
        bound = reduced @ np.where(reduced > 0, self.lower, self.upper) + y @ ends
        size = (abs(costs) + abs(y) @ abs(matrix)) @ self.reach + abs(y) @ abs(ends)
        bound -= ROUNDOFF * (len(y) + len(costs) + 4) * size + UNDERFLOW
        return float(bound) if np.isfinite(bound) else -np.inf
