"""Branch and bound over the cases that share one box."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from layerproof.parallel import one_torch_thread
from layerproof.verify._formula import Case
from layerproof.verify._search import attack
from layerproof.verify._search.bounds import chord, substitute, tighten, tighten_by_interval
from layerproof.verify._search.compile import compile_cases
from layerproof.verify._search.context import Context
from layerproof.verify._search.dual import Dual
from layerproof.verify._search.envelope import Envelope
from layerproof.verify._search.patterns import contradicts_itself, sides
from layerproof.verify._search.premises import premises_of, use_premises
from layerproof.verify._search.problem import Problem, minimum
from layerproof.verify._search.propagate import Propagator, is_sparse
from layerproof.verify._search.reduce import without_stable
from layerproof.verify._search.refine import refine_layer
from layerproof.verify._search.root import optimise_neurons
from layerproof.verify._search.settings import Undecidable
from layerproof.verify._search.step import SHRINKABLE, Step
from layerproof.verify._search.subproblems import Stack, Subproblems

FEW_INPUTS = 12
LARGE = 400
"""Neurons, from which it pays to take out the stable ones."""
COSTLY = 50_000
"""Multiplications in a pass, from which optimised bounds are tried before linear programs."""
ROUNDS = {"cpu": (1e8, 512), "cuda": (3e9, 4096)}
"""The multiplications in one pass over a batch, and the most subproblems in it."""
MAX_DOUBTS = 200
FIRST_ATTACK, DESCENTS = 200, 64
"""After how many subproblems the attack returns, and from how many points it descends."""
EARLY_DESCENTS, EARLY_STEPS = 24, 8
"""Of the attack that precedes costly first bounds."""
FIRST_REFINEMENT, FIRST_SPLITS = 400, 1000
"""After how many subproblems neuron bounds are refined, and by how many splits for each layer."""
WIDE = 200
"""Unstable neurons in the first layer, from which refining starts later and with more splits."""
WORTH_RESTART = 0.8
"""The share of the relaxation's slack that a refinement may leave, and still start a new search."""
IMPROVEMENTS = partial(tighten, deep=True), optimise_neurons
"""Of the neurons' bounds over the whole box, the cheaper first."""


