"""Bounds on inputs that follow from constraints on several at once, such as x0 + x1 <= 1."""

from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from layerproof.verify._formula import Atom
from layerproof.verify._logic import SIGNS, bound_atom
from layerproof.verify._region import Region


def implied_bounds(
    region: Region, atoms: Sequence[Atom], check_time: Callable[[], None]
) -> list[Atom]:
    """A bound for each side that the region leaves open, or none if some side has none.

    An LP proposes multipliers m >= 0 for the rows A x <= b, and the rest is exact. With
    r = t - A'm, the target t.x is at most m.b + |r|_1 M, where M = max |x_i|. Taken over all
    sides this gives M <= B + max |r|_1 M, where B is the largest m.b or known bound.
    """
    from scipy import optimize, sparse

    rows = [atom for atom in atoms if all(v.kind == "input" for v in atom.coefficients)]
    known = np.isfinite(region.outer)
    if not rows:
        return []
    rows += [bound_atom(s, p, region.limit(s, p).value) for s, p in np.argwhere(known).tolist()]
    matrix = sparse.dok_array((known.shape[1], len(rows)))
    for index, row in enumerate(rows):
        for variable, weight in row.coefficients.items():
            matrix[variable.position, index] = float(weight)
    matrix, costs = matrix.tocsc(), [float(row.bound) for row in rows]
    found: dict[tuple[int, int], tuple[Fraction, Fraction]] = {}
    for side, position in np.argwhere(~known).tolist():
        check_time()
        target = np.zeros(known.shape[1])
        target[position] = SIGNS[side]
        solution = optimize.linprog(costs, A_eq=matrix, b_eq=target)
        if not solution.success:
            return []
        value, residue = Fraction(0), {position: SIGNS[side]}
        for index in np.flatnonzero(solution.x > 0).tolist():
            multiplier = Fraction(solution.x[index])
            value += multiplier * rows[index].bound
            for (_, at, _), weight in rows[index].coefficients.items():
                residue[at] = residue.get(at, Fraction(0)) - multiplier * weight
        found[side, position] = value, sum(map(abs, residue.values()), Fraction(0))
    worst = max(error for _, error in found.values())
    if worst >= 1:
        return []
    largest = Fraction(region.outer[known].max(initial=0.0))
    reach = max(largest, *(value for value, _ in found.values())) / (1 - worst)
    return [bound_atom(*key, value + error * reach) for key, (value, error) in found.items()]
