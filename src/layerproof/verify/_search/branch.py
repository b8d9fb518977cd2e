"""Choose where to split subproblems, and split them. The two halves always cover the whole."""

import torch
from torch import Tensor
from torch.nn import functional

from layerproof.verify._search.dual import Dual
from layerproof.verify._search.problem import Problem
from layerproof.verify._search.subproblems import Subproblems

SLACK_KEPT = 0.4
"""From one layer to the next. Slacks partly cancel, which sums of magnitudes do not show."""
TRIALS = 6
"""Neurons whose halves are bounded once, before one of them is chosen."""
TOGETHER = 1 << 17
"""Variables in all trials of a batch, up to which one pass for all is quicker than one for each."""


def input_scores(problem: Problem, batch: Subproblems) -> Tensor:
    """(B, inputs): each input's part in what the relaxation costs the bound.

    A neuron costs its intercept times its coefficient. The inputs share that as they share the
    neuron's range: through the network linearised along its chords, and through the slack that
    earlier neurons' relaxations pass on.
    """
    lower, upper = batch.lower.float(), batch.upper.float()
    dual = Dual(problem, problem.last, lower, upper, batch.side)
    weights = dual.mixed(problem.rows[batch.case], batch.mix)
    after = dual.minimise(weights, batch.parameters).coefficients
    cost = (after.abs() - after.clamp(max=0)) * dual.intercept
    width = (batch.upper - batch.lower)[:, problem.inputs]
    free = (width > 0).any(0).nonzero()[:, 0]
    units = functional.one_hot(free, width.shape[1]).float()
    reach, scores = width[:, free, None].float(), torch.zeros_like(width)
    ranges, slacks = list[Tensor](), list[Tensor]()
    for layer, span in zip(problem.layers[1:-1], dual.spans[1:], strict=True):
        linear, slack = cost.new_zeros(2, len(batch), len(free), len(layer.bias))
        for source, matrix in layer.terms.items():
            if source:
                linear += matrix.forward(ranges[source - 1])
                slack += matrix.spread(slacks[source - 1])
            else:
                linear += reach * matrix.forward(units)
        shares = linear.abs().add_(slack)
        shares /= shares.sum(1, keepdim=True).add_(1e-30)
        scores[:, free] += (shares * cost[:, None, span]).sum(2)
        slope, intercept = dual.above[:, None, span], dual.intercept[:, None, span]
        ranges.append(linear * slope)
        slacks.append((slack * slope).addcmul_(shares, intercept).mul_(SLACK_KEPT))
    return _shares(scores) + 1e-3 * _shares(width)


def _shares(values: Tensor) -> Tensor:
    return (values / values.sum(1, keepdim=True)).nan_to_num_(0, 0, 0)


def split_inputs(problem: Problem, batch: Subproblems, scores: Tensor, times: int) -> Subproblems:
    """Halve the best-scored input of each, `times` over."""
    for _ in range(times):
        twice = torch.arange(len(batch), device=scores.device).repeat_interleave(2)
        batch, scores = batch[twice], scores[twice]
        at = scores.argmax(1, keepdim=True)
        middle = (batch.lower.gather(1, at) + batch.upper.gather(1, at))[::2] / 2
        whole = problem.integers[at[::2]]
        batch.upper[::2].scatter_(1, at[::2], torch.where(whole, middle.floor(), middle))
        batch.lower[1::2].scatter_(1, at[::2], torch.where(whole, middle.floor() + 1, middle))
        scores.scatter_(1, at, scores.gather(1, at) / 2)
        batch.depth += 1
    return batch


def split_best_neurons(problem: Problem, batch: Subproblems) -> Subproblems:
    """Split an unstable neuron of each (filtered strong branching, De Palma et al. 2021).

    The candidates are those whose relaxation costs the bound most: by its intercept, and by how far
    the relaxed minimiser is from the true ReLU.
    """
    lower, upper = batch.lower.float(), batch.upper.float()
    dual = Dual(problem, problem.last, lower, upper, batch.side)
    weights = dual.mixed(problem.rows[batch.case], batch.mix)
    point = dual.minimise(weights, batch.parameters)
    negative, z = point.coefficients.clamp(max=0), point.neurons
    low, high = lower[:, problem.neurons], upper[:, problem.neurons]
    height = (1 - torch.maximum(z / low, z / high)).clamp_(0, 1)
    cost = dual.intercept * (0.05 * point.coefficients.abs() - negative * (0.5 + height))
    # In float64, since a neuron may be unstable by less than float32 holds.
    unstable = ((batch.lower < 0) & (batch.upper > 0))[:, problem.neurons]
    scores = torch.where(unstable, (cost + 1e-12 * dual.intercept).nan_to_num_(0, 0, 0), -1)
    top, candidates = scores.topk(min(TRIALS, scores.shape[1]))
    off, on = _trials(dual, weights, batch, candidates, point.coefficients)
    worth = torch.minimum(off, on) + 0.5 * torch.maximum(off, on)
    merit = worth.nan_to_num_(0).masked_fill_(top < 0, -torch.inf)
    chosen = candidates.gather(1, merit.argmax(1, keepdim=True))
    return _split_neurons(problem, batch, chosen, point.coefficients)


def _trials(
    dual: Dual, weights: Tensor, batch: Subproblems, candidates: Tensor, coefficients: Tensor
) -> tuple[Tensor, ...]:
    """Estimated bounds on the half below 0 and the half above, for each candidate (B, K)."""
    starts = torch.cat(_multipliers(batch, candidates, coefficients), 1)
    sides = torch.ones_like(starts)
    sides[:, : candidates.shape[1]] = -1
    parameters, count = batch.parameters, starts.shape[1]
    if count * batch.lower.numel() <= TOGETHER:
        dual = dual.repeated(count)
        weights, parameters = weights.repeat(count, 1), parameters.repeat(count, 1)
    columns = (x.T.reshape(-1, len(weights), 1) for x in (candidates.repeat(1, 2), sides, starts))
    bounds = [
        dual.split(torch.zeros_like(parameters).scatter_(1, neuron, side)).estimate(
            weights, parameters.scatter(1, neuron, start)
        )
        for neuron, side, start in zip(*columns, strict=True)
    ]
    return torch.cat(bounds).view(count, -1).T.chunk(2, 1)


def _split_neurons(
    problem: Problem, batch: Subproblems, neurons: Tensor, coefficients: Tensor
) -> Subproblems:
    """Put each one's neuron (B, 1) below 0 and above 0. `coefficients` are those of a `Point`."""
    halves = batch[torch.arange(len(batch), device=neurons.device).repeat_interleave(2)]
    zero = batch.lower.new_zeros(len(batch), 1)
    halves.upper[::2, problem.neurons].scatter_reduce_(1, neurons, zero, "amin")
    halves.lower[1::2, problem.neurons].scatter_reduce_(1, neurons, zero, "amax")
    halves.side[::2].scatter_(1, neurons, -1)
    halves.side[1::2].scatter_(1, neurons, 1)
    off, on = _multipliers(batch, neurons, coefficients)
    halves.parameters[::2].scatter_(1, neurons, off)
    halves.parameters[1::2].scatter_(1, neurons, on)
    halves.depth += 1
    return halves


def _multipliers(
    batch: Subproblems, neurons: Tensor, coefficients: Tensor
) -> tuple[Tensor, Tensor]:
    """Those with which the half below 0 and the half above start from their parent's bound."""
    slope = batch.parameters.gather(1, neurons)
    weight = coefficients.gather(1, neurons).clamp(min=0)
    return weight * slope, weight * (1 - slope)
