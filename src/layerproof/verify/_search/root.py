"""Work at the root that pays off in every subproblem below it."""

import torch
from torch import Tensor

from layerproof.verify._search.bounds import tighten_by_interval
from layerproof.verify._search.dual import Dual
from layerproof.verify._search.problem import Problem, minimum
from layerproof.verify._search.settings import Clock

STEPS = 12
CHUNK = 1 << 19
MAX_WORK = 5e10
"""Multiplications for one layer."""


def optimise_neurons(problem: Problem, lower: Tensor, upper: Tensor, clock: Clock) -> None:
    """Improve bounds (1, variables) in place, with slopes chosen for each unstable neuron."""
    side = torch.zeros_like(lower[:, problem.neurons])
    box = lower[:, problem.inputs], upper[:, problem.inputs]
    for at, span in enumerate(problem.spans[2:], 2):
        low, high = lower[0, span], upper[0, span]
        tighten_by_interval(problem, at, lower, upper)
        doubt = torch.minimum(-low, high)
        count = min(int((doubt > 0).sum()), int(MAX_WORK / (4 * STEPS * problem.cost)))
        exact = Dual(problem, at, lower, upper, side)
        rough = Dual(problem, at, lower.float(), upper.float(), side)
        for rows in doubt.topk(count).indices.split(1 + CHUNK // (2 * span.stop)) if count else ():
            chosen = torch.zeros(len(rows), len(low), device=low.device)
            chosen.scatter_(1, rows[:, None], 1)
            weights = torch.cat([chosen, -chosen]).float()
            parameters = rough.initial().repeat(len(weights), 1)
            rough.optimise(weights, parameters, STEPS, clock)
            found = minimum(*exact.certify(weights.double(), parameters), *box)[:, 0]
            low.scatter_reduce_(0, rows, found[: len(rows)], "amax")
            high.scatter_reduce_(0, rows, -found[len(rows) :], "amin")
