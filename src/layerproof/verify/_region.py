"""`Region`: bounds on each input, exactly and in floats. Some may be missing."""

import math
from collections.abc import Container, Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from layerproof.errors import QueryError
from layerproof.verify._formula import Atom
from layerproof.verify._logic import Bounds
from layerproof.verify._numbers import enclose


class Limit(NamedTuple):
    """The tighter of two limits on one side is the lesser in its first two fields."""

    value: Fraction
    reached: bool
    atom: Atom | None = None


@dataclass(frozen=True, eq=False)
class Region:
    """Arrays are (2, inputs): row 0 holds upper bounds on -x, and row 1 upper bounds on x."""

    outer: NDArray[np.float64]
    """Encloses the region."""
    inner: NDArray[np.float64]
    """The outermost floats that satisfy the bounds."""
    limits: dict[tuple[int, int], Limit]
    """By side and position, where an atom gave the bound."""

    @staticmethod
    def of(bounds: Iterable[Atom | Bounds], size: int, whole: Container[int]) -> "Region":
        """The bounds together. Those on the inputs in `whole` are tightened to whole numbers."""
        limits: dict[tuple[int, int], Limit] = {}
        arrays = []
        for bound in bounds:
            if isinstance(bound, Bounds):
                arrays.append(bound)
                continue
            ((variable, weight),) = bound.coefficients.items()
            top, bottom = weight.as_integer_ratio()
            value = bound.bound if abs(top) == bottom else bound.bound / abs(weight)
            limit = Limit(value, not bound.strict, bound)
            if variable.position in whole:
                value = Fraction(math.ceil(value) - 1 if bound.strict else math.floor(value))
                limit = Limit(value, True, Atom({variable: weight / abs(weight)}, value))
            _tighten(limits, (int(top > 0), variable.position), limit)
        outer, inner = np.full((2, 2, size), np.inf)
        try:
            for key, (value, reached, _) in limits.items():
                below, outer[key] = enclosure = enclose(value)
                touches = not reached and below == enclosure[1]
                inner[key] = math.nextafter(below, -math.inf) if touches else below
            for array in arrays:
                np.minimum.at(outer[array.side], array.positions, array.outer)
                np.minimum.at(inner[array.side], array.positions, array.inner)
        except IndexError:
            raise QueryError(f"the query has more inputs than the network's {size}") from None
        if arrays and whole:
            for position in filter(whole.__contains__, range(size)):
                outer[:, position] = np.floor(outer[:, position])
                inner[:, position] = np.floor(inner[:, position])
        return Region(outer, inner, limits)

    def __and__(self, other: "Region") -> "Region":
        smaller, larger = sorted((self.limits, other.limits), key=len)
        limits = larger.copy()
        for key, limit in smaller.items():
            _tighten(limits, key, limit)
        outer, inner = np.minimum(self.outer, other.outer), np.minimum(self.inner, other.inner)
        return Region(outer, inner, limits)

    def limit(self, side: int, position: int) -> Limit:
        """The exact bound, which must be finite."""
        rounded = Limit(Fraction(self.outer[side, position]), True)
        stated = self.limits.get((side, position), rounded)
        return rounded if rounded[:2] < stated[:2] else stated

    def is_empty(self) -> bool:
        narrow = -self.inner[0] > self.inner[1]
        if not narrow.any():
            return False
        if (-self.outer[0] > self.outer[1]).any():
            return True
        for position in np.flatnonzero(narrow & np.isfinite(self.outer).all(0)).tolist():
            lower, upper = self.limit(0, position), self.limit(1, position)
            width = lower.value + upper.value
            if width < 0 or (width == 0 and not (lower.reached and upper.reached)):
                return True
        return False


def _tighten(limits: dict[tuple[int, int], Limit], key: tuple[int, int], limit: Limit) -> None:
    if key not in limits or limit[:2] < limits[key][:2]:
        limits[key] = limit
