"""Symbolic tensors, on which importers run a model, and the `Network` that they add up to.

A `Value` only records how to make its matrices. So an unknown operator or an oversized model is
refused before any is made, and nothing is made that the output does not need.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np
from scipy.sparse import csr_array

from layerproof.errors import ModelError, describe
from layerproof.network._affine import Affine
from layerproof.network._matrices import check_size, compact, diagonal, entries
from layerproof.network._network import Ending, Network, Relu

Shape: TypeAlias = tuple[int, ...]
Constant: TypeAlias = np.ndarray | float


@dataclass(frozen=True, eq=False)
class _Step:
    make: Callable[..., Affine]
    """From the affine function of each operand."""
    operands: tuple["_Step", ...]
    cost: int
    """About how many non-zeros it adds."""
    layer: tuple[str | None, Shape] | None = None
    """The name and the shape of the ReLU layer that follows `make`, if one does."""
    order: int = field(default_factory=itertools.count().__next__)


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor that depends on the input. Arithmetic broadcasts as in numpy."""

    shape: Shape
    step: _Step
    ending: Ending | None = None
    ended_at: str = ""
    """The name of the node that applies the ending."""

    __array_ufunc__ = None  # Keeps numpy from taking a Value for an element.

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def indices(self) -> np.ndarray:
        """The flat position of each element."""
        return np.arange(self.size, dtype=np.int32).reshape(self.shape)

    def reshape(self, shape: Sequence[int]) -> "Value":
        return replace(self, shape=np.empty(self.size, bool).reshape(shape).shape)

    def take(self, indices: np.ndarray) -> "Value":
        """The elements at these flat positions, in their shape."""
        if indices.size == self.size and (indices.ravel() == np.arange(self.size)).all():
            return replace(self, shape=indices.shape)
        return derive(indices.shape, lambda x: x.rows(indices), self)

    def broadcast(self, shape: Shape) -> "Value":
        if math.prod(shape) == self.size:
            return replace(self, shape=shape)
        check_size(math.prod(shape))
        return self.take(np.broadcast_to(self.indices, shape))

    def scaled(self, factors: "Operand", *, inexact: bool = False) -> "Value":
        values = weights(factors)
        shape = np.broadcast_shapes(self.shape, values.shape)
        if not inexact and (values == 1).all():
            return self.broadcast(shape)
        return derive(
            shape,
            lambda x: x.mapped(diagonal(np.broadcast_to(values, shape).flatten()), inexact=inexact),
            self.broadcast(shape),
        )

    def __add__(self, other: "Operand") -> "Value":
        other = lift(other)
        shape = np.broadcast_shapes(self.shape, other.shape)
        return derive(shape, Affine.__add__, self.broadcast(shape), other.broadcast(shape))

    def __neg__(self) -> "Value":
        return derive(self.shape, Affine.__neg__, self)

    def __sub__(self, other: "Operand") -> "Value":
        return self + -lift(other)

    def __truediv__(self, other: "Operand") -> "Value":
        divisors = weights(other)
        with np.errstate(all="ignore"):
            factors = 1 / divisors
        return self.scaled(factors, inexact=bool((np.abs(np.frexp(divisors)[0]) != 0.5).any()))


Operand: TypeAlias = Value | Constant


def weights(operand: Operand) -> np.ndarray:
    """A constant, in float64, which holds every narrower float exactly."""
    if isinstance(operand, Value):
        raise ModelError("a factor or a parameter depends on the input, which is not linear")
    values = np.asarray(operand, np.float64)
    if not np.isfinite(values).all():
        raise ModelError("a weight is NaN or infinite, or a divisor is zero")
    return values


def lift(operand: Operand) -> Value:
    """A constant as a `Value`, so that arithmetic on it accounts for rounding."""
    if isinstance(operand, Value):
        return operand
    values = weights(operand)
    return derive(values.shape, lambda: Affine.constant(values))


def variable(shape: Shape) -> Value:
    """The input."""
    return derive(shape, lambda: Affine.source(0, math.prod(shape)), cost=math.prod(shape))


def derive(shape: Shape, make: Callable[..., Affine], *operands: Value, cost: int = 0) -> Value:
    """The value that `make` gives on the operands' affine functions."""
    check_size(cost)
    for operand in operands:
        if operand.ending:
            raise ModelError(
                f"it reads the {operand.ending} of node {operand.ended_at!r}, which is not "
                "piecewise linear, and so can only be the last operation"
            )
    return Value(shape, _Step(make, tuple(operand.step for operand in operands), cost))


def relu(x: Value, name: str | None = None) -> Value:
    """A new layer. It has a name if it is the model's own."""
    pre = derive(x.shape, lambda affine: affine, x, cost=x.size)
    return Value(x.shape, replace(pre.step, layer=(name, x.shape)))


