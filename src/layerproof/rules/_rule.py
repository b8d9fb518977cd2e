"""A rule: conditions on one layer's values, a conclusion, and what is known about it."""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.floating]
Status: TypeAlias = Literal["proved", "likely", "unknown", "refuted", "empty"]
Conclusion: TypeAlias = int | str
"""A class, an expression over the outputs, or "right" or "wrong" for the prediction."""


@dataclass(frozen=True, slots=True)
class Condition:
    """sum(weight * neuron) compared with a bound. In a rule over the inputs, those are the neurons.

    Each number is printed with all of its digits.
    """

    neurons: tuple[int, ...]
    weights: tuple[float, ...]
    relation: Literal["<=", ">=", ">"]
    bound: float

    def __post_init__(self) -> None:
        if not 0 < len(set(self.neurons)) == len(self.neurons) == len(self.weights):
            raise ValueError("a condition needs distinct neurons, and one weight for each")
        if min(self.neurons) < 0 or not all(map(math.isfinite, (*self.weights, self.bound))):
            raise ValueError("a condition needs neurons from 0 and finite numbers")
        if not all(self.weights):
            raise ValueError("a condition cannot have a weight of 0")

    @staticmethod
    def on(neuron: int, relation: Literal["<=", ">=", ">"], bound: float) -> "Condition":
        return Condition((int(neuron),), (1.0,), relation, float(bound) + 0.0)

    @staticmethod
    def at_most(row: Array, ceiling: float) -> "Condition":
        """row @ values <= ceiling, led by its largest weight, which is made positive."""
        neurons = sorted(np.flatnonzero(row).tolist(), key=lambda at: -abs(row[at]))
        sign = math.copysign(1, row[neurons[0]])
        weights = tuple((sign * row[neurons]).tolist())
        relation: Literal["<=", ">="] = "<=" if sign > 0 else ">="
        return Condition(tuple(neurons), weights, relation, sign * float(ceiling) + 0.0)

    def left(self, name: Callable[[int], str]) -> str:
        text = ""
        for neuron, weight in zip(self.neurons, self.weights, strict=True):
            factor = "" if abs(weight) == 1 else f"{shortest(abs(weight))}*"
            text += f" {'+' if weight > 0 else '-'} {factor}{name(neuron)}"
        return text.removeprefix(" + ").strip()


Conditions: TypeAlias = tuple[Condition, ...]


@dataclass(frozen=True)
class Rule:
    """Within the region, inputs that meet all of the conditions have the conclusion."""

    conditions: Conditions
    conclusion: Conclusion
    status: Status = "unknown"
    support: int = 0
    """How many held-out rows meet the conditions."""
    precision: float | None = None
    """The share of those that have the conclusion."""
    recall: float | None = None
    """The share of the held-out rows with the conclusion that meet the conditions."""
    precision_bound: float | None = None
    """With 95% confidence, every rule's precision on such data is at least its bound."""
    witness: tuple[float, ...] | None = None
    """Of a refuted rule: an input, in the user's units, on which the model breaks it."""


class Inequalities(NamedTuple):
    """matrix @ values[neurons] <= ceiling"""

    neurons: NDArray[np.intp]
    matrix: NDArray[np.float64]
    ceiling: NDArray[np.float64]

    @staticmethod
    def of(conditions: Sequence[Condition], neurons: Sequence[int] | None = None) -> "Inequalities":
        if neurons is None:
            neurons = sorted({at for condition in conditions for at in condition.neurons})
        column = {neuron: at for at, neuron in enumerate(neurons)}
        matrix, ceiling = np.zeros((len(conditions), len(neurons))), np.zeros(len(conditions))
        for row, condition in enumerate(conditions):
            sign = 1 if condition.relation == "<=" else -1
            for neuron, weight in zip(condition.neurons, condition.weights, strict=True):
                matrix[row, column[neuron]] = sign * weight
            bound = sign * condition.bound
            if condition.relation == ">":  # Not a denormal number, which a CPU may take for 0.
                bound = min(math.nextafter(bound, -math.inf), bound - sys.float_info.min)
            ceiling[row] = bound
        return Inequalities(np.array(neurons, np.intp), matrix, ceiling)

    def hold(self, values: Array) -> NDArray[np.bool_]:
        """For values (N, all neurons). A few conditions at a time, since most rows fail early."""
        rows, start = np.arange(len(values)), 0
        while start < len(self.ceiling) and len(rows):
            part = slice(start, start := 2 * start + 4)
            used = np.flatnonzero(self.matrix[part].any(0))
            own = values[:, self.neurons[used]] if len(rows) == len(values) else None
            own = values[rows[:, None], self.neurons[used]] if own is None else own
            rows = rows[(self.matrix[part, used] @ own.T <= self.ceiling[part, None]).all(0)]
        found = np.zeros(len(values), bool)
        found[rows] = True
        return found


def shortest(number: float) -> str:
    """The shortest decimal that reads back as this float."""
    return repr(float(number) + 0.0).removesuffix(".0")


def to_step(number: float, step: float, way: Callable[[float], int] = round) -> float:
    """Rounded to a multiple of the largest power of ten that is at most `step`."""
    if not (0 < step < math.inf and abs(number) < 1e14 * step):
        return float(number)
    power = math.floor(math.log10(step))
    return float(f"{way(round(number / 10.0**power, 6))}e{power}")
