"""Affine functions of a network's sources, which keep account of their own rounding."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, issparse

from layerproof.network._matrices import Matrix, compact, diagonal, stacked
from layerproof.network._rounding import FEW_ULP, Factor, joined, magnitude, product, total


@dataclass(frozen=True, eq=False)
class Affine:
    """sum(terms[k] @ source k) + bias. Source 0 is the input, and source k the k-th ReLU layer.

    It stands for a function with real coefficients, which lie within the errors of the stored
    ones. Affines share their arrays, so never write to one.
    """

    terms: Mapping[int, Matrix]
    """For each source that is read, (size, size of the source)."""
    bias: np.ndarray
    term_errors: Mapping[int, Matrix]
    """Entrywise at least |real coefficient - stored|. A source is absent where it is exact."""
    bias_error: np.ndarray

    @staticmethod
    def source(index: int, size: int) -> "Affine":
        """The values of one source."""
        return Affine({index: diagonal(np.ones(size))}, np.zeros(size), {}, np.zeros(size))

    @staticmethod
    def constant(values: ArrayLike) -> "Affine":
        bias = np.array(values, np.float64).ravel()
        return Affine({}, bias, {}, np.zeros(len(bias)))

    @staticmethod
    def stack(affines: Sequence["Affine"]) -> "Affine":
        """All of their rows, in order."""
        if len(affines) == 1:
            return affines[0]
        heights = [affine.size for affine in affines]

        def merged(tables: list[Mapping[int, Matrix]]) -> dict[int, Matrix]:
            sources = sorted({k for table in tables for k in table})
            return {k: stacked([table.get(k) for table in tables], heights) for k in sources}

        return Affine(
            merged([affine.terms for affine in affines]),
            np.concatenate([affine.bias for affine in affines]),
            merged([affine.term_errors for affine in affines]),
            np.concatenate([affine.bias_error for affine in affines]),
        )

    @property
    def size(self) -> int:
        return len(self.bias)

    @property
    def exact(self) -> bool:
        """The stored coefficients are the real ones."""
        return not (self.term_errors or self.bias_error.any())

    def mapped(
        self, matrix: Matrix, offset: ArrayLike | None = None, *, inexact: bool = False
    ) -> "Affine":
        """matrix @ self + offset.

        With `inexact`, their entries are within 8 ulp of the real numbers that are meant, such as
        1/9 or a decimal. Only the entries that a sparse matrix leaves out are then exactly zero.
        """
        matrix = (csr_array if issparse(matrix) else np.asarray)(matrix, dtype=np.float64)
        left = Factor(matrix, "left")
        terms, errors = {}, {}
        for k, right in self._factors.items():
            term, error = product(left, right, self.term_errors.get(k), inexact=inexact)
            terms[k] = compact(term)
            if error is not None:
                errors[k] = compact(error)
        bias, error = np.zeros(matrix.shape[0]), None
        if self._bias_factor is not None:
            known = self.bias_error[:, None] if self.bias_error.any() else None
            column, error = product(left, self._bias_factor, known, inexact=inexact)
            bias, error = column[:, 0], None if error is None else error[:, 0]
        if offset is not None:
            offset = np.asarray(offset, np.float64)
            bias, lost = total(bias, offset)
            doubt = magnitude(offset + 0 * bias, zeros=True) * (2 * FEW_ULP) if inexact else None
            error = joined(error, lost, doubt)
        return Affine(terms, bias, errors, np.zeros(len(bias)) if error is None else error)

    def rows(self, indices: ArrayLike | slice) -> "Affine":
        """These rows, in this order. They may repeat."""
        chosen = np.arange(self.size)[indices if isinstance(indices, slice) else _index(indices)]
        errors = {k: joined(error[chosen]) for k, error in self.term_errors.items()}
        return Affine(
            {k: compact(term[chosen]) for k, term in self.terms.items()},
            self.bias[chosen],
            {k: compact(error) for k, error in errors.items() if error is not None},
            self.bias_error[chosen],
        )

    def __add__(self, other: "Affine") -> "Affine":
        if self.size != other.size:
            raise ValueError(f"cannot add affine functions of {self.size} and {other.size} rows")
        terms, errors = {**self.terms, **other.terms}, {**self.term_errors, **other.term_errors}
        for k in self.terms.keys() & other.terms.keys():
            term, lost = total(self.terms[k], other.terms[k])
            terms[k] = compact(term)
            error = joined(self.term_errors.get(k), other.term_errors.get(k), lost)
            if error is not None:
                errors[k] = compact(error)
        bias, lost = total(self.bias, other.bias)
        error = joined(self.bias_error, other.bias_error, lost)
        return Affine(terms, bias, errors, np.zeros(self.size) if error is None else error)

    def __neg__(self) -> "Affine":
        terms = {k: -term for k, term in self.terms.items()}
        return Affine(terms, -self.bias, self.term_errors, self.bias_error)

    def __sub__(self, other: "Affine") -> "Affine":
        return self + -other

    def __call__(self, sources: Sequence[np.ndarray]) -> np.ndarray:
        """(N, size) in float64, from each source's (N, its size)."""
        result = np.empty((len(sources[0]), self.size))
        result[:] = self.bias
        for k, term in self.terms.items():
            result += sources[k] @ term.T
        return result

    @cached_property
    def _factors(self) -> dict[int, Factor]:
        """Kept, since every query maps the same outputs anew."""
        return {k: Factor(term, "right") for k, term in self.terms.items()}

    @cached_property
    def _bias_factor(self) -> Factor | None:
        zero = not (self.bias.any() or self.bias_error.any())
        return None if zero else Factor(self.bias[:, None], "right")


def _index(indices: ArrayLike) -> np.ndarray:
    flat = np.ravel(indices)
    return flat if flat.size else flat.astype(np.intp)  # numpy takes [] for floats.
