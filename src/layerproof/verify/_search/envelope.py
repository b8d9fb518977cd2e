"""A joint bound on neurons that read the same few inputs, as a small convolution's channels do.

With one ReLU layer an objective is linear in the inputs x, plus a * relu(z) for each neuron. Where
a > 0, a line through 0 bounds that from below, as usual. The terms with a < 0 of one group add up
to a concave function f of its few inputs, and so for any tilt t,

    f(x) >= t x + the least of f(v) - t v over the corners v of those inputs' box.

The best tilts give each group's convex envelope, which lies well above the sum of its chords.
"""

from typing import Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from layerproof.verify._search.bounds import chord
from layerproof.verify._search.dual import Adam
from layerproof.verify._search.problem import Problem, accumulate, minimum
from layerproof.verify._search.settings import Clock

MAX_READS = 9
MAX_ENTRIES = 1 << 23
"""Neurons times corners."""
STEPS = 80
SLOPE_RATE, TILT_RATE, FINAL_RATE = 0.2, 0.05, 0.05


class Envelope:
    """Over one box (1, inputs). `reads` and `weights` are (neurons, K), padded with weight 0."""

    def __init__(
        self, problem: Problem, lower: Tensor, upper: Tensor, reads: Tensor, weights: Tensor
    ) -> None:
        self._problem, self._box, self._weights = problem, (lower, upper), weights
        self._reads, self._group = reads.unique(dim=0, return_inverse=True)
        places = torch.arange(reads.shape[1], device=reads.device)
        high = (torch.arange(2 ** len(places), device=reads.device)[:, None] >> places) % 2 > 0
        self._corners = torch.where(
            high, upper[0, self._reads, None].mT, lower[0, self._reads, None].mT
        )
        """(groups, corners, K)"""
        self._z = problem.layers[1].bias[:, None].repeat(1, len(high))
        """(neurons, corners)"""
        for place in places.tolist():
            self._z.addcmul_(self._corners[self._group, :, place], weights[:, place, None])

    @classmethod
    def of(cls, problem: Problem, lower: Tensor, upper: Tensor) -> Self | None:
        """For bounds (1, variables), if the problem has the shape that this needs."""
        if problem.last != 2 or 0 not in problem.layers[1].terms:
            return None
        first = problem.layers[1].terms[0]
        if not 0 < first.entries <= MAX_READS * first.shape[0]:
            return None
        matrix = sparse.csr_array(first.matrix).sorted_indices()
        counts = np.diff(matrix.indptr)
        if (most := int(counts.max())) > MAX_READS or len(counts) << most > MAX_ENTRIES:
            return None
        filled = np.arange(most) < counts[:, None]
        reads, weights = np.zeros(filled.shape, np.int64), np.zeros(filled.shape)
        reads[filled], weights[filled] = matrix.indices, matrix.data
        if 2 * len(np.unique(reads, axis=0)) > len(reads):
            return None
        table = (torch.from_numpy(part).to(lower.device) for part in (reads, weights))
        return cls(problem, lower[:, problem.inputs], upper[:, problem.inputs], *table)

    def bound(self, weights: Tensor, clock: Clock) -> float:
        """A certified lower bound on `weights` (1, size) times the constraints. Stops above 0."""
        (_, first, last), (lower, upper) = self._problem.layers, self._box
        totals = {0: torch.zeros_like(lower), 1: torch.zeros_like(first.bias[None])}
        accumulate(totals, last, weights)
        convex, concave = totals[1].relu(), totals[1].clamp(max=0).T
        # Twice the usual allowance, since the sums here are up to twice as long.
        constant = weights @ last.bias - 2 * (
            weights.abs() @ last.slop + totals[1].abs() @ first.slop
        )
        gamma = 2.0**-50 * (self._problem.size + self._reads.numel() + 16)
        allowance = gamma * self._corners.abs().amax(1)
        heights = self._by_group(concave * self._z.relu())
        slopes = chord(self._z.amin(1), self._z.amax(1))[0][None]
        tilts = self._by_group(concave * slopes.T * self._weights)
        scale = self._by_group((totals[1].T * self._weights).abs()).mean(1, keepdim=True)
        climb_slopes, climb_tilts, best = Adam(slopes), Adam(tilts), -torch.inf
        for step in range(STEPS):
            clock.left()
            before = convex * slopes.nan_to_num(0).clamp_(0, 1)
            linear = torch.zeros_like(lower).index_add_(1, self._reads.flatten(), tilts.view(1, -1))
            linear += totals[0] + first.terms[0].backward(before)
            floors, lowest = (heights - (self._corners @ tilts[..., None])[..., 0]).min(1)
            offset = constant + before @ first.bias + floors.sum() - (tilts.abs() * allowance).sum()
            best = max(best, float(minimum(linear[None], offset[None], lower, upper)))
            if best > 0:
                break
            x, rate = torch.where(linear > 0, lower, upper), FINAL_RATE ** (step / STEPS)
            corners = self._corners.take_along_dim(lowest[:, None, None], 1)[:, 0]
            climb_tilts.step(x[0, self._reads] - corners, rate * TILT_RATE, scale)
            climb_slopes.step(convex * first([x]), rate * SLOPE_RATE)
            slopes.clamp_(0, 1)
        return best

    def _by_group(self, values: Tensor) -> Tensor:
        total = values.new_zeros(len(self._reads), values.shape[1])
        return total.index_add_(0, self._group, values)
