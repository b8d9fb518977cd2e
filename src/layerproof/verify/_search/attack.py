"""Seek counterexamples directly. Nothing found here counts until it has been replayed."""

import torch
from torch import Tensor

from layerproof.verify._search.problem import Problem, accumulate
from layerproof.verify._search.settings import Clock

FIRST_RATE, LAST_RATE = 0.5, 0.03
"""Steps, as shares of the box's width."""
BLUR = 0.5
"""The widest smoothing of a ReLU's gradient, as a share of its layer's typical size."""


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
    """Projected gradient descent on each point's violation of its case. Returns the best seen.

    The gradient is smoothed, more for some points than others and less at each step. It then feels
    the neurons that are nearly active, and so leaves the local optima that trap plain descent.
    """
    x, lower, upper = x.float(), lower.float(), upper.float()
    rows, width = problem.rows[cases], upper - lower
    best, record = x, torch.full_like(x[:, 0], torch.inf)
    blur = torch.linspace(0, BLUR, len(x)).to(x).unsqueeze(1)
    for step in range(steps + 1):
        clock.left()
        variables = problem.variables(x)
        own = variables[-1].gather(1, rows)
        worst = own.amax(1)
        best, record = torch.where((worst < record)[:, None], x, best), torch.fmin(worst, record)
        if step == steps or record.min() < -1e-4 * record.abs().mean():
            break
        # The worst constraint leads, and the other broken ones are not let slip.
        shares = (own == worst[:, None]) + 0.5 * (own > 0).to(own.dtype)
        weights = torch.zeros_like(variables[-1]).scatter_add_(1, rows, shares)
        gradient = _gradient(problem, variables, weights, blur * (1 - step / steps) ** 2)
        rate = FIRST_RATE * (LAST_RATE / FIRST_RATE) ** (step / steps)
        x = torch.addcmul(x, gradient.sign_(), width, value=-rate).clamp_(lower, upper)
    return best


def _gradient(problem: Problem, variables: list[Tensor], weights: Tensor, blur: Tensor) -> Tensor:
    totals: dict[int, Tensor] = {}
    accumulate(totals, problem.layers[-1], weights)
    for at in range(problem.last - 1, 0, -1):
        if at in totals:
            z = variables[at]
            gate = (z / (blur * z.abs().mean(1, keepdim=True) + 1e-30)).clamp_(-30, 30).sigmoid_()
            accumulate(totals, problem.layers[at], totals.pop(at).mul_(gate))
    return totals.get(0, torch.zeros_like(variables[0]))
