"""Use the constraints that all cases share, before the batched search begins."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from layerproof.verify._formula import Case
from layerproof.verify._search.context import Context
from layerproof.verify._search.patterns import sides
from layerproof.verify._search.problem import Problem
from layerproof.verify._search.program import Spent
from layerproof.verify._search.relaxation import Empty, Relaxation, depths

MAX_NEURONS, MAX_INPUTS, MAX_CASES = 600, 2048, 64


def premises_of(problem: Problem, cases: Tensor) -> NDArray[np.intp]:
    """The constraints before the last ReLU layer that these cases share, in a small problem."""
    inputs = problem.inputs.stop
    small = problem.size - inputs <= MAX_NEURONS and inputs <= MAX_INPUTS
    if not (small and cases.is_cpu and 0 < len(cases) <= MAX_CASES):
        return np.zeros(0, np.intp)
    shared = np.array(sorted(set.intersection(*map(set, problem.rows[cases].tolist()))), np.intp)
    return shared[depths(problem)[shared] < problem.last - 1]


def use_premises(
    context: Context,
    problem: Problem,
    cases: Sequence[Case],
    bounds: tuple[Tensor, Tensor],
    still_open: Tensor,
    few_inputs: bool,
) -> Tensor:
    """Tighten the bounds (1, variables) in place, and return the cases that stay open."""
    if not len(premises := premises_of(problem, still_open)):
        return still_open
    numbers, closed = still_open.tolist(), set()
    signs = np.zeros(problem.size)
    for place, sign in set.intersection(*(set(sides(context.network, cases[n])) for n in numbers)):
        signs[place] = sign
    relaxation = Relaxation(context, problem, bounds[0][0].numpy(), bounds[1][0].numpy(), signs)
    try:
        if relaxation.build(premises, few_inputs=few_inputs):
            for number in numbers:
                goals = np.setdiff1d(problem.rows[number].numpy(), premises)
                if relaxation.closes(goals if len(goals) else premises):
                    closed.add(number)
                elif few_inputs:
                    break
    except Empty:
        return still_open[:0]
    except Spent:
        pass
    finally:
        context.linear_programs += relaxation.program.solved
    return still_open[[number not in closed for number in numbers]]
