"""A matrix on torch's side, dense or sparse, in whichever precision it is asked for."""

import warnings
from typing import Any, Literal, TypeAlias

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

Form: TypeAlias = Literal["forward", "backward", "spread"]

SMALL = 50_000
SPARSE_COST = 6
"""How many dense multiplications take as long as one sparse one."""


class Map:
    """All methods act on the last axis."""

    def __init__(self, matrix: Any) -> None:
        self.shape: tuple[int, int] = matrix.shape
        size = self.shape[0] * self.shape[1]
        self.entries = int(matrix.nnz if sparse.issparse(matrix) else np.count_nonzero(matrix))
        self.sparse = size > SMALL and self.entries * SPARSE_COST < size
        self.cost = self.entries * SPARSE_COST if self.sparse else size
        if self.sparse:
            self.matrix = sparse.csr_array(matrix)
        else:
            self.matrix = matrix.toarray() if sparse.issparse(matrix) else matrix
        self._tensors: dict[tuple[Form, torch.dtype, torch.device], Tensor] = {}

    def forward(self, x: Tensor) -> Tensor:
        """M x"""
        return self._multiply("forward", x)

    def spread(self, x: Tensor) -> Tensor:
        """|M| x"""
        return self._multiply("spread", x)

    def backward(self, coefficients: Tensor, *, by_columns: bool = False) -> Tensor:
        """c M. With `by_columns`, c is a matrix and the result is laid out as sparse maps read."""
        return self._multiply("backward", coefficients, by_columns)

    def rows(self, indices: Tensor, like: Tensor) -> Tensor:
        """M[indices], dense."""
        if not self.sparse:
            return torch.embedding(self._tensor("backward", like), indices)
        rows = self.matrix[indices.flatten().numpy(force=True)].toarray()
        return torch.from_numpy(rows).to(like).view(*indices.shape, -1)

    def _multiply(self, form: Form, x: Tensor, by_columns: bool = False) -> Tensor:
        matrix = self._tensor(form, x)
        if not self.sparse:
            return (matrix.T @ x.T).T if by_columns else x @ matrix
        columns = x.reshape(-1, x.shape[-1]).T.contiguous()
        if x.is_cpu and x.dtype == torch.float32 and columns.shape[1] > 1:
            # The same product, by a kernel that is about three times as fast.
            product = functional.embedding_bag(
                matrix.col_indices(),
                columns,
                matrix.crow_indices(),
                mode="sum",
                per_sample_weights=matrix.values(),
                include_last_offset=True,
            ).T
        else:
            product = (matrix @ columns).T
        return product if by_columns else product.contiguous().view(*x.shape[:-1], matrix.shape[0])

    def _tensor(self, form: Form, like: Tensor) -> Tensor:
        key = form, like.dtype, like.device
        if key not in self._tensors:
            matrix = abs(self.matrix) if form == "spread" else self.matrix
            # A dense matrix multiplies from the right, and a sparse one from the left.
            matrix = matrix.T if (form == "backward") == self.sparse else matrix
            self._tensors[key] = _converted(matrix).to(like.device, like.dtype)
        return self._tensors[key]


def _converted(matrix: Any) -> Tensor:
    if not sparse.issparse(matrix):
        return torch.from_numpy(np.array(matrix, order="C"))
    rows = matrix.tocsr(copy=True)
    rows.sum_duplicates()
    parts = rows.indptr.astype(np.int32), rows.indices.astype(np.int32), rows.data
    starts, columns, values = map(torch.from_numpy, parts)
    with warnings.catch_warnings(action="ignore"):  # That sparse tensors are in beta.
        return torch.sparse_csr_tensor(starts, columns, values, rows.shape)
