"""Seek counterexamples directly. Nothing found here counts until it has been replayed."""

import torch
from torch import Tensor

from layerproof.verify._search.problem import Problem, accumulate
from layerproof.verify._search.settings import Clock


def sample(lower: Tensor, upper: Tensor, random: torch.Generator) -> Tensor:
    """A point in each box. Faces are favoured, since piecewise-linear extremes often lie there."""
    shares = torch.rand(lower.shape, generator=random).to(lower)
    return torch.lerp(lower, upper, (shares * 1.4 - 0.2).clamp_(0, 1))


def descend(
    problem: Problem,
    x: Tensor,
    lower: Tensor,
    upper: Tensor,
    cases: Tensor,
    steps: int,
    clock: Clock,
) -> Tensor:
    """Projected gradient descent on each point's violation of its case. Returns the best seen."""
    x, lower, upper = x.float(), lower.float(), upper.float()
    rows, width = problem.rows[cases], upper - lower
    best, record, momentum = x, torch.full_like(x[:, 0], torch.inf), torch.zeros_like(x)
    for step in range(steps + 1):
        clock.left()
        values = problem.values(x)
        own = values[-1].gather(1, rows)
        worst = own.amax(1)
        best, record = torch.where((worst < record)[:, None], x, best), torch.fmin(worst, record)
        if step == steps or record.min() < -1e-4 * record.abs().mean():
            break
        # The worst constraint leads, and the other broken ones are not let slip.
        weights = (own == worst[:, None]) + 0.5 * (own > 0).to(own.dtype)
        gradient = _gradient(
            problem, values, torch.zeros_like(values[-1]).scatter_add_(1, rows, weights)
        )
        momentum.lerp_(gradient.sign_(), 0.6)
        rate = 0.3 * (0.01 / 0.3) ** (step / steps)
        x = torch.addcmul(x, momentum, width, value=-rate).clamp_(lower, upper)
    return best


def _gradient(problem: Problem, values: list[Tensor], weights: Tensor) -> Tensor:
    totals: dict[int, Tensor] = {}
    accumulate(totals, problem.layers[-1], weights)
    for at in range(problem.last - 1, 0, -1):
        if at in totals:
            accumulate(totals, problem.layers[at], totals.pop(at).mul_(values[at].sign()))
    return totals.get(0, torch.zeros_like(values[0]))
