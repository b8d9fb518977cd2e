"""Parts of the verifier's work that those who build many queries need on their own."""

import math
from fractions import Fraction
from itertools import product

import numpy as np
from numpy.typing import NDArray

from layerproof.errors import QueryError
from layerproof.network import Network
from layerproof.verify._endings import before_ending
from layerproof.verify._expand import expand
from layerproof.verify._formula import Atom, Box, Case
from layerproof.verify._logic import Formula, Junction, resolve
from layerproof.verify._query import Query
from layerproof.verify._search import Clock, Undecidable, compile_cases

MAX_OUTPUT_CASES = 4096


def neuron_bounds(
    network: Network, lower: NDArray[np.float64], upper: NDArray[np.float64]
) -> list[NDArray[np.float64]]:
    """For each source, certified bounds (2, size) on its values over a box of inputs."""
    case = Case(Box(lower, upper, ()), ())
    try:
        problem, low, high, _ = compile_cases(network, [case], (), "cpu", Clock(math.inf))
    except Undecidable as error:
        raise QueryError(str(error)) from None
    ends = np.concatenate([low.numpy(), high.numpy()])
    return [ends[:, span].clip(0) if at else ends[:, span] for at, span in enumerate(problem.spans)]


def boxes_of(query: Query, network: Network) -> tuple[list[NDArray[np.float64]], set[str]]:
    """Boxes (2, inputs) that cover a query, and the kinds of variable in its other constraints."""
    cases = expand(query, network).cases
    boxes = [np.array([box.lower, box.upper]) for box in dict.fromkeys(case.box for case in cases)]
    return boxes, {v.kind for case in cases for atom in case.atoms for v in atom.coefficients}


def output_cases(query: Query, ending: str | None, room: Fraction) -> list[list[Atom]]:
    """A query on outputs alone as an `or` of `and`s, restated on what enters the ending.

    A comparison with a number that the ending squashes is first loosened by `room`.
    """

    def cases(formula: Formula) -> list[list[Atom]]:
        formula = resolve(formula)
        if isinstance(formula, Junction):
            if formula.cases > MAX_OUTPUT_CASES:
                raise QueryError(f"the condition has more than {MAX_OUTPUT_CASES} alternatives")
            parts = list(map(cases, formula.parts))
            if not formula.every:
                return [case for part in parts for case in part]
            return [[atom for case in chosen for atom in case] for chosen in product(*parts)]
        if not isinstance(formula, Atom) or any(v.kind != "output" for v in formula.coefficients):
            raise QueryError("a conclusion can only speak of the outputs")
        if ending and len(formula.coefficients) == 1:
            (weight,) = formula.coefficients.values()
            formula = Atom(formula.coefficients, formula.bound + room * abs(weight), formula.strict)
        atom = before_ending(formula, ending) if ending else formula
        return [[atom]] if isinstance(atom, Atom) else [[]] * atom

    return cases(query.formula)
