"""What a query says, in exact numbers."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Variable(NamedTuple):
    """One number in a network. `position` counts through the flattened tensor."""

    kind: Literal["input", "output", "pre", "post", "tensor"]
    """pre and post: before and after a ReLU."""
    position: int
    layer: int | str = 0
    """For pre and post, the model's own ReLU layers counted from 1. For tensor, its name."""


@dataclass(frozen=True, eq=False)
class Atom:
    """sum(coefficient * variable) <= bound, or < bound if strict."""

    coefficients: Mapping[Variable, Fraction]
    bound: Fraction
    strict: bool = False


@dataclass(frozen=True, eq=False)
class Box:
    """Finite bounds on every input. The floats enclose the exact bounds."""

    lower: NDArray[np.float64]
    upper: NDArray[np.float64]
    atoms: tuple[Atom, ...]
    """The exact bounds, strict ones included, each on one input. Those given as floats, in arrays
    or by a .nnet header, have no atom: the box is the floats and the atoms together."""


@dataclass(frozen=True, eq=False)
class Case:
    """One disjunct of a query: is there an input in the box that satisfies all of the atoms?

    Outputs are those before any final softmax, sigmoid or tanh. Every input that satisfies the
    query satisfies one of its cases. Cases share equal boxes and atoms as the same objects.
    """

    box: Box
    atoms: tuple[Atom, ...]