def end(x: Value, ending: Ending, node: str, together: int | None = None) -> Value:
    """Apply a function that may only come last. A softmax is over `together` elements at a time."""
    if together not in (None, x.size):
        raise ModelError("a softmax must be over all outputs together")
    return replace(derive(x.shape, lambda affine: affine, x), ending=ending, ended_at=node)


def rearranged(move: Callable[..., Sequence[np.ndarray]], *operands: Operand) -> list[Value]:
    """The results of any operator that only moves elements: run it on their indices.

    `move` gets a float64 array for each operand. They number all elements, from 0.
    """
    values = [lift(operand) for operand in operands]
    starts = list(itertools.accumulate((value.size for value in values), initial=0))
    whole = values[0]
    if len(values) > 1:
        whole = derive((starts[-1],), lambda *parts: Affine.stack(parts), *values)
    moved = move(*(v.indices + np.float64(at) for v, at in zip(values, starts, strict=False)))
    return [whole.take(np.asarray(indices).astype(np.intp)) for indices in moved]


def weighted_sum(x: Value, indices: np.ndarray, factors: Constant = 1.0) -> Value:
    """Sum factors * x.flat[indices] over the last axis, leaving out negative indices.

    The two broadcast together, and an index occurs once in a sum at most.
    """
    shape = np.broadcast_shapes(indices.shape, np.shape(factors))

    def make(affine: Affine) -> Affine:
        kept = np.broadcast_to((indices >= 0) & (np.asarray(factors) != 0), shape)
        starts = np.append(0, kept.sum(-1).cumsum()).astype(np.int32)
        data, columns = (np.broadcast_to(array, shape)[kept] for array in (factors, indices))
        return affine.mapped(compact(csr_array((data, columns, starts), (len(starts) - 1, x.size))))

    return derive(shape[:-1], make, x, cost=math.prod(shape))


@contextmanager
def at_node(operator: str, name: str) -> Iterator[None]:
    """Name the node in whatever goes wrong. On a malformed model, that can be anything."""
    try:
        yield
    except Exception as error:
        reason = error if isinstance(error, ModelError) else describe(error)
        raise ModelError(f"cannot import {operator} at node {name!r}: {reason}") from error


UNSUPPORTED = "the operator is not piecewise linear, or is not supported"


def build(name: str, x: Value, y: object, tensors: Mapping[str, Value] | None = None) -> Network:
    """The network from `x` to `y`. A first axis of 1 in `x` is the batch, if there are others."""
    if not isinstance(y, Value) or not y.size:
        raise ModelError("its output is not a piecewise-linear function of its input")
    steps = _leading_to(y.step)
    check_size(sum(step.cost for step in steps))
    batched = len(x.shape) > 1 and x.shape[0] == 1

    def unbatched(shape: Shape) -> Shape:
        return shape[1:] if batched and len(shape) > 1 and shape[0] == 1 else shape

    named = {key: value.step for key, value in (tensors or {}).items() if not value.ending}
    last_use = {operand: step for step in steps for operand in step.operands}
    kept = set(named.values())
    made: dict[_Step, Affine] = {}
    layers: list[Relu] = []
    stored = 0
    for step in steps:
        with np.errstate(over="ignore", invalid="ignore"):
            made[step] = affine = step.make(*(made[operand] for operand in step.operands))
        if step.layer or step is y.step:
            _check_finite(affine)
            check_size(stored := stored + sum(entries(t).size for t in affine.terms.values()))
        if step.layer:
            layers.append(Relu(affine, step.layer[0], unbatched(step.layer[1])))
            made[step] = Affine.source(len(layers), affine.size)
        for operand in set(step.operands) - kept:
            if last_use[operand] is step:
                del made[operand]
    return Network(
        name=name,
        input_shape=unbatched(x.shape),
        input_size=x.size,
        output_shape=unbatched(y.shape),
        layers=tuple(layers),
        output=made[y.step],
        ending=y.ending,
        # Copies leave behind what `mapped` has cached.
        tensors={key: replace(made[step]) for key, step in named.items() if step in made},
    )


def _leading_to(last: _Step) -> list[_Step]:
    found, pending = {last}, [last]
    while pending:
        fresh = set(pending.pop().operands) - found
        found |= fresh
        pending += fresh
    return sorted(found, key=lambda step: step.order)


def _check_finite(affine: Affine) -> None:
    parts = [*affine.terms.values(), *affine.term_errors.values(), affine.bias, affine.bias_error]
    if not all(np.isfinite(entries(part)).all() for part in parts):
        raise ModelError("its weights overflow float64 when they are multiplied together")
