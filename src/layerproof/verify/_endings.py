"""Restates an atom on a model's outputs as one on what enters its last, nonlinear, operator."""

import math
from fractions import Fraction

from layerproof.errors import QueryError
from layerproof.verify._formula import Atom
from layerproof.verify._logic import SIGNS

RANGES = {"sigmoid": (0, 1), "tanh": (-1, 1)}


def before_ending(atom: Atom, ending: str) -> Atom | bool:
    """An atom that holds wherever this one does, or its truth value if that is fixed."""
    weights = [weight for v, weight in atom.coefficients.items() if v.kind == "output"]
    if not weights:
        return atom
    if len(weights) == len(atom.coefficients):
        # Each of these endings keeps the order of the outputs.
        if len(weights) == 2 and sum(weights) == 0 and atom.bound == 0:
            return atom
        if len(weights) == 1 and ending in RANGES:
            return _invert(atom, ending)
    allowed = "with another output or with a number" if ending in RANGES else "with another output"
    raise QueryError(
        f"the network ends in {ending}, so an output can only be compared {allowed}; "
        f"for other constraints, export it without the {ending}"
    )


def _invert(atom: Atom, ending: str) -> Atom | bool:
    ((variable, weight),) = atom.coefficients.items()
    upper, threshold, (low, high) = weight > 0, atom.bound / weight, RANGES[ending]
    if not low < threshold < high:
        return (threshold >= high) == upper
    # sigmoid(z) = t at z = log(t / (1 - t)), and tanh(z) = t at z = log((1 + t) / (1 - t)) / 2.
    odds = (threshold - low) / (high - threshold)
    top, bottom = math.log(odds.numerator), math.log(odds.denominator)
    error = Fraction(top + bottom) / 2**48  # 16 ulps of each logarithm; none where both are 0.
    limit = SIGNS[upper] * (Fraction(top) - Fraction(bottom)) + error
    return Atom({variable: SIGNS[upper]}, limit / (high - low), atom.strict)
