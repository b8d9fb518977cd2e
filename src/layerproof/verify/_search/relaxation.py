"""Branch and bound on linear programs, for a small network under premises.

A premise is a constraint on inputs or early neurons that all open cases share, such as a polytope
or an activation pattern. Bounds by substitution ignore them, and gradient steps are slow to weigh
many against each other, which is just what the simplex method does.

The program's columns are the inputs and the outputs of unstable neurons, each within its triangle.
Every other value is a `Forms` over those.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse

from layerproof.verify._search.context import Context
from layerproof.verify._search.problem import UNDERFLOW, Layer, Problem
from layerproof.verify._search.program import ROUNDOFF, Array, Optimum, Program

MAX_NODES, FEW_INPUTS_NODES = 3000, 300
"""For each case. What is open after that is left to the batched search."""
FEW_UNSTABLE = 16
"""In one layer."""
INWARD = (1e-3, 1e-6, 0.0)
"""A vertex breaks constraints by rounding, so it is moved these shares of the way to the centre."""


class Forms(NamedTuple):
    """Values that are each within `error` of `matrix` @ columns + `constant`."""

    matrix: Array
    constant: Array
    error: Array

    def take(self, rows: NDArray[np.intp] | NDArray[np.bool_]) -> "Forms":
        return Forms(*(part[rows] for part in self))

    def times(self, signs: Array) -> "Forms":
        """Each sign is -1, 0 or 1."""
        return Forms(self.matrix * signs[:, None], self.constant * signs, self.error * abs(signs))


class Unstable(NamedTuple):
    column: int
    row: int
    """output - input >= 0, in columns."""
    level: float
    """The row's ceiling where the neuron is active."""
    chord: int
    top: float


class Empty(Exception):
    """No input meets the premises."""


def depths(problem: Problem) -> NDArray[np.intp]:
    """For each constraint, the last layer whose values it reads."""
    found = np.zeros(len(problem.layers[-1].bias), np.intp)
    for source, term in sorted(problem.layers[-1].terms.items()):
        found[abs(term.matrix).sum(1) > 0] = source
    return found


