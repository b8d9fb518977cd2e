"""Certified bounds by intervals, and by substituting linear relaxations backwards (CROWN)."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from layerproof.verify._search.problem import UNDERFLOW, Layer, Problem, accumulate, minimum
from layerproof.verify._search.settings import Clock

CHUNK, MIN_ROWS = 1 << 17, 32
"""Coefficients handled at once, few enough to stay in a CPU's cache."""
MAX_WORK = 2e10
"""Multiplications that one layer's tightening may take. Its least stable neurons go first."""


class Lines(NamedTuple):
    """A ReLU layer between two lines, arranged for a coefficient a and its negative part n.

    a * relu(z) >= (a * slope + n * extra) * (z - bias) + a * offset + n * extra_offset
    """

    slope: Tensor
    extra: Tensor
    offset: Tensor
    extra_offset: Tensor

    def of(self, subproblems: Tensor) -> "Lines":
        return Lines(*(part.index_select(0, subproblems) for part in self))


def chord(lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
    """The slope and intercept of the lowest line above relu on [lower, upper]."""
    top, depth = upper.relu(), lower.neg().relu_()
    # A neuron fixed at 0 gives 0 / 0, and there any line through the origin is right.
    slope = (top / (top + depth)).nan_to_num_(0)
    return slope, depth.mul_(slope)


def relax(layer: Layer, lower: Tensor, upper: Tensor) -> Lines:
    """Below the chord, and above 0 or the identity, whichever leaves the smaller area."""
    above, intercept = chord(lower, upper)
    below = above.round()
    extra = above.sub_(below)
    # The allowance -|a| * slop is -a * slop + 2 * n * slop.
    offset = torch.addcmul(-layer.slop, below, layer.bias)
    extra_offset = intercept.addcmul_(extra, layer.bias).add_(layer.slop, alpha=2)
    return Lines(below[:, None], extra[:, None], offset[..., None], extra_offset[..., None])


def substitute(
    layers: Sequence[Layer], lines: Sequence[Lines], rows: Tensor, *, both: bool
) -> tuple[Tensor, Tensor]:
    """Linear lower bounds over the inputs on rows (B, R) of the layer after those in `lines`.

    Returns coefficients (B, R, inputs) and constants (B, R). With `both`, R more follow, which
    bound the rows' negatives.
    """
    layer = layers[len(lines) + 1]
    totals = {source: matrix.rows(rows, layer.bias) for source, matrix in layer.terms.items()}
    constant, slop = layer.bias.take(rows), layer.slop.take(rows)
    if both:
        totals = {source: torch.cat([part, -part], 1) for source, part in totals.items()}
        constant = torch.cat([constant - slop, (constant + slop).neg_()], 1).unsqueeze(2)
    else:
        constant = (constant - slop).unsqueeze(2)
    for at in range(len(lines), 0, -1):
        if (whole := totals.pop(at, None)) is not None:
            line, negative = lines[at - 1], whole.clamp(max=0)
            constant.baddbmm_(whole, line.offset).baddbmm_(negative, line.extra_offset)
            accumulate(totals, layers[at], whole.mul_(line.slope).addcmul_(negative, line.extra))
    if 0 not in totals:
        totals[0] = constant.new_zeros(*constant.shape[:2], len(layers[0].bias))
    return totals[0], constant.squeeze(2)


def value_range(
    problem: Problem, source: int, lower: Tensor, upper: Tensor
) -> tuple[Tensor, Tensor]:
    """Bounds on what later layers read of a layer."""
    low, high = lower[:, problem.spans[source]], upper[:, problem.spans[source]]
    return (low.relu(), high.relu()) if source else (low, high)


def interval(problem: Problem, at: int, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
    layer = problem.layers[at]
    centre, radius = layer.bias.expand(lower.shape[0], -1), layer.slop
    for source, matrix in layer.terms.items():
        low, high = value_range(problem, source, lower, upper)
        centre = torch.add(centre, matrix.forward(high + low), alpha=0.5)
        radius = torch.add(radius, matrix.spread(high - low), alpha=0.5)
    return centre - radius, centre + radius


def tighten_by_interval(problem: Problem, at: int, lower: Tensor, upper: Tensor) -> None:
    least, most = interval(problem, at, lower, upper)
    lower[:, problem.spans[at]].clamp_(min=least)
    upper[:, problem.spans[at]].clamp_(max=most)


def tighten_layer(
    problem: Problem,
    lines: Sequence[Lines],
    lower: Tensor,
    upper: Tensor,
    clock: Clock,
    work: float = MAX_WORK,
) -> None:
    """Improve in place the bounds of the unstable neurons in the layer after those in `lines`."""
    span = problem.spans[len(lines) + 1]
    low, high = lower[:, span], upper[:, span]
    doubt = torch.minimum(-low, high)
    most = int(work / (2 * low.shape[0] * problem.cost)) + 1
    widest = max(s.stop - s.start for s in problem.spans[: len(lines) + 1])
    at_once = max(MIN_ROWS, (CHUNK if low.is_cpu else 64 * CHUNK) // (2 * widest))

    def improve(own: Sequence[Lines], lower: Tensor, upper: Tensor, rows: Tensor) -> None:
        box = lower[:, problem.inputs], upper[:, problem.inputs]
        for part in rows.split(at_once, 1) if rows.shape[1] > at_once else [rows]:
            clock.left()
            ends = minimum(*substitute(problem.layers, own, part, both=True), *box).chunk(2, 1)
            lower[:, span].scatter_reduce_(1, part, ends[0], "amax")
            upper[:, span].scatter_reduce_(1, part, -ends[1], "amin")

    if low.shape[0] == 1:
        rows = (doubt[0] > 0).nonzero().T
        if rows.shape[1]:
            improve(lines, lower, upper, doubt.topk(most).indices if rows.shape[1] > most else rows)
        return
    # Rows are padded to one count, so subproblems with similar counts go together.
    counts, order = (doubt > 0).sum(1).sort(descending=True, stable=True)
    needs, start = counts.clamp(max=most).tolist(), 0
    while start < len(needs) and needs[start]:
        chosen = order[start : start + max(1, at_once // needs[start])]
        bounds = lower.index_select(0, chosen), upper.index_select(0, chosen)
        rows = doubt[chosen].topk(needs[start], sorted=False).indices
        improve([line.of(chosen) for line in lines], *bounds, rows)
        low[chosen], high[chosen] = bounds[0][:, span], bounds[1][:, span]
        start += len(chosen)


def tighten(
    problem: Problem, lower: Tensor, upper: Tensor, clock: Clock, *, deep: bool
) -> list[Lines]:
    """Improve bounds in place, layer by layer: the first layer's only, unless `deep`."""
    lines: list[Lines] = []
    for at in range(1, problem.last):
        low, high = lower[:, problem.spans[at]], upper[:, problem.spans[at]]
        if not any(problem.layers[at].terms):
            tighten_by_interval(problem, at, lower, upper)
        elif deep:
            tighten_layer(problem, lines, lower, upper, clock)
        lines.append(relax(problem.layers[at], low, high))
    return lines


def shrink(
    coefficients: Tensor, constant: Tensor, lower: Tensor, upper: Tensor, integers: Tensor | None
) -> None:
    """Cut boxes in place to where linear lower bounds (B, R, inputs) can be at most 0."""
    least = minimum(coefficients, constant, lower, upper)
    # One input alone may use up what the function lacks of 0 at its best corner.
    reach = (least.clamp(max=-UNDERFLOW).unsqueeze(2) / -coefficients.abs()).mul_(1 + 2**-48)
    reach += torch.maximum(lower.abs(), upper.abs()).mul_(2**-48).add_(UNDERFLOW).unsqueeze(1)
    top = lower + reach.masked_fill(~(coefficients > 0), torch.inf).nan_to_num_(torch.inf).amin(1)
    bottom = upper - reach.masked_fill_(~(coefficients < 0), torch.inf).nan_to_num_(torch.inf).amin(
        1
    )
    lower.clamp_(min=bottom)
    upper.clamp_(max=top)
    if integers is not None:
        round_inward(lower, upper, integers)


def round_inward(lower: Tensor, upper: Tensor, integers: Tensor) -> None:
    lower[:, integers], upper[:, integers] = lower[:, integers].ceil(), upper[:, integers].floor()
