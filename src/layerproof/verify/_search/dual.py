"""One bound for each subproblem, with its free parameters optimised (alpha- and beta-CROWN).

An unstable neuron's parameter is the slope in [0, 1] of its lower line. A split neuron's is a
multiplier, at least 0, for the side that it was put on. Any such values give a valid bound, so they
are sought in float32, and only `certify` must allow for rounding.

The bound is linear in each parameter at the relaxed network's minimiser, which one forward pass
finds. That gives the gradient without autograd.
"""

import copy
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from layerproof.verify._search.bounds import chord
from layerproof.verify._search.problem import Problem, accumulate
from layerproof.verify._search.settings import Clock

SLOPE_RATE, MULTIPLIER_RATE, MIX_RATE = 0.25, 0.4, 0.7
FINAL_RATE = 0.15
"""As a share of the first step's."""


class Point(NamedTuple):
    """The minimiser of a relaxed objective. Each field is (B, size)."""

    x: Tensor
    neurons: Tensor
    """Before their ReLUs."""
    coefficients: Tensor
    """Of each neuron's output, in the objective."""
    target: Tensor


class Dual:
    """Bounds `weights` (B, size) times the variables of layer `target`, from below.

    `side` is 1 for a neuron known to be at least 0, -1 for at most 0, and 0 for no multiplier.
    Bounds and `side` may have one row, shared by all.
    """

    def __init__(
        self, problem: Problem, target: int, lower: Tensor, upper: Tensor, side: Tensor
    ) -> None:
        self.problem, self.target = problem, target
        first = problem.inputs.stop
        self.spans = [slice(s.start - first, s.stop - first) for s in problem.spans[:target]]
        self.size = self.spans[-1].stop
        neurons = slice(first, first + self.size)
        self._box = lower[:, :first], upper[:, :first]
        self._laid_out: list[Tensor] = []
        self._sparse = any(matrix.sparse for matrix in problem.layers[1].terms.values())
        self.above, self.intercept = chord(lower[:, neurons], upper[:, neurons])
        self._free = _negative(lower[:, neurons]).mul_(_negative(-upper[:, neurons]))
        self._side = side[:, : self.size].to(lower.dtype)

    @property
    def unstable(self) -> Tensor:
        return self._free > 0

    def split(self, side: Tensor) -> "Dual":
        """A copy in which some more neurons, none yet split, are put on these sides (B, size)."""
        other = copy.copy(self)
        side = side.to(self.above.dtype)
        whole = 1 - side.abs()
        other.above = torch.addcmul(side.relu(), self.above, whole)
        other.intercept, other._free = self.intercept * whole, self._free * whole
        other._side = self._side + side
        return other

    def repeated(self, times: int) -> "Dual":
        """A copy whose batch is this one's, so many times over."""
        other = copy.copy(self)
        parts = *self._box, self.above, self.intercept, self._free, self._side
        lower, upper, *rest = (part.repeat(times, 1) for part in parts)
        other.above, other.intercept, other._free, other._side = rest
        other._box, other._laid_out = (lower, upper), []
        return other

    def initial(self) -> Tensor:
        return self.above.round() * self._free

    def certify(self, weights: Tensor, parameters: Tensor) -> tuple[Tensor, Tensor]:
        """A linear lower bound over the inputs: coefficients (B, 1, inputs), constant (B, 1)."""
        layer = self.problem.layers[self.target]
        constant = weights @ layer.bias - weights.abs() @ layer.slop
        inputs, passed = self._descend(weights, parameters.double().nan_to_num(0).clamp(min=0))
        for at, (after, before, _) in passed.items():
            layer, intercept = self.problem.layers[at], self.intercept[:, self.spans[at]]
            constant += before @ layer.bias + (after.clamp(max=0) * intercept).sum(1)
            constant -= (after.abs() + before.abs()) @ layer.slop
        return inputs.unsqueeze(1), constant.unsqueeze(1)

    def minimise(self, weights: Tensor, parameters: Tensor) -> Point:
        inputs, passed = self._descend(weights, parameters)
        values, neurons, coefficients = [self._corner(inputs)], [], []
        for at in range(1, self.target):
            neurons.append(z := self.problem.layers[at](values))
            after, _, slope = passed[at]
            coefficients.append(after)
            intercept = _negative(after).mul_(self.intercept[:, self.spans[at]])
            values.append(intercept.addcmul_(slope, z))
        z, outputs = (torch.cat(parts or [inputs[:, :0]], 1) for parts in (neurons, coefficients))
        return Point(values[0], z, outputs, self.problem.layers[self.target](values))

    def estimate(self, weights: Tensor, parameters: Tensor) -> Tensor:
        """The bound, without allowing for rounding."""
        inputs, passed = self._descend(weights, parameters)
        total = self._corner(inputs).mul_(inputs).sum(1)
        total += weights @ self.problem.layers[self.target].bias.to(total.dtype)
        for at, (after, before, _) in passed.items():
            total += before @ self.problem.layers[at].bias.to(total.dtype)
            total += after.clamp_(max=0).mul_(self.intercept[:, self.spans[at]]).sum(1)
        return total

    def optimise(self, weights: Tensor, parameters: Tensor, steps: int, clock: Clock) -> Point:
        """Improve the parameters in place."""
        return self._climb(lambda: weights, parameters, steps, clock)

    def optimise_mix(
        self, rows: Tensor, mix: Tensor, parameters: Tensor, steps: int, clock: Clock
    ) -> Point:
        """Improve in place both the parameters and the logits `mix` of the rows' weights."""
        if rows.shape[1] == 1:
            return self.optimise(self.mixed(rows, mix), parameters, steps, clock)
        adam = Adam(mix)

        def step(point: Point, rate: float) -> None:
            values = point.target.gather(1, rows)
            adam.step(values - (values * mix.softmax(1)).sum(1, keepdim=True), rate * MIX_RATE)
            mix.sub_(mix.amax(1, keepdim=True)).clamp_(min=-7)

        return self._climb(lambda: self.mixed(rows, mix), parameters, steps, clock, step)

    def mixed(self, rows: Tensor, mix: Tensor) -> Tensor:
        weights = mix.new_zeros(len(rows), len(self.problem.layers[self.target].bias))
        return weights.scatter_add_(1, rows, mix.softmax(1))

    def _corner(self, coefficients: Tensor) -> Tensor:
        """Where a linear function of the inputs is least."""
        lower, upper = self._box
        if self._sparse:
            # The coefficients lie by columns, and so must the box, for the selection to be fast.
            if not self._laid_out or self._laid_out[0].shape != coefficients.shape:
                self._laid_out = [end.expand_as(coefficients).T.contiguous().T for end in self._box]
            lower, upper = self._laid_out
        return torch.lerp(
            upper, lower, torch.gt(coefficients, 0, out=torch.empty_like(coefficients))
        )

    def _climb(
        self,
        weights: Callable[[], Tensor],
        parameters: Tensor,
        steps: int,
        clock: Clock,
        also: Callable[[Point, float], None] | None = None,
    ) -> Point:
        point, adam = self.minimise(weights(), parameters), Adam(parameters)
        if not steps:
            return point
        # A multiplier has the scale of the coefficients around it, whatever the network's units.
        scale = point.coefficients.abs()
        for span in self.spans[1:]:
            scale[:, span] += scale[:, span].mean(1, keepdim=True)
        unstable = self.unstable
        rates = torch.where(unstable, SLOPE_RATE, scale * MULTIPLIER_RATE)
        ceiling = torch.where(unstable, 1, torch.inf).to(parameters.dtype)
        for step in range(steps):
            clock.left()
            rate = FINAL_RATE ** (step / steps)
            gradient = torch.addcmul(-self._side, point.coefficients.clamp(min=0), self._free)
            adam.step(gradient.mul_(point.neurons), rate, rates)
            parameters.clamp_(min=0).clamp_(max=ceiling)
            if also:
                also(point, rate)
            point = self.minimise(weights(), parameters)
        return point

    def _descend(
        self, weights: Tensor, parameters: Tensor
    ) -> tuple[Tensor, dict[int, tuple[Tensor, Tensor, Tensor]]]:
        """The inputs' coefficients, and each layer's after and before its ReLU, with its slope."""
        below = torch.lerp(self.above, parameters.clamp(max=1), self._free)
        multipliers = parameters * self._side
        totals: dict[int, Tensor] = {}
        passed = {}
        sparse = self._sparse
        accumulate(totals, self.problem.layers[self.target], weights, inputs_by_columns=sparse)
        for at in range(self.target - 1, 0, -1):
            span = self.spans[at]
            after = totals.pop(at) if at in totals else torch.zeros_like(multipliers[:, span])
            slope = torch.lerp(below[:, span], self.above[:, span], _negative(after))
            before = (after * slope).sub_(multipliers[:, span])
            accumulate(totals, self.problem.layers[at], before, inputs_by_columns=sparse)
            passed[at] = after, before, slope
        if 0 not in totals:
            totals[0] = weights.new_zeros(len(weights), self.problem.inputs.stop)
        return totals[0], passed


def _negative(values: Tensor) -> Tensor:
    """As 1 and 0. With these `lerp` selects exactly, and on a CPU far faster than `where`."""
    return torch.lt(values, 0, out=torch.empty_like(values))


class Adam:
    """Ascent, with short memories: there are only a few steps."""

    def __init__(self, parameters: Tensor) -> None:
        self._parameters, self._steps = parameters, 0
        self._mean, self._square = torch.zeros_like(parameters), torch.full_like(parameters, 1e-20)

    def step(self, gradient: Tensor, rate: float, rates: Tensor | None = None) -> None:
        self._steps += 1
        self._mean.lerp_(gradient, 0.4)
        self._square.addcmul_(gradient, gradient)
        rate *= self._steps**0.5 / (1 - 0.6**self._steps)
        mean = self._mean if rates is None else self._mean * rates
        self._parameters.addcmul_(mean, self._square.rsqrt(), value=rate)
