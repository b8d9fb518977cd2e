"""Settle a subproblem in rational arithmetic, for when its optimum is 0 to within rounding."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from layerproof.network import Affine, Network
from layerproof.verify._formula import Case
from layerproof.verify._search.compile import affine_of
from layerproof.verify._search.settings import Clock

Rationals: TypeAlias = NDArray[Any]

MAX_PRODUCTS, MAX_TABLE, MAX_UNSTABLE = 100_000, 12_000, 24
_rational = np.vectorize(Fraction, otypes=[object])


def can_settle(network: Network, case: Case, unstable: int) -> bool:
    """The stored weights must be the true ones, and few enough to multiply in Python."""
    affines = [layer.pre for layer in network.layers]
    tensors = {v._replace(position=0) for atom in case.atoms for v in atom.coefficients}
    affines += [affine_of(network, tensor) for tensor in tensors]
    weights = sum(term.shape[0] * term.shape[1] for a in affines for term in a.terms.values())
    unknowns = network.input_size + unstable
    rows = 3 * unknowns + len(case.atoms) + sum(layer.pre.size for layer in network.layers)
    small = weights * unknowns <= MAX_PRODUCTS and rows * unknowns <= MAX_TABLE
    small &= unstable <= MAX_UNSTABLE
    return small and all(affine.exact for affine in affines)


def feasible_point(
    network: Network,
    case: Case,
    lower: NDArray[np.float64],
    upper: NDArray[np.float64],
    clock: Clock,
) -> list[Fraction] | None:
    """An input that satisfies the case within these bounds on all variables.

    An unstable neuron's output is a further unknown, within its triangle. So None is always final,
    but an input is a true solution only where every neuron is stable.
    """
    count = network.input_size
    unknowns = count + int(((lower < 0) & (upper > 0))[count:].sum())
    # A form is a constant, and then coefficients: of each input's distance from its lower bound,
    # and of each unstable neuron's output. All of those are at least 0.
    units = _rational(np.eye(1 + unknowns))
    one, spare = units[0], iter(units[1 + count :])
    inputs = units[1 : 1 + count] + np.outer(_rational(lower[:count]), one)
    sources, forms = [inputs], list(inputs - np.outer(_rational(upper[:count]), one))
    ranges = zip(_rational(lower)[count:], _rational(upper)[count:], strict=True)
    for layer in network.layers:
        clock.left()
        outputs = []
        for z, (low, high) in zip(_forms(layer.pre, sources), ranges, strict=False):
            if low < 0 < high:
                outputs.append(h := next(spare))
                forms += [z - h, h * (high - low) - (z - low * one) * high]
            else:
                outputs.append(z if high > 0 else 0 * one)
                forms.append(-z if high > 0 else z)
        sources.append(np.array(outputs))
    strict, tensors = [False] * len(forms), {}
    for atom in (*case.box.atoms, *case.atoms):
        form = -atom.bound * one
        for variable, coefficient in atom.coefficients.items():
            if (tensor := variable._replace(position=0)) not in tensors:
                tensors[tensor] = _forms(affine_of(network, tensor), sources)
            form = form + coefficient * tensors[tensor][variable.position]
        forms.append(form)
        strict.append(atom.strict)
    distances = _simplex(np.array(forms), strict, clock)
    return None if distances is None else list(inputs[:, 0] + distances[:count])


def _forms(affine: Affine, sources: Sequence[Rationals]) -> Rationals:
    total = _rational(np.outer(affine.bias, np.eye(sources[0].shape[1])[0]))
    for source, term in affine.terms.items():
        total = total + _rational(sparse.csr_array(term).toarray()) @ sources[source]
    return np.asarray(total)


def _simplex(forms: Rationals, strict: Sequence[bool], clock: Clock) -> Rationals | None:
    """Some x >= 0 at which every form is at most 0, or below 0 where strict.

    The dual simplex method with Bland's rule. Row i of the table gives a basic variable as
    c + d * delta + a . (the others), where delta is an infinitesimal that makes bounds strict.
    """
    count = forms.shape[1] - 1
    table = np.column_stack([-forms[:, 0], _rational(-np.array(strict, int)), -forms[:, 1:]])
    free, basic = list(range(count)), list(range(count, count + len(forms)))
    while short := [row for row in range(len(basic)) if tuple(table[row, :2]) < (0, 0)]:
        clock.left()
        row = min(short, key=basic.__getitem__)
        if not (helpful := [at for at in range(count) if table[row, 2 + at] > 0]):
            return None
        at = min(helpful, key=free.__getitem__)
        pivot, factors = table[row, 2 + at], table[:, 2 + at].copy()
        solved = -table[row] / pivot
        solved[2 + at] = 1 / pivot
        table[:, 2 + at] = Fraction(0)
        for other in np.flatnonzero(factors):
            clock.left()
            table[other] += factors[other] * solved
        table[row], basic[row], free[at] = solved, free[at], basic[row]
    delta = min([Fraction(1), *(c / -d for c, d in table[:, :2] if d < 0)]) / 2
    values = dict(zip(basic, table[:, 0] + delta * table[:, 1], strict=True))
    return np.array([values.get(variable, Fraction(0)) for variable in range(count)])