class Search:
    """Making one bounds the whole box once, which closes the easy cases. Go on if any is `open`."""

    def __init__(self, context: Context, cases: Sequence[Case]) -> None:
        self._context, settings = context, context.settings
        context.subproblems += 1
        early = partial(_attack_early, context, cases) if settings.attack else None
        problem, self._lower, self._upper, lines = compile_cases(
            context.network, cases, context.integers, context.device, context.clock, early
        )
        lower, upper = self._lower[:, problem.inputs], self._upper[:, problem.inputs]
        rows = torch.arange(len(problem.layers[-1].bias), device=lower.device).unsqueeze(0)
        least = minimum(*substitute(problem.layers, lines, rows, both=False), lower, upper)[0]
        self.open = ((least.take(problem.rows) <= 0).all(1) & (lower <= upper).all()).nonzero()[
            :, 0
        ]
        if not len(self.open):
            return
        few = int((lower < upper).sum()) <= FEW_INPUTS
        logical = problem.inputs.stop <= SHRINKABLE and is_sparse(problem)
        by_inputs = {"auto": few or logical, "inputs": True, "neurons": False}[settings.strategy]
        propagator = Propagator(problem) if logical and by_inputs else None
        self._step = Step(context, problem, cases, by_inputs, propagator)
        self._random = torch.Generator().manual_seed(settings.seed)
        self._done, self._next_attack, self._splits = 0, FIRST_ATTACK, FIRST_SPLITS
        self._next_refinement = math.inf

    def glance(self) -> None:
        """A quick attack on the whole box."""
        if self._context.settings.attack:
            self._attack_whole(1, 0 if self._step.by_inputs else 30)

    def run(self) -> None:
        """Close every open case, or note a doubt about it, or raise."""
        self._drop_contradictions()
        self._use_premises()
        if len(self.open) and not self._step.by_inputs:
            self._prepare_neurons()
            self._plan_refinement()
        while len(self.open):
            self._branch()

    def _branch(self) -> None:
        """Search from the open cases' roots, until none is open or it pays to start again."""
        context, stack = self._context, Stack()
        size, inputs = self._batch_size(), self._step.problem.inputs
        unstarted = list(reversed(self.open.split(size)))
        while unstarted or stack.size:
            context.clock.left()
            if self._done >= self._next_refinement:
                if self._refine():
                    self.open = torch.cat([*stack.cases(), *unstarted]).unique()
                    self._reduce()
                    return
                stack.confine(self._lower, self._upper)
            batch = stack.pop(size) if stack.size else self._roots(unstarted.pop())
            if (stack.size + len(batch)) * batch.nbytes / len(batch) > context.settings.memory:
                raise Undecidable("the open subproblems outgrew the memory budget")
            if len(context.doubts) > MAX_DOUBTS:
                raise Undecidable(context.doubts[0])
            context.subproblems += len(batch)
            done = self._done = self._done + len(batch)
            # Attacks grow with the work done, and so stay a small share of it.
            if context.settings.attack and done >= self._next_attack:
                steps, self._next_attack = min(100, 20 + done // 32), 3 * done
                self._attack_whole(1 + done // 32 if self._step.by_inputs else 1, steps)
                self._attack(batch.lower[:, inputs], batch.upper[:, inputs], batch.case, 1, steps)
            for halves in self._step(batch, size // 4 // (stack.size + len(batch))):
                stack.push(halves)
        self.open = self.open[:0]

    def _plan_refinement(self) -> None:
        """The first layer's bounds are exact, so only a deeper network has any to refine."""
        problem = self._step.problem
        if problem.last > 2:
            unstable = ((self._lower < 0) & (self._upper > 0))[0, problem.spans[1]]
            # A few splits gain little in a wide or convolutional network.
            sparse = any(matrix.sparse for matrix in problem.layers[1].terms.values())
            late = sparse or int(unstable.sum()) >= WIDE
            self._next_refinement = FIRST_REFINEMENT * (6 if late else 1)
            self._splits = FIRST_SPLITS * (4 if late else 1)

    def _refine(self) -> bool:
        """Tighten the root's bounds with growing effort. Returns whether that gained much."""
        problem, lower, upper = self._step.problem, self._lower, self._upper
        before = self._slack()
        for at in range(2, problem.last):
            tighten_by_interval(problem, at, lower, upper)
            refine_layer(problem, at, lower, upper, self._splits, self._context.clock)
        gained = self._slack() < WORTH_RESTART * before
        # Whichever of the two is making progress gets most of the work.
        splits = self._splits * (problem.last - 2)
        self._next_refinement = self._done + splits * (0.5 if gained else 2)
        self._splits *= 4
        return gained

    def _slack(self) -> float:
        """The total height of the relaxations after the first layer's."""
        later = slice(self._step.problem.spans[2].start, None)
        return float(chord(self._lower[:, later], self._upper[:, later])[1].sum())

    def _drop_contradictions(self) -> None:
        kept = []
        for case in self.open.tolist():
            self._context.clock.left()
            kept.append(not contradicts_itself(self._step.cases[case]))
        self.open = self.open[kept]

    def _use_premises(self) -> None:
        step, bounds = self._step, (self._lower, self._upper)
        if self._context.settings.strategy != "auto" or step.propagator:
            return
        costly = step.problem.cost > COSTLY and not step.by_inputs
        if costly and len(premises_of(step.problem, self.open)):
            self._bound_roots()
            if len(self.open):
                for improve in IMPROVEMENTS:
                    improve(step.problem, *bounds, self._context.clock)
                self._bound_roots()
        self.open = use_premises(
            self._context, step.problem, step.cases, bounds, self.open, step.by_inputs
        )

    def _bound_roots(self) -> Tensor:
        """Close some cases. Returns the logits of the weights of the others' constraints."""
        parts = self.open.split(self._batch_size())
        bounded = (self._step.bound(self._roots(part)) for part in parts)
        cases, mixes = zip(*((batch.case, batch.mix) for batch in bounded), strict=True)
        self.open = torch.cat(cases)
        return torch.cat(mixes)

    def _batch_size(self) -> int:
        work, most = ROUNDS[self._context.device.type]
        return int(min(most, max(8, work / self._step.problem.cost)))

    def _prepare_neurons(self) -> None:
        """Splitting a neuron leaves the others' bounds as they are, so improve those first."""
        for improve in IMPROVEMENTS:
            self._reduce()
            mixes = self._bound_roots()
            if not len(self.open):
                return
            improve(self._step.problem, self._lower, self._upper, self._context.clock)
        self._reduce()
        self._close_by_envelope(mixes)

    def _close_by_envelope(self, mixes: Tensor) -> None:
        """`mixes` are the logits of the weights of each open case's constraints."""
        problem, clock = self._step.problem, self._context.clock
        if envelope := Envelope.of(problem, self._lower, self._upper):
            weights = self._lower.new_zeros(len(mixes), len(problem.layers[-1].bias))
            weights.scatter_add_(1, problem.rows[self.open], mixes.softmax(1).double())
            self.open = self.open[[envelope.bound(one, clock) <= 0 for one in weights.split(1)]]

    def _reduce(self) -> None:
        neurons = self._step.problem.neurons
        if neurons.stop - neurons.start > LARGE:
            problem, kept = without_stable(self._step.problem, self._lower, self._upper)
            self._lower, self._upper = self._lower[:, kept], self._upper[:, kept]
            self._step = replace(self._step, problem=problem)

    def _roots(self, cases: Tensor) -> Subproblems:
        problem = self._step.problem
        lower, upper = self._lower.repeat(len(cases), 1), self._upper.repeat(len(cases), 1)
        side = torch.zeros_like(lower, dtype=torch.int8)
        for row, case in enumerate(cases.tolist()):
            for place, sign in sides(self._context.network, self._step.cases[case]):
                side[row, place if problem.origins is None else problem.origins == place] = sign
        lower = torch.where(side > 0, lower.clamp(min=0), lower)
        upper = torch.where(side < 0, upper.clamp(max=0), upper)
        side = side[:, problem.neurons]
        parameters = Dual(problem, problem.last, lower, upper, side).initial().float()
        mix = torch.zeros_like(problem.rows[cases], dtype=torch.float32)
        depth, bound = torch.zeros_like(cases), torch.full_like(lower[:, 0], -torch.inf)
        return Subproblems(lower, upper, cases, side, parameters, mix, depth, bound, cases)

    def _attack_whole(self, batches: int, steps: int) -> None:
        box = (side[:, self._step.problem.inputs] for side in (self._lower, self._upper))
        lower, upper = (side.expand(len(self.open), -1) for side in box)
        self._attack(lower, upper, self.open, batches, steps)

    def _attack(
        self, lower: Tensor, upper: Tensor, cases: Tensor, batches: int, steps: int
    ) -> None:
        """Sample these boxes, and descend from the best samples."""
        step, clock, size = self._step, self._context.clock, self._batch_size()
        starts, places = [], []
        for _ in range(min(batches, 1024)):
            clock.left()
            rows = torch.randperm(max(size, len(cases)), generator=self._random)[:size]
            rows = rows.to(cases.device) % len(cases)
            x = attack.sample(lower[rows], upper[rows], self._random)
            violation = step.try_points(x, cases[rows])
            # Among many inputs a sample says little, and every case deserves a descent.
            order = violation.argsort() if step.by_inputs else torch.arange(size)
            best = order[: max(1, DESCENTS // batches)]
            starts.append(x[best])
            places.append(rows[best])
        if steps:
            x, rows = torch.cat(starts), torch.cat(places)
            x = attack.descend(step.problem, x, lower[rows], upper[rows], cases[rows], steps, clock)
            step.try_points(x, cases[rows])


def _attack_early(
    context: Context, cases: Sequence[Case], problem: Problem, lower: Tensor, upper: Tensor
) -> None:
    """A few short descents from the centre of the box (1, inputs), each smoothed differently."""
    chosen = torch.arange(EARLY_DESCENTS, device=lower.device) % len(cases)
    x = ((lower + upper) / 2).expand(EARLY_DESCENTS, -1)
    with one_torch_thread():
        x = attack.descend(problem, x, lower, upper, chosen, EARLY_STEPS, context.clock)
        Step(context, problem, cases, by_inputs=False, propagator=None).try_points(x, chosen)
