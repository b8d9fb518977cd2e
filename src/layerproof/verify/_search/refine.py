"""Tighten a layer's unstable neurons, each bound by a short branch and bound of its own.

In a deep network the slack of one layer's bounds multiplies through the next, and no split of the
main search wins that back. Here every bound has a tree of splits on earlier neurons. Its leaves
cover the box, so the least of their certified bounds holds on all of it.
"""

import torch
from torch import Tensor

from layerproof.verify._search.dual import Dual
from layerproof.verify._search.problem import Problem, minimum
from layerproof.verify._search.settings import Clock

ROOT_STEPS, STEPS = 10, 3
ROUNDS, GROWTH = 20, 1.15
"""The splits are made in this many batches, each this much larger than the last."""
CHUNK = 1 << 19
MAX_ENTRIES = 1 << 25
"""Leaves times neurons, at 5 bytes each."""


def refine_layer(
    problem: Problem, at: int, lower: Tensor, upper: Tensor, splits: int, clock: Clock
) -> None:
    """Improve one layer's bounds (1, variables) in place, by at most this many splits in all."""
    low, high = lower[0, problem.spans[at]], upper[0, problem.spans[at]]
    earlier = problem.spans[at].start - problem.inputs.stop
    room = MAX_ENTRIES // max(earlier, 1)
    doubt = torch.minimum(-low, high)
    count = min(int((doubt > 0).sum()), splits, room // 4)
    if not (count and earlier):
        return
    rows, splits = doubt.topk(count).indices, min(splits, room - 2 * count)
    trees = _Trees(problem, at, lower, upper, rows, splits, clock)
    influence = _influence(problem, at, low)[rows]
    for left in range(ROUNDS, -1, -1):
        least = trees.least()
        low.scatter_reduce_(0, rows, least[:count], "amax")
        high.scatter_reduce_(0, rows, -least[count:], "amin")
        # The end that is nearer to 0 moves the chord more, and may make the neuron stable.
        ends = torch.stack([high[rows], -low[rows]])
        shares = torch.where((ends > 0).all(0), influence * ends / ends.sum(0), 0).flatten()
        if left:
            splits -= trees.grow(shares, int(splits * (GROWTH - 1) / (GROWTH**left - 1) + 0.5))


def _influence(problem: Problem, at: int, like: Tensor) -> Tensor:
    """The mean size of each neuron's outgoing weights."""
    total = torch.zeros_like(like)
    for layer in problem.layers:
        if at in layer.terms:
            total += like.new_tensor(abs(layer.terms[at].matrix).mean(0))
    return total


class _Trees:
    """One for the lower bound of each of a layer's `rows`, then one for that of each's negative.

    Only leaves are stored: of a split leaf, one half takes its place and the other is appended.
    """

    def __init__(
        self,
        problem: Problem,
        at: int,
        lower: Tensor,
        upper: Tensor,
        rows: Tensor,
        splits: int,
        clock: Clock,
    ) -> None:
        self._rows, self._span, self._clock = rows, problem.spans[at], clock
        self._box = lower[:, problem.inputs], upper[:, problem.inputs]
        unsplit = torch.zeros_like(lower[:, problem.neurons])
        self._exact = Dual(problem, at, lower, upper, unsplit)
        self._rough = Dual(problem, at, lower.float(), upper.float(), unsplit)
        self._used = 2 * len(rows)
        self._tree = torch.arange(self._used + splits, device=rows.device)
        self._bound = torch.full_like(self._tree, -torch.inf, dtype=torch.float64)
        self._parameters = self._rough.initial().repeat(len(self._tree), 1)
        self._side = torch.zeros_like(self._parameters, dtype=torch.int8)
        self._next = torch.zeros_like(self._tree)
        """The neuron to split, or -1 where none would help."""
        self._evaluate(self._tree[: self._used], ROOT_STEPS)

    def least(self) -> Tensor:
        """Each tree's certified bound."""
        tree, bound = self._tree[: self._used], self._bound[: self._used]
        least = bound.new_zeros(2 * len(self._rows))
        return least.scatter_reduce_(0, tree, bound, "amin", include_self=False)

    def grow(self, shares: Tensor, most: int) -> int:
        """Split each tree's worst leaves, in proportion to its share. Returns how many."""
        order = self._bound[: self._used].argsort(stable=True)
        tree, within = self._tree[order].sort(stable=True)
        order = order[within]
        rank = torch.arange(self._used, device=tree.device) - torch.searchsorted(tree, tree)
        useful = (self._bound[order] < 0) & (self._next[order] >= 0)
        claims, best = (shares[tree] * useful / (rank + 0.5)).topk(min(most, self._used))
        off = order[best[claims > 0]]
        if len(off):
            on = torch.arange(self._used, self._used + len(off), device=off.device)
            self._used += len(off)
            for field in (self._tree, self._bound, self._parameters, self._side):
                field[on] = field[off]
            for half, side in ((off, -1), (on, 1)):
                self._side[half, self._next[off]] = side
                self._parameters[half, self._next[off]] = 0
            self._evaluate(torch.cat([off, on]), STEPS)
        return len(off)

    def _evaluate(self, leaves: Tensor, steps: int) -> None:
        span, count = self._span, len(self._rows)
        for part in leaves.split(1 + CHUNK // span.stop):
            tree, side, parameters = (
                self._tree[part, None],
                self._side[part],
                self._parameters[part],
            )
            weights = parameters.new_zeros(len(part), span.stop - span.start)
            weights.scatter_(1, self._rows[tree % count], 1 - 2 * (tree // count).float())
            rough = self._rough.split(side)
            point = rough.optimise(weights, parameters, steps, self._clock)
            linear = self._exact.split(side).certify(weights.double(), parameters)
            self._bound[part] = minimum(*linear, *self._box)[:, 0].clamp_(min=self._bound[part])
            self._parameters[part] = parameters
            # A neuron costs the bound its chord's intercept, and a little through its lower line.
            costs = 0.03 * point.coefficients.abs() - point.coefficients.clamp(max=0)
            cost, neuron = costs.mul_(rough.intercept).max(1)
            self._next[part] = torch.where(cost > 0, neuron, -1)
