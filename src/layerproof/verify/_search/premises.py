"""Use the constraints that all cases share, before the batched search begins."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from layerproof.verify._formula import Case
from layerproof.verify._search.context import Context
from layerproof.verify._search.patterns import sides
from layerproof.verify._search.problem import Problem
from layerproof.verify._search.relaxation import Empty, Relaxation, depths

MAX_NEURONS, MAX_INPUTS, MAX_CASES = 600, 2048, 64


def use_premises(
    context: Context,
    problem: Problem,
    cases: Sequence[Case],
    bounds: tuple[Tensor, Tensor],
    still_open: Tensor,
    few_inputs: bool,
) -> Tensor:
    """Tighten the bounds (1, variables) in place, and return the cases that stay open.

    Among few inputs it is quicker to split those, so there only the linear layers are used.
    """
    inputs, numbers = problem.inputs.stop, still_open.tolist()
    small = problem.size - inputs <= MAX_NEURONS and inputs <= MAX_INPUTS
    if not (small and bounds[0].is_cpu and len(numbers) <= MAX_CASES):
        return still_open
    rows = [set(own) for own in problem.rows[still_open].tolist()]
    shared = np.array(sorted(set.intersection(*rows)), np.intp)
    premises = shared[depths(problem)[shared] < problem.last - 1]
    if not len(premises):
        return still_open
    signs = np.zeros(problem.size)
    for place, sign in set.intersection(*(set(sides(context.network, cases[n])) for n in numbers)):
        signs[place] = sign
    relaxation = Relaxation(context, problem, bounds[0][0].numpy(), bounds[1][0].numpy(), signs)
    try:
        if not relaxation.build(premises, while_linear=few_inputs):
            return still_open
        goals = (np.array(sorted(own.difference(premises)) or premises) for own in rows)
        return still_open[[not relaxation.closes(own) for own in goals]]
    except Empty:
        return still_open[:0]
    finally:
        context.linear_programs += relaxation.program.solved
