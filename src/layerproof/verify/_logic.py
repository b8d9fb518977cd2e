"""And, or and not over atoms. Negation is pushed down to the atoms as a formula is built."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from layerproof.errors import QueryError
from layerproof.verify._formula import Atom, Variable

MAX_DEPTH = 100
MAX_CASES = 100_000
SIGNS = (Fraction(-1), Fraction(1))
"""By side: a lower bound on x is kept as an upper bound on -x."""


@dataclass(frozen=True, eq=False)
class Bounds:
    """SIGNS[side] * input <= limit for many inputs, where inner <= limit <= outer."""

    side: int
    positions: NDArray[np.intp]
    inner: NDArray[np.float64]
    outer: NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Junction:
    """An `and` if `every`, and otherwise an `or`. `join` makes one."""

    every: bool
    parts: tuple["Formula", ...]
    depth: int
    cases: int
    """How many disjuncts it expands to, counted no further than just past MAX_CASES."""


@dataclass(frozen=True, eq=False)
class Dual:
    """A formula with a negation of its own, so that a tie can satisfy both."""

    formula: "Formula"
    negation: "Formula"


Formula: TypeAlias = Atom | Bounds | Junction | Dual

TRUE = Junction(True, (), 0, 1)
FALSE = Junction(False, (), 0, 0)


def resolve(formula: Formula) -> Atom | Bounds | Junction:
    while isinstance(formula, Dual):
        formula = formula.formula
    return formula


def join(every: bool, parts: Iterable[Formula]) -> Formula:
    neutral, absorbing = (TRUE, FALSE) if every else (FALSE, TRUE)
    flat: list[Formula] = []
    depth, cases = 1, neutral.cases
    for part in parts:
        inner = resolve(part)
        if inner is absorbing:
            return absorbing
        if not isinstance(inner, Junction):
            flat.append(part)
            cases += not every
            continue
        merges = inner is part and inner.every == every
        flat.extend(inner.parts if merges else (part,))
        depth = max(depth, inner.depth + (not merges))
        cases = min(cases * inner.cases if every else cases + inner.cases, MAX_CASES + 1)
    if len(flat) < 2:
        return flat[0] if flat else neutral
    if depth > MAX_DEPTH:
        raise QueryError(f"`and` and `or` alternate more than {MAX_DEPTH} levels deep")
    return Junction(every, tuple(flat), depth, cases)


def negate(formula: Formula) -> Formula:
    if isinstance(formula, Atom):
        opposite = {variable: -weight for variable, weight in formula.coefficients.items()}
        return Atom(opposite, -formula.bound, not formula.strict)
    if isinstance(formula, Junction):
        return join(not formula.every, [negate(part) for part in formula.parts])
    if isinstance(formula, Dual):
        return Dual(formula.negation, formula.formula)
    limits = zip(formula.positions.tolist(), formula.inner.tolist(), strict=True)
    beyond = [
        bound_atom(1 - formula.side, position, Fraction(-limit), strict=True)
        for position, limit in limits
        if limit < math.inf
    ]
    return Dual(join(False, beyond), formula)


def bound_atom(side: int, position: int, limit: Fraction, strict: bool = False) -> Atom:
    """SIGNS[side] * input <= limit"""
    return Atom({Variable("input", position): SIGNS[side]}, limit, strict)


def is_bound(formula: Formula) -> bool:
    """Whether it only bounds inputs, each on its own."""
    if isinstance(formula, Atom):
        return len(formula.coefficients) == 1 and next(iter(formula.coefficients)).kind == "input"
    return isinstance(formula, Bounds)


def conjuncts(formula: Formula) -> tuple[Formula, ...]:
    formula = resolve(formula)
    return formula.parts if isinstance(formula, Junction) and formula.every else (formula,)
