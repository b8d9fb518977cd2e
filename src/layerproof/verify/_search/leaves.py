"""Subproblems in which every neuron is stable, so that the network is linear."""

from collections.abc import Callable

import highspy
import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from layerproof.verify._search.dual import Dual
from layerproof.verify._search.problem import Problem, minimum
from layerproof.verify._search.settings import Clock, Undecidable
from layerproof.verify._search.subproblems import Subproblems

MAX_ENTRIES = 30_000_000


def settle_by_lp(
    problem: Problem, leaf: Subproblems, offer: Callable[[Tensor], None], clock: Clock
) -> bool:
    """Whether one leaf is certified empty. If not, its best points have been offered.

    HiGHS minimises the worst violation among the constraints and the neurons' sides. Its answer is
    never trusted: its multipliers go through the same certified bound as any others.
    """
    lower, upper = leaf.lower[:, problem.inputs], leaf.upper[:, problem.inputs]
    side = torch.where(leaf.upper[0, problem.neurons] <= 0, -1.0, 1.0).to(lower)
    rows = problem.rows[leaf.case[0]]
    neurons, constraints = _linear_forms(problem, side)
    forms = torch.cat([constraints[:, rows], -side * neurons], 1).T
    highest = -minimum(-forms[None, :, 1:], -forms[None, :, 0], lower, upper)[0]
    needed = highest > 1e-190
    needed[: len(rows)] = True
    forms = forms[needed]
    scale = forms[:, 1:].abs().amax(1).clamp(min=1e-30)
    scale = torch.where(scale > 1e-30, scale, forms[:, 0].abs().clamp(min=1e-30))
    scaled, low, high = (x.numpy(force=True) for x in (forms / scale[:, None], lower[0], upper[0]))
    # A constraint that has become 0 <= 0 would leave a witness no room on the others.
    soft = np.where(scaled[:, 1:].any(1) | (scaled[:, 0] > 0), 1.0, 0.0)
    x, duals = _solve(scaled, low, high, soft, clock)
    multipliers = torch.zeros_like(highest)
    multipliers[needed] = (lower.new_tensor(duals) / scale).nan_to_num(0, 0, 0).clamp(min=0)
    weights = torch.zeros_like(constraints[:1]).index_add_(1, rows, multipliers[None, : len(rows)])
    dual = Dual(problem, problem.last, leaf.lower, leaf.upper, side[None])
    if minimum(*dual.certify(weights, multipliers[None, len(rows) :]), lower, upper) > 0:
        return True
    offer(lower.new_tensor(x))
    # A witness needs room on the query's constraints only, and a thin region may have no other.
    soft[len(rows) :] = 0
    offer(lower.new_tensor(_solve(scaled, low, high, soft, clock)[0]))
    return False


def _linear_forms(problem: Problem, side: Tensor) -> tuple[Tensor, Tensor]:
    """The neurons and the constraints, as (1 + inputs, size): a constant, then coefficients."""
    count = problem.inputs.stop
    if count * (problem.size - count + len(problem.layers[-1].bias)) > MAX_ENTRIES:
        raise Undecidable("the search came to a linear program that is too large to solve")
    values, forms = [side], [side.new_zeros(count + 1, 0)]
    for at, layer in enumerate(problem.layers[1:], 1):
        forms.append(form := side.new_zeros(count + 1, len(layer.bias)))
        form[0] = layer.bias
        for source, matrix in layer.terms.items():
            if source:
                form += matrix.forward(values[source])
            else:
                form[1:] += matrix.rows(torch.arange(len(layer.bias), device=side.device), side).T
        if at < problem.last:
            span = problem.spans[at]
            values.append(form * (side[span.start - count : span.stop - count] > 0))
    return torch.cat(forms[:-1], 1), forms[-1]


def _solve(
    forms: NDArray[np.float64],
    lower: NDArray[np.float64],
    upper: NDArray[np.float64],
    soft: NDArray[np.float64],
    clock: Clock,
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Minimise t with each form at most `soft` * t. Returns the inputs and the multipliers."""
    matrix = sparse.csr_array(np.column_stack([forms[:, 1:], -soft]))
    solver = highspy.Highs()
    solver.silent()
    solver.setOptionValue("time_limit", clock.left())
    solver.setOptionValue("presolve", "off")
    for tolerance in ("primal_feasibility_tolerance", "dual_feasibility_tolerance"):
        solver.setOptionValue(tolerance, 1e-10)
    solver.addVars(len(lower) + 1, np.append(lower, -np.inf), np.append(upper, np.inf))
    solver.changeColCost(len(lower), 1.0)
    unbounded = np.full(len(forms), -np.inf)
    solver.addRows(
        len(forms), unbounded, -forms[:, 0], matrix.nnz, matrix.indptr, matrix.indices, matrix.data
    )
    solver.run()
    solution = solver.getSolution()
    x, duals = np.array(solution.col_value[:-1]), -np.array(solution.row_dual)
    return (x, duals) if (len(x), len(duals)) == (len(lower), len(forms)) else (lower, 0 * soft)
