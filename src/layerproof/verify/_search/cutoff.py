"""Bound the first layer's neurons over only the part of a box that can hold a witness.

A certified bound g x + k on a case's violation is at most 0 at every witness. So there, for any
m >= 0, a neuron w x + b is at least (w + m g) x + b + m k, and at most (w - m g) x + b - m k.
The half-space is a small corner of the box, where a neuron's range is far narrower than over all
of it, even if no single input's is. The chords then sink, and the next bound rises.
"""

import torch
from torch import Tensor

from layerproof.verify._search.problem import UNDERFLOW, Problem

CHUNK = 1 << 17
"""Coefficients handled at once, few enough to stay in a CPU's cache."""


def is_dense(problem: Problem) -> bool:
    """Whether there is a first layer, and a sum for each neuron costs no more than a pass."""
    terms = problem.layers[1].terms
    return problem.last > 1 and 0 in terms and not terms[0].sparse


def tighten_by_cutoff(
    problem: Problem, coefficients: Tensor, constant: Tensor, lower: Tensor, upper: Tensor
) -> None:
    """Improve bounds (B, variables) in place, given g (B, inputs) and k (B,)."""
    layer, span = problem.layers[1], problem.spans[1]
    neurons = ((lower[:, span] < 0) & (upper[:, span] > 0)).any(0).nonzero()[:, 0]
    if not len(neurons):
        return
    weights, bias = layer.terms[0].rows(neurons, lower), layer.bias[neurons]
    # The slop covers the rounding of every term in w and b, and `allowance` those in g and k.
    slop = 2 * layer.slop[neurons]
    weights, bias = torch.cat([weights, -weights]), torch.cat([bias - slop, -bias - slop])
    low, high = lower[:, problem.inputs], upper[:, problem.inputs]
    size = (coefficients.abs() * torch.maximum(-low, high)).sum(1) + constant.abs()
    allowance = size * (2.0**-50 * (problem.inputs.stop + 16)) + UNDERFLOW
    centre, radius = (high + low) / 2, (high - low) / 2
    at_centre = (coefficients * centre).sum(1) + constant - allowance
    # Any multiplier is valid. This one gives w and m g equal lengths across the box.
    squares = radius.square()
    lengths = (coefficients.square() * squares).sum(1, keepdim=True)
    multipliers = (squares @ weights.square().T).div_(lengths).sqrt_().nan_to_num_(0, 0, 0)
    least = torch.addmm(bias, centre, weights.T).addcmul_(multipliers, at_centre[:, None])
    at_once = max(1, (CHUNK if lower.is_cpu else 256 * CHUNK) // weights.numel())
    parts = (part.split(at_once) for part in (least, multipliers, coefficients, radius))
    for total, m, g, r in zip(*parts, strict=True):
        total -= (r[:, None] @ torch.addcmul(weights, m[:, :, None], g[:, None]).abs_().mT)[:, 0]
    ends = least.nan_to_num_(-torch.inf, -torch.inf, -torch.inf).chunk(2, 1)
    places = neurons.expand(len(lower), -1)
    lower[:, span].scatter_reduce_(1, places, ends[0], "amax")
    upper[:, span].scatter_reduce_(1, places, -ends[1], "amin")
