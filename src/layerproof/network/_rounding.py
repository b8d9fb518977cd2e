"""Sums and products in float64, each with a bound on its distance from the real result.

An error is a matrix of entrywise bounds, or None where the result is provably exact.
"""

from functools import cached_property
from typing import Literal

import numpy as np

from layerproof.network._matrices import Matrix, check_product, entries, places, with_entries

EPSILON = 2.0**-52
"""Twice the unit roundoff u."""
FEW_ULP = 8 * EPSILON
FLOOR = 2.0**-480
"""Magnitudes are raised to this. Then no product of two of them and u underflows, so bounds can
be computed as if there were no underflow, and each exceeds the 2^-1075 that an underflow loses."""
_COARSEST = 2.0**400
_FRACTION = np.int64(2**52 - 1)


def magnitude(matrix: Matrix, *, zeros: bool = False) -> Matrix:
    """|matrix|, with each non-zero raised to `FLOOR`, and with `zeros` each stored zero too."""
    values = np.abs(entries(matrix))
    return with_entries(matrix, np.maximum(values, FLOOR, out=values, where=zeros or values > 0))


class Factor:
    """One side of a product, and what is known of its lines: rows on the left, else columns."""

    def __init__(self, matrix: Matrix, side: Literal["left", "right"]) -> None:
        self.matrix, self._along = matrix, int(side == "left")

    @cached_property
    def magnitude(self) -> Matrix:
        return magnitude(self.matrix)

    @cached_property
    def grain(self) -> np.ndarray:
        """For each line, a power of two that divides all of its entries."""
        values = np.abs(entries(self.matrix))
        bits = values.view(np.int64)
        # Clearing the lowest set bit takes off its value. A power of two has none in its fraction.
        lowest = np.where(bits & _FRACTION, values - (bits & (bits - 1)).view(np.float64), values)
        lowest[values == 0] = _COARSEST
        if isinstance(self.matrix, np.ndarray):
            return np.asarray(lowest.min(self._along, initial=_COARSEST))
        grain = np.full(self.matrix.shape[1 - self._along], _COARSEST)
        np.minimum.at(grain, places(self.matrix)[1 - self._along], lowest)
        return grain

    @cached_property
    def lone(self) -> np.ndarray:
        """The lines that hold nothing but one power of two, or nothing."""
        return np.asarray(self.magnitude.sum(self._along) <= self.grain)

    @cached_property
    def selects(self) -> bool:
        """It only picks, negates and scales up by powers of two, none of which rounds."""
        return bool((self.lone & (self.grain >= 1)).all())

    @cached_property
    def identity(self) -> bool:
        """It is a sparse identity, as the values of a large source are."""
        matrix = self.matrix
        if isinstance(matrix, np.ndarray) or not matrix.nnz == matrix.shape[0] == matrix.shape[1]:
            return False
        return bool((matrix.diagonal() == 1).all())

    @cached_property
    def length(self) -> int:
        """No line has more non-zeros."""
        if self._along and not isinstance(self.matrix, np.ndarray):
            return int(np.diff(self.matrix.indptr).max(initial=0))
        return int(self.matrix.shape[self._along])


def product(
    left: Factor, right: Factor, error: Matrix | None, *, inexact: bool
) -> tuple[Matrix, Matrix | None]:
    """left @ right, where `right` is off by `error`, and an inexact `left` by `FEW_ULP`.

    In any order, with or without fused operations, a sum of n products is off by at most
    n u / (1 - n u) |A| |B|. Taking (n + 2) 2u also covers the rounding in that bound itself.
    With |dA| <= r |A| and |dB| <= E, (A + dA)(B + dB) is within r |A| |B| + (1 + r) |A| E of A B.
    """
    check_product(left.matrix, right.matrix)
    if error is None and not inexact and isinstance(left.matrix, np.ndarray) and right.identity:
        return left.matrix.copy(), None
    relative = (left.length + 2) * EPSILON + 2 * FEW_ULP * inexact
    sizes = magnitude(left.matrix, zeros=True) if inexact else None
    rounding = None
    if sizes is not None:
        rounding = (sizes @ right.magnitude) * relative
    elif not (right.selects or left.selects):
        rounding = _rounding(left, right, relative)
    carried = None
    if error is not None:
        carried = ((left.magnitude if sizes is None else sizes) @ magnitude(error)) * (1 + relative)
    return left.matrix @ right.matrix, joined(rounding, carried)


def _rounding(left: Factor, right: Factor, relative: float) -> Matrix | None:
    """The error of a product of exact factors, with zeros where no step can round.

    Each partial sum for entry (i, j) is a multiple of the product g of the two lines' grains, and
    float64 holds every multiple up to 2^53 g, unless g itself underflows. A lone power of two
    leaves nothing to sum, and only moves an exponent.
    """
    bound = left.magnitude @ right.magnitude
    sizes, (rows, columns) = entries(bound), places(bound)
    grain = left.grain[rows] * right.grain[columns]
    exact = (sizes <= grain * 2.0**52) | ((left.lone[rows] | right.lone[columns]) & (grain > 0))
    return None if exact.all() else with_entries(bound, np.where(exact, 0.0, sizes * relative))


def total(a: Matrix, b: Matrix) -> tuple[Matrix, Matrix | None]:
    """a + b. Knuth's TwoSum finds what was rounded off, exactly, subnormal numbers included."""
    result = a + b
    taken = result - a
    lost = (a - (result - taken)) + (b - taken)
    return result, abs(lost) if entries(lost).any() else None


def joined(*errors: Matrix | None) -> Matrix | None:
    """The sum of up to four errors, rounded up."""
    found = [error for error in errors if error is not None and entries(error).any()]
    if len(found) < 2:
        return found[0] if found else None
    return sum(found[1:], found[0]) * (1 + 4 * EPSILON)
