"""Pass bounds down as well as up a sparse network, as a constraint solver would.

A sum with an upper bound limits each of its terms by what the others leave. That says little where
a neuron has many inputs, but in a network that encodes logic it does the work of unit propagation.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from layerproof.verify._search.problem import Problem
from layerproof.verify._search.settings import Clock
from layerproof.verify._search.subproblems import Subproblems

FAN_IN, MAX_EDGES, MAX_SWEEPS = 8, 50_000, 40


def is_sparse(problem: Problem) -> bool:
    """Few weights for each neuron, and far fewer than there might be.

    Constraints are sparse on any network, so they must not be what makes it so.
    """
    maps = [[*layer.terms.values()] for layer in problem.layers]
    edges = [sum(matrix.entries for matrix in own) for own in maps]
    possible = [sum(matrix.shape[0] * matrix.shape[1] for matrix in own) for own in maps]
    few = 0 < sum(edges) <= min(MAX_EDGES, FAN_IN * problem.size, sum(possible) // 2)
    return few and sum(edges[:-1]) <= sum(possible[:-1]) // 2


class _Sums(NamedTuple):
    """(edges, B) or (variables and constraints, B)."""

    low: Tensor
    high: Tensor
    least: Tensor
    most: Tensor


class Propagator:
    """Works on transposed bounds, (variables and then constraints, B), one weight to an edge."""

    def __init__(self, problem: Problem) -> None:
        self._problem, like = problem, problem.layers[0].bias
        starts = [span.start for span in problem.spans] + [problem.size]
        parts = [
            (entries.row + starts[at], entries.col + starts[source], entries.data)
            for at, layer in enumerate(problem.layers)
            for source, matrix in layer.terms.items()
            for entries in [sparse.coo_array(matrix.matrix)]
        ]
        targets, sources, weights = (
            torch.from_numpy(np.concatenate(p)) for p in zip(*parts, strict=True)
        )
        real = weights != 0
        self._targets, self._sources = (
            part[real].to(like.device).long() for part in (targets, sources)
        )
        self._weights = weights[real, None].to(like)
        self._bias = torch.cat([layer.bias for layer in problem.layers])[:, None]
        self._slop = torch.cat([layer.slop for layer in problem.layers])[:, None]
        # An input is no sum, and is read without a ReLU.
        self._slop[problem.inputs] = torch.inf
        self._floor = torch.zeros_like(self._bias)
        self._floor[problem.inputs] = -torch.inf

    def tighten(self, batch: Subproblems, clock: Clock) -> Tensor:
        """Improve bounds in place until they settle. Returns which subproblems are not empty."""
        lower, upper = self._bounds(batch)
        count, rows = batch.lower.shape[1], torch.arange(len(batch), device=lower.device)
        alive = torch.zeros_like(rows, dtype=torch.bool)
        for sweep in range(MAX_SWEEPS):
            clock.left()
            before = (upper - lower)[:count]
            self._sweep(lower, upper)
            full = ~(lower > upper).any(0)
            moving = full & ((upper - lower)[:count] < 0.8 * before - 1e-6).any(0)
            done = ~moving | (sweep == MAX_SWEEPS - 1)
            batch.lower[rows[done]], batch.upper[rows[done]] = (
                lower[:count, done].T,
                upper[:count, done].T,
            )
            alive[rows[done]] = full[done]
            lower, upper, rows = lower[:, ~done], upper[:, ~done], rows[~done]
            if not len(rows):
                break
        return alive

    def pressure(self, batch: Subproblems) -> Tensor:
        """(B, inputs): how near each input is to using up the room in the sums that are bounded."""
        lower, upper = self._bounds(batch)
        sums = self._sums(lower, upper)
        swing = (sums.high - sums.low) * self._weights.abs()
        sides = lower.new_zeros(2, *lower.shape)
        for rising, room, excess in (
            (True, upper - sums.least, sums.most - upper),
            (False, sums.most - lower, lower - sums.least),
        ):
            binding = (excess > 1e-3 * room + 1e-5)[self._targets]
            share = (swing / (room[self._targets] + 1e-5)).clamp_(0, 1).pow_(2).mul_(binding)
            up = (self._weights > 0) == rising
            sides[0].index_add_(0, self._sources, share * up)
            sides[1].index_add_(0, self._sources, share * ~up)
        one, other = sides[:, self._problem.inputs].nan_to_num(0)
        # The product favours an input that constrains much whichever way it goes.
        return torch.addcmul(0.1 * (one + other), one, other).T

    def _bounds(self, batch: Subproblems) -> tuple[Tensor, Tensor]:
        free = batch.lower.new_full((len(batch), len(self._problem.layers[-1].bias)), torch.inf)
        capped = free.scatter(1, self._problem.rows[batch.case], 0)
        return torch.cat([batch.lower.T, -free.T]), torch.cat([batch.upper.T, capped.T])

    def _sums(self, lower: Tensor, upper: Tensor) -> _Sums:
        low, high = (side.clamp(min=self._floor)[self._sources] for side in (lower, upper))
        ends = low * self._weights, high * self._weights
        least, most = (
            (self._bias + sign * self._slop)
            .repeat(1, lower.shape[1])
            .index_add_(0, self._targets, end)
            for sign, end in ((-1, torch.minimum(*ends)), (1, torch.maximum(*ends)))
        )
        return _Sums(low, high, least, most)

    def _sweep(self, lower: Tensor, upper: Tensor) -> None:
        sums, positive = self._sums(lower, upper), self._weights > 0
        lower.clamp_(min=sums.least)
        upper.clamp_(max=sums.most)
        # A sum's slop is at least gamma * |w| * |h|, so it covers each quotient's rounding too.
        above, below = (upper - sums.least)[self._targets], (sums.most - lower)[self._targets]
        top = torch.addcdiv(sums.low, torch.where(positive, above, below), self._weights.abs())
        bottom = torch.addcdiv(sums.high, torch.where(positive, below, above), -self._weights.abs())
        # That a ReLU's output is at least 0 says nothing about its input.
        bottom.masked_fill_(bottom <= self._floor[self._sources], -torch.inf)
        index = self._sources[:, None].expand_as(top)
        upper.scatter_reduce_(0, index, top, "amin")
        lower.scatter_reduce_(0, index, bottom, "amax")