class Relaxation:
    """Improves `lower` and `upper` (variables,) in place, for the inputs that meet the premises.

    `sides` is 1 or -1 for the neurons that the premises put on one side of 0.
    """

    def __init__(
        self, context: Context, problem: Problem, lower: Array, upper: Array, sides: Array
    ) -> None:
        self._context, self._problem, self._sides = context, problem, sides
        self._lower, self._upper = lower, upper
        self.program = Program(context.clock)
        count = len(self.program.add_columns(lower[problem.inputs], upper[problem.inputs]))
        self._values = [Forms(np.eye(count), np.zeros(count), np.zeros(count))]
        self._unstable: list[Unstable] = []
        self._points: list[Array] = []

    def build(self, premises: NDArray[np.intp], *, few_inputs: bool) -> bool:
        """Add the layers in turn, and tell whether all are in. Raises `Empty`.

        Among few inputs it is quicker to split those, unless the premises fix a whole layer and
        leave few neurons unstable after it.
        """
        problem, depth = self._problem, depths(self._problem)[premises]
        self._nodes = FEW_INPUTS_NODES if few_inputs else MAX_NODES
        for at, span in enumerate(problem.spans[1:], 1):
            self._require(self._forms(problem.layers[-1], premises[depth == at - 1]))
            z = self._forms(problem.layers[at], np.arange(span.stop - span.start))
            low, high, sides = self._lower[span], self._upper[span], self._sides[span]
            low[sides > 0], high[sides < 0] = low[sides > 0].clip(0), high[sides < 0].clip(None, 0)
            if at == 1 and z.matrix.shape[1] > 4 * len(low):
                z = self._as_columns(z, low, high)
            self._require(z.times(-sides).take(sides != 0))
            if few_inputs and not self._points and ((low < 0) & (high > 0)).any():
                self._tighten_inputs()
                if at == 1:
                    return False
            self._tighten_by_interval(z, low, high)
            self._tighten(z, low, high, np.flatnonzero((low < 0) & (high > 0)), until_stable=True)
            if few_inputs and ((low < 0) & (high > 0)).sum() > FEW_UNSTABLE:
                return False
            self._values.append(self._relu(z, low, high))
        return True

    def closes(self, rows: NDArray[np.intp]) -> bool:
        """Whether no input meets the premises and these constraints. Offers what it finds."""
        program, forms = self.program, self._forms(self._problem.layers[-1], rows)
        reach = abs(forms.matrix) @ program.reach + abs(forms.constant) + forms.error
        # The worst violation is minimised. A witness is a solution with that column at 0.
        (worst,) = program.add_columns(-reach.max(keepdims=True), reach.max(keepdims=True))
        # A constraint that has become 0 <= 0 would leave a witness no room on the others.
        forms = forms.take(forms.matrix.any(1) | (forms.constant > forms.error))
        matrix = program.padded(forms.matrix)
        matrix[:, worst] = -1
        added = program.add_rows(matrix, -np.inf, forms.error - forms.constant)
        closed = self._branch(np.eye(1, worst + 1, worst)[0])
        for row in added:
            program.cap_row(row, np.inf)
        return closed

    def _branch(self, costs: Array | None) -> bool:
        """Depth first. A node is the side of each neuron that was split, by its number."""
        open_nodes: list[dict[int, bool]] = [{}]
        node: dict[int, bool] = {}
        closed = False
        for _ in range(self._nodes):
            if closed := not open_nodes:
                break
            self._move(node, node := open_nodes.pop())
            optimum, costs = self.program.minimise(costs), None
            if optimum.bound > 0:
                continue
            if (choice := self._choose(optimum, node)) is None:
                break
            neuron, active = choice
            open_nodes += [{**node, neuron: not active}, {**node, neuron: active}]
        self._move(node, {})
        return closed

    def _move(self, old: dict[int, bool], new: dict[int, bool]) -> None:
        for at in {at for at, _ in old.items() ^ new.items()}:
            neuron = self._unstable[at]
            self.program.bound_column(neuron.column, 0, 0 if new.get(at) is False else neuron.top)
            self.program.cap_row(neuron.row, neuron.level if new.get(at) else np.inf)

    def _choose(self, optimum: Optimum, node: dict[int, bool]) -> tuple[int, bool] | None:
        """The neuron whose chord gains the relaxation most, and its likelier side."""
        point, multipliers, program = optimum.point, optimum.multipliers, self.program
        if point is None or multipliers is None:
            return None
        self._offer(point)
        if not self._unstable:
            return None
        columns, rows, levels, chords, tops = map(np.array, zip(*self._unstable, strict=True))
        above_input, output = program.matrix[rows] @ point - levels, point[columns]
        gaps = np.minimum(above_input, output)
        gaps[list(node)] = 0
        scores = gaps * (abs(multipliers[chords]) + 1e-9) * (gaps > 1e-9 * tops)
        at = int(scores.argmax())
        return (at, bool(above_input[at] < output[at])) if scores[at] > 0 else None

    def _offer(self, point: Array) -> None:
        x = point[self._problem.inputs]
        values = [x]
        for layer in self._problem.layers[1:-1]:
            values.append(_evaluate(layer, values).clip(0))
        last = self._problem.layers[-1]
        excess = _evaluate(last, values) - 1e-6 * (1 + abs(last.bias.numpy()))
        if (excess[self._problem.rows.numpy()].max(1) > 0).all():
            return
        if len(self._points) < 4:
            self._spread_points()
        centre = np.mean(self._points or [x], 0)
        for share in INWARD:
            self._context.offer(torch.from_numpy(x + share * (centre - x)))

    def _spread_points(self) -> None:
        """Vertices in a few directions, whose mean is well inside the premises."""
        program, random = self.program, np.random.default_rng(self._context.settings.seed)
        costs, widths = program.costs, (program.upper - program.lower).clip(UNDERFLOW)
        for direction in random.normal(size=(4, len(widths))) * (widths > UNDERFLOW) / widths:
            self._least(direction)
            self._least(-direction)
        program.minimise(costs)

    def _least(self, costs: Array) -> float:
        optimum = self.program.minimise(costs)
        if optimum.point is not None:
            self._points.append(optimum.point[self._problem.inputs])
        return optimum.bound

    def _tighten_inputs(self) -> None:
        low, high = self._lower[self._problem.inputs], self._upper[self._problem.inputs]
        self._tighten(self._values[0], low, high, np.flatnonzero(low < high), until_stable=False)
        whole = self._problem.integers.numpy()
        low[whole], high[whole] = np.ceil(low[whole]), np.floor(high[whole])
        if (low > high).any():
            raise Empty

    def _tighten_by_interval(self, z: Forms, low: Array, high: Array) -> None:
        """Over the columns' own bounds, which spares most neurons their programs."""
        lower, upper = (
            ends[: z.matrix.shape[1]] for ends in (self.program.lower, self.program.upper)
        )
        positive, negative = z.matrix.clip(0), z.matrix.clip(None, 0)
        size = abs(z.matrix) @ np.maximum(-lower, upper) + abs(z.constant)
        error = z.error + ROUNDOFF * (len(lower) + 4) * size
        np.maximum(low, positive @ lower + negative @ upper + z.constant - error, out=low)
        np.minimum(high, positive @ upper + negative @ lower + z.constant + error, out=high)

    def _tighten(
        self, forms: Forms, low: Array, high: Array, rows: Iterable[int], *, until_stable: bool
    ) -> None:
        matrix = self.program.padded(forms.matrix)
        for row in rows:
            for sign, ends in ((-1, high), (1, low)):
                if (least := self._least(sign * matrix[row])) == np.inf:
                    raise Empty
                least += sign * forms.constant[row] - forms.error[row]
                ends[row] = sign * max(sign * ends[row], least - ROUNDOFF * abs(least))
                if until_stable and high[row] <= 0:
                    break
        if (low > high).any():
            raise Empty

    def _forms(self, layer: Layer, rows: NDArray[np.intp]) -> Forms:
        """Some variables of a layer. They must read only the layers that are in."""
        program, constant = self.program, layer.bias.numpy()[rows]
        matrix, error = np.zeros((len(rows), len(program.lower))), layer.slop.numpy()[rows]
        size, terms = abs(constant), 8
        for source, term in layer.terms.items():
            if source < len(self._values):
                weights, value = term.matrix[rows], self._values[source]
                weights = weights.toarray() if sparse.issparse(weights) else weights
                width, terms = value.matrix.shape[1], terms + weights.shape[1]
                matrix[:, :width] += weights @ value.matrix
                constant = constant + weights @ value.constant
                error = error + abs(weights) @ value.error
                reach = abs(value.matrix) @ program.reach[:width] + abs(value.constant)
                size = size + abs(weights) @ reach
        # Generous, so that it also covers the sums that turn a form into a row.
        return Forms(matrix, constant, error + ROUNDOFF * terms * (size + error) + UNDERFLOW)

    def _require(self, forms: Forms) -> None:
        """That these values are at most 0."""
        self.program.add_rows(forms.matrix, -np.inf, forms.error - forms.constant)

    def _as_columns(self, z: Forms, low: Array, high: Array) -> Forms:
        """A narrow layer over many inputs gets columns, which keeps the later rows short."""
        if (low > high).any():
            raise Empty
        units = self._units(self.program.add_columns(low, high))
        rows = units - self.program.padded(z.matrix)
        self.program.add_rows(rows, z.constant - z.error, z.constant + z.error)
        return Forms(units, np.zeros(len(low)), np.zeros(len(low)))

    def _relu(self, z: Forms, low: Array, high: Array) -> Forms:
        program, unstable = self.program, (low < 0) & (high > 0)
        own, depth, top = z.take(unstable), -low[unstable], high[unstable]
        columns = program.add_columns(0 * top, top)
        units, matrix, slope = self._units(columns), program.padded(own.matrix), top / (top + depth)
        rows = program.add_rows(units - matrix, own.constant - own.error, np.inf)
        rounding = ROUNDOFF * (top + depth) + 2 * own.error
        heights = slope * (own.constant + depth) + rounding
        chords = program.add_rows(units - slope[:, None] * matrix, -np.inf, heights)
        self._unstable += map(Unstable, columns, rows, own.constant + own.error, chords, top)
        values = z.times(np.where((high > 0) & ~unstable, 1.0, 0.0))
        matrix = program.padded(values.matrix)
        matrix[unstable] = units
        return values._replace(matrix=matrix)

    def _units(self, columns: NDArray[np.intp]) -> Array:
        return np.asarray(1.0 * (columns[:, None] == np.arange(len(self.program.lower))))


def _evaluate(layer: Layer, values: list[Array]) -> Array:
    products = (term.matrix @ values[source] for source, term in layer.terms.items())
    return sum(products, layer.bias.numpy())
