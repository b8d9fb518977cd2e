"""The same network in as few layers as its neurons allow, and without those that nothing reads."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from layerproof.graphs._graphs import Array
from layerproof.network import Affine, Matrix, Network, Relu

DENSE = 2**16
"""Cells."""


def condensed(network: Network) -> Network:
    """Coefficients and their errors only move, so nothing is rounded. Layers lose their names."""
    affines = [*(layer.pre for layer in network.layers), network.output]
    starts = np.cumsum([0, network.input_size, *(affine.size for affine in affines)])
    weights, errors = (_whole(affines, starts, errors) for errors in (False, True))
    reads = ((abs(weights) + errors) > 0).astype(np.float64)
    spans = list(map(slice, starts[1:-1], starts[2:]))
    depth, live = np.zeros(starts[-1]), np.zeros(starts[-1], bool)
    for span in spans:
        depth[span] = 1 + reads[span].multiply(depth).max(1).toarray().ravel()
    live[spans[-1]] = True
    for span in reversed(spans):
        live |= live[span].astype(np.float64) @ reads[span] > 0
    live[: network.input_size], live[spans[-1]] = True, False
    sources = [np.flatnonzero(live & (depth == level)) for level in np.unique(depth[live])]
    bias, bias_error = (
        np.concatenate(
            [np.zeros(network.input_size), *(getattr(affine, name) for affine in affines)]
        )
        for name in ("bias", "bias_error")
    )

    def part(rows: Array, count: int) -> Affine:
        used = [k for k in range(count) if reads[rows][:, sources[k]].nnz] or [0]
        terms, doubts = (
            {k: whole[rows][:, sources[k]] for k in used} for whole in (weights, errors)
        )
        return Affine(
            {k: _stored(term) for k, term in terms.items()},
            bias[rows],
            {k: _stored(doubt) for k, doubt in doubts.items() if doubt.nnz},
            bias_error[rows],
        )

    layers = [Relu(part(rows, k), None, (len(rows),)) for k, rows in enumerate(sources) if k]
    return replace(
        network, layers=tuple(layers), output=part(np.r_[spans[-1]], len(sources)), tensors={}
    )


def _whole(affines: list[Affine], starts: Array, errors: bool) -> sparse.csr_array:
    """A row and a column for every input, neuron and output."""
    found = [np.zeros((3, 0))]
    for at, affine in enumerate(affines, 1):
        for source, term in (affine.term_errors if errors else affine.terms).items():
            rows, columns, values = sparse.find(term)
            found.append(np.array([rows + starts[at], columns + starts[source], values]))
    rows, columns, values = np.hstack(found)
    return sparse.csr_array((values, (rows.astype(int), columns.astype(int))), (starts[-1],) * 2)


def _stored(matrix: sparse.csr_array) -> Matrix:
    return matrix.toarray() if matrix.shape[0] * matrix.shape[1] <= DENSE else matrix
