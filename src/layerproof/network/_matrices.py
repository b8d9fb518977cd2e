"""How matrices are stored, dense or sparse, and how large they may grow."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from scipy.sparse import csr_array, vstack

from layerproof.errors import ModelError

Matrix: TypeAlias = np.ndarray | csr_array

SMALL = 2**14
"""Cells. Up to here a dense operation costs less than the overhead of a sparse one."""
MAX_ENTRIES = 200_000_000


def check_size(count: int) -> None:
    if count > MAX_ENTRIES:
        raise ModelError(
            f"too large to verify: its matrices would hold {count:,} non-zeros or more, and the "
            f"limit is {MAX_ENTRIES:,}; use smaller inputs, or only the last layers"
        )


def entries(matrix: Matrix) -> np.ndarray:
    """The stored numbers, as a view."""
    return matrix if isinstance(matrix, np.ndarray) else np.asarray(matrix.data)


def with_entries(matrix: Matrix, values: np.ndarray) -> Matrix:
    """Other numbers in the same places."""
    if isinstance(matrix, np.ndarray):
        return values
    # scipy sorts indices in place when it likes, so two matrices cannot share them.
    return csr_array((values, matrix.indices.copy(), matrix.indptr.copy()), matrix.shape)


def places(matrix: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """The row and the column of each stored number. They broadcast against `entries`."""
    rows = np.arange(matrix.shape[0])
    if isinstance(matrix, np.ndarray):
        return rows[:, None], np.arange(matrix.shape[1])
    return np.repeat(rows, np.diff(matrix.indptr)), matrix.indices


def compact(matrix: Matrix) -> Matrix:
    """Dense where small or dense, else CSR."""
    cells = matrix.shape[0] * matrix.shape[1]
    if not isinstance(matrix, np.ndarray):
        return matrix.toarray() if cells <= max(SMALL, 3 * matrix.nnz) else matrix.tocsr()
    if cells > 64 * SMALL and cells > 16 * np.count_nonzero(matrix):
        return csr_array(matrix)
    return np.ascontiguousarray(matrix)


def diagonal(values: np.ndarray) -> Matrix:
    size = len(values)
    if size * size <= SMALL:
        return np.diag(values)
    steps = np.arange(size + 1, dtype=np.int32)
    return csr_array((values, steps[:-1].copy(), steps), (size, size))


def stacked(blocks: Sequence[Matrix | None], heights: Sequence[int]) -> Matrix:
    """Blocks on top of each other. None stands for zeros."""
    width = next(block.shape[1] for block in blocks if block is not None)
    pairs = list(zip(blocks, heights, strict=True))
    if sum(heights) * width <= SMALL or all(isinstance(block, np.ndarray) for block in blocks):
        return np.vstack([np.zeros((h, width)) if b is None else compact(b) for b, h in pairs])
    return compact(vstack([csr_array((h, width) if b is None else b) for b, h in pairs], "csr"))


def check_product(left: Matrix, right: Matrix) -> None:
    """Refuse a product that may not fit, before making it."""
    count = left.shape[0] * right.shape[1]
    if count > MAX_ENTRIES and not (isinstance(left, np.ndarray) or isinstance(right, np.ndarray)):
        uses = np.bincount(left.indices, minlength=left.shape[1])
        count = min(count, int(uses @ np.diff(right.indptr)))
    check_size(count)
