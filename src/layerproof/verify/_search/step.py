"""One round of branch and bound: close what can be closed, and split the rest."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import torch
from torch import Tensor

from layerproof.verify._formula import Case
from layerproof.verify._search import branch, exact, twins
from layerproof.verify._search.bounds import shrink, substitute, tighten
from layerproof.verify._search.context import Context
from layerproof.verify._search.cutoff import is_dense, tighten_by_cutoff
from layerproof.verify._search.dual import Dual
from layerproof.verify._search.leaves import settle_by_lp
from layerproof.verify._search.problem import Problem, minimum
from layerproof.verify._search.propagate import Propagator
from layerproof.verify._search.subproblems import Subproblems

FEW_UNSTABLE = 2
"""With no more than this, splitting neurons ends sooner than splitting inputs."""
MAX_HALVINGS = 24
"""Of each input, on average."""
SHRINKABLE = 256
"""Inputs. Among more, no single one can be cut by a bound on their sum."""
OFFERS = 3
INPUT_STEPS, NEURON_STEPS, ROOT_STEPS = 3, 8, 30


@dataclass(frozen=True)
class Step:
    context: Context
    problem: Problem
    cases: Sequence[Case]
    by_inputs: bool
    propagator: Propagator | None

    def __call__(self, batch: Subproblems, room: int) -> list[Subproblems]:
        """The open halves, those nearest a witness last. The batch may grow `room` times over."""
        batch = self._without_ties(self.bound(batch))
        if not len(batch):
            return []
        problem = self.problem
        width = (batch.upper - batch.lower)[:, problem.inputs]
        unstable = ((batch.lower < 0) & (batch.upper > 0))[:, problem.neurons].sum(1)
        by_input = (unstable > FEW_UNSTABLE) & self.by_inputs
        by_input &= batch.depth < MAX_HALVINGS * (width > 0).sum(1)
        by_integer = (unstable == 0) & (width * problem.integers > 0).any(1)
        by_neuron = ~by_input & (unstable > 0)
        halves = []
        if by_input.any():
            part = batch[by_input]
            if self.propagator:
                scores = self.propagator.pressure(part) + 1e-6 * width[by_input].sign()
            else:
                scores = branch.input_scores(problem, part)
            if self._sharing:
                part, scores = twins.keep_together(problem, part, scores)
            times = min(4, max(1, room.bit_length() - 1))
            halves.append(branch.split_inputs(problem, part, scores, times))
        if by_integer.any():
            scores = (width * problem.integers)[by_integer]
            halves.append(branch.split_inputs(problem, batch[by_integer], scores, 1))
        if by_neuron.any():
            halves.append(branch.split_best_neurons(problem, batch[by_neuron]))
        for row in ((unstable == 0) & ~by_integer).nonzero()[:, 0].tolist():
            self._settle(batch[slice(row, row + 1)])
        return halves

    def bound(self, batch: Subproblems) -> Subproblems:
        """Those that stay open, with their bounds improved."""
        problem, small = self.problem, self.problem.inputs.stop <= SHRINKABLE
        coefficients = batch.lower[:, problem.inputs]
        if self.by_inputs or small:
            if self._sharing:
                twins.tighten_together(problem, batch, self.context.clock)
            deep = self.by_inputs and not self._sharing
            lines = tighten(problem, batch.lower, batch.upper, self.context.clock, deep=deep)
            rows = problem.rows[batch.case]
            batch, coefficients, _ = self._cut(
                batch, *substitute(problem.layers, lines, rows, both=False)
            )
        if len(batch) and self.propagator:
            alive = self.propagator.tighten(batch, self.context.clock)
            batch, coefficients = batch[alive], coefficients[alive]
        steps = INPUT_STEPS if self.by_inputs else NEURON_STEPS
        if len(batch) and not self.propagator:
            at_root = not self.by_inputs and not batch.depth.any()
            batch, coefficients, constant = self._cut(
                batch, *self._optimise(batch, ROOT_STEPS if at_root else steps)
            )
            if len(batch) and not self.by_inputs and is_dense(problem):
                tighten_by_cutoff(problem, coefficients, constant, batch.lower, batch.upper)
                alive = (batch.lower <= batch.upper).all(1)
                batch, coefficients = batch[alive], coefficients[alive]
        if len(batch):
            lower, upper = batch.lower[:, problem.inputs], batch.upper[:, problem.inputs]
            corners = torch.where(coefficients > 0, lower, upper)
            # Where constraints leave no room, a witness is at round numbers that slop has blurred.
            others = (corners * 1024).round() / 1024 if self.propagator else (lower + upper) / 2
            self.try_points(torch.cat([others, corners]), batch.case.repeat(2))
        return batch

    def try_points(self, x: Tensor, cases: Tensor) -> Tensor:
        """Offer the best of those that seem to satisfy their case. Returns their violations."""
        x = torch.where(self.problem.integers, x.round(), x) if len(self.context.integers) else x
        violation = self.problem.violation(x.float(), cases)
        least, rows = violation.topk(min(OFFERS, len(x)), largest=False)
        for row in rows[least <= 0].tolist():
            self.context.offer(x[row])
        return violation

    def _optimise(self, batch: Subproblems, steps: int) -> tuple[Tensor, Tensor]:
        problem, rows = self.problem, self.problem.rows[batch.case]
        rough = Dual(problem, problem.last, batch.lower.float(), batch.upper.float(), batch.side)
        rough.optimise_mix(rows, batch.mix, batch.parameters, steps, self.context.clock)
        dual = Dual(problem, problem.last, batch.lower, batch.upper, batch.side)
        return dual.certify(rough.mixed(rows, batch.mix).double(), batch.parameters)

    def _cut(
        self, batch: Subproblems, coefficients: Tensor, constant: Tensor
    ) -> tuple[Subproblems, Tensor, Tensor]:
        """Apply certified bounds (B, R, inputs), each of which a witness must bring down to 0.

        Returns those that stay open, with the coefficients and constant of each one's best bound.
        """
        problem = self.problem
        box = batch.lower[:, problem.inputs], batch.upper[:, problem.inputs]
        if problem.inputs.stop <= SHRINKABLE:
            integers = problem.integers if len(self.context.integers) else None
            for _ in range(min(2, constant.shape[1])):
                shrink(coefficients, constant, *box, integers)
        bound, best = minimum(coefficients, constant, *box).max(1)
        batch.bound = torch.maximum(bound, batch.bound)
        empty = (bound > 0) | (batch.lower > batch.upper).any(1)
        rows = (~empty).nonzero()[:, 0]
        rows = rows[bound[rows].argsort(descending=True, stable=True)]
        return batch[rows], coefficients[rows, best[rows]], constant[rows, best[rows]]

    @property
    def _sharing(self) -> bool:
        return self.by_inputs and not self.propagator and len(self.cases) > 1

    @cached_property
    def _strict(self) -> bool:
        """Without a strict constraint, a tie is a solution."""
        groups = self.cases[0].box.atoms, *(case.atoms for case in self.cases)
        return any(atom.strict for atoms in groups for atom in atoms)

    def _without_ties(self, batch: Subproblems) -> Subproblems:
        """Close in rationals some whose bound is 0 but for rounding, where splitting never ends."""
        context = self.context
        if not (context.exact_tries and self._strict):
            return batch
        rounding = 1e3 * max(float(layer.slop.max()) for layer in self.problem.layers) + 1e-150
        kept = torch.ones_like(batch.case, dtype=torch.bool)
        for row in (batch.bound > -rounding).nonzero()[:, 0].tolist():
            part = batch[slice(row, row + 1)]
            if context.exact_tries and self._can_settle(part):
                kept[row] = still_open = self._exact_point(part) is not None
                context.exact_tries += -1 if still_open else 1
        return batch[kept]

    def _settle(self, leaf: Subproblems) -> None:
        context = self.context
        context.linear_programs += 1
        if settle_by_lp(self.problem, leaf, context.offer, context.clock):
            return
        if not self._can_settle(leaf):
            context.doubts.append(
                "part of the query is decided by less than rounding error, and the network is too "
                "large, or its import too inexact, to settle that in rationals"
            )
        elif (point := self._exact_point(leaf)) is not None:
            context.offer(leaf.lower.new_tensor([float(value) for value in point]))
            context.doubts.append(
                "an input satisfies the query in real arithmetic, "
                "but none was found that does so in the model's own precision"
            )

    def _can_settle(self, one: Subproblems) -> bool:
        unstable = int(((one.lower < 0) & (one.upper > 0))[:, self.problem.neurons].sum())
        case, whole = self.cases[int(one.case)], self.problem.origins is None
        return whole and exact.can_settle(self.context.network, case, unstable)

    def _exact_point(self, one: Subproblems) -> list[Fraction] | None:
        context, case = self.context, self.cases[int(one.case)]
        lower, upper = one.lower[0].numpy(force=True), one.upper[0].numpy(force=True)
        return exact.feasible_point(context.network, case, lower, upper, context.clock)
