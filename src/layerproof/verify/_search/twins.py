"""Subproblems of different cases on one box, which can share the costly bounds on their neurons.

Whatever is shared is a hull over the twins, so it is valid for each, whichever rows are taken for
twins.
"""

import torch
from torch import Tensor

from layerproof.verify._search.bounds import tighten
from layerproof.verify._search.problem import Problem
from layerproof.verify._search.settings import Clock
from layerproof.verify._search.subproblems import Subproblems


def tighten_together(problem: Problem, batch: Subproblems, clock: Clock) -> None:
    """Find the twins by a hash of box and splits, and improve their bounds in place."""
    box = batch.lower[:, problem.inputs], batch.upper[:, problem.inputs]
    # Of the bits, since a sum of floats would lose a narrow input beside a large one.
    bits = torch.cat([*box, batch.side], 1).view(torch.int64)
    mixer = torch.randint(2**62, bits.shape[1:], generator=torch.Generator().manual_seed(0))
    key = ((bits ^ (bits >> 32)) * (2 * mixer + 1).to(bits.device)).sum(1)
    batch.twin = key.unique(return_inverse=True)[1]
    lower, upper = (
        _pooled(batch.lower, batch.twin, "amin"),
        _pooled(batch.upper, batch.twin, "amax"),
    )
    tighten(problem, lower, upper, clock, deep=True)
    batch.lower.clamp_(min=lower[batch.twin])
    batch.upper.clamp_(max=upper[batch.twin])


def keep_together(
    problem: Problem, batch: Subproblems, scores: Tensor
) -> tuple[Subproblems, Tensor]:
    """Give twins one box, one set of scores and neighbouring rows, so that they are split alike."""
    twin, inputs = batch.twin, problem.inputs
    batch.lower[:, inputs] = _pooled(batch.lower[:, inputs], twin, "amin")[twin]
    batch.upper[:, inputs] = _pooled(batch.upper[:, inputs], twin, "amax")[twin]
    worst = _pooled(batch.bound[:, None], twin, "amin")[twin, 0]
    order = worst.argsort(descending=True, stable=True)
    return batch[order], _pooled(scores, twin, "sum")[twin[order]]


def _pooled(values: Tensor, twin: Tensor, how: str) -> Tensor:
    """Row t reduces the rows of `values` (B, n) that have twin number t."""
    total = values.new_zeros(int(twin.max()) + 1, values.shape[1])
    return total.scatter_reduce_(
        0, twin[:, None].expand_as(values), values, how, include_self=False
    )
