"""Operators that several formats share, in terms of affine maps and ReLU."""

import math
from collections.abc import Sequence

import numpy as np

from layerproof.errors import ModelError
from layerproof.network._builder import Operand, Value, derive, lift, relu, weighted_sum, weights

UNBOUNDED = float(np.finfo(np.float32).max)
"""What exporters write for the missing bound of a clip."""


def check_precision(bits: int, input_bits: int) -> None:
    """Refuse a float with a shorter fraction than both float32 and the input have.

    Rounding in those is the model's ordinary error. Anything coarser is quantisation.
    """
    if bits < min(input_bits, np.finfo(np.float32).nmant):
        raise ModelError(
            "it casts to a type that is narrower than the input's, and such rounding is not "
            "linear; use one precision throughout"
        )


def multiply(a: Operand, b: Operand) -> Value:
    return b.scaled(a) if isinstance(b, Value) else lift(a).scaled(b)


def matmul(a: Operand, b: Operand) -> Value:
    """As numpy's. At most one side depends on the input."""
    on_right = isinstance(b, Value)
    x, factors = (lift(b), weights(a)) if on_right else (lift(a), weights(b))
    left, right = (factors, x.indices) if on_right else (x.indices, factors)
    rows = np.atleast_2d(left)
    columns = right[None] if right.ndim == 1 else right.swapaxes(-1, -2)
    if rows.shape[-1] != columns.shape[-1]:
        raise ModelError(f"shapes {left.shape} and {right.shape} cannot be multiplied")
    batch = np.broadcast_shapes(rows.shape[:-2], columns.shape[:-2])
    shape = batch + left.shape[-2:-1] + right.shape[-1:] * (right.ndim > 1)
    if x.size == rows.shape[-1]:  # One vector, as in most dense layers.
        matrix = (rows if on_right else columns).reshape(-1, x.size)
        return derive(shape, lambda affine: affine.mapped(matrix), x, cost=matrix.size)
    rows, columns = rows[..., :, None, :], columns[..., None, :, :]
    return weighted_sum(x, *((columns, rows) if on_right else (rows, columns))).reshape(shape)


def gemm(a: Operand, b: Operand, c: Operand | None, alpha: float, beta: float) -> Value:
    """alpha a @ b + beta c."""
    result = matmul(a, b).scaled(alpha)
    return result if c is None else result + lift(c).scaled(beta)


def per_channel(values: Operand, x: Value) -> np.ndarray:
    """A vector, shaped to broadcast along axis 1 of `x`."""
    return weights(values).reshape(-1, *[1] * (len(x.shape) - 2))


def batch_norm(
    x: Value, scale: Operand, shift: Operand, mean: Operand, variance: Operand, epsilon: float
) -> Value:
    with np.errstate(all="ignore"):
        factors = per_channel(scale, x) / np.sqrt(per_channel(variance, x) + epsilon)
    return (x - per_channel(mean, x)).scaled(factors, inexact=True) + per_channel(shift, x)


def leaky_relu(x: Value, slope: Operand, name: str) -> Value:
    positive = relu(x, name)
    return positive + (x - positive).scaled(slope)


def absolute(x: Value) -> Value:
    return relu(x).scaled(2.0) - x


def maximum(a: Operand, b: Operand) -> Value:
    """a + relu(b - a), where `a` is the constant if there is one, so that no layer is bypassed."""
    a, b = (a, b) if isinstance(b, Value) else (b, a)
    return relu(lift(b) - a) + a


def minimum(a: Operand, b: Operand) -> Value:
    return -maximum(*(-x if isinstance(x, Value) else -weights(x) for x in (a, b)))


def clip(x: Value, low: Operand | None, high: Operand | None) -> Value:
    if low is not None and (isinstance(low, Value) or not np.all(low <= -UNBOUNDED)):
        x = maximum(x, low)
    if high is not None and (isinstance(high, Value) or not np.all(high >= UNBOUNDED)):
        x = minimum(x, high)
    return x


def along(x: Value, axes: Sequence[int] | None, keep: bool) -> np.ndarray:
    """The groups of indices, on the last axis, of a reduction over these axes, or else over all."""
    rank = len(x.shape)
    chosen = sorted(range(rank)[axis] for axis in axes or range(rank))
    shape = [
        1 if axis in chosen else n for axis, n in enumerate(x.shape) if keep or axis not in chosen
    ]
    moved = np.moveaxis(x.indices, chosen, range(rank - len(chosen), rank))
    return moved.reshape(*shape, math.prod(x.shape[axis] for axis in chosen))


def average(x: Value, groups: np.ndarray) -> Value:
    """The mean of each group of indices on the last axis, leaving out negative ones."""
    return weighted_sum(x, groups) / np.asarray((groups >= 0).sum(-1))


def largest(x: Value, groups: np.ndarray) -> Value:
    """The maximum of each group of indices on the last axis, leaving out negative ones.

    Each ReLU layer halves the groups, by max(a, b) = a + relu(b - a).
    """
    shape, counts = groups.shape[:-1], (groups >= 0).sum(-1)
    if not counts.all():
        raise ModelError("a window holds nothing but padding")
    # With the padding last, only an odd one out goes without a partner, and it needs no neuron.
    groups = np.take_along_axis(groups, np.argsort(groups < 0, -1, kind="stable"), -1)
    groups = groups.reshape(counts.size, -1)[:, : counts.max()]
    while groups.shape[1] > 1:
        groups = np.pad(groups, [(0, 0), (0, groups.shape[1] % 2)], constant_values=-1)
        a, b = groups[:, 0::2], groups[:, 1::2]
        excess = relu(x.take(b[b >= 0]) - x.take(a[b >= 0]))
        x = x.take(a[a >= 0]) + weighted_sum(excess, _numbered(b >= 0)[a >= 0][:, None])
        groups = _numbered(a >= 0)
    return x.take(groups.reshape(shape))


def smallest(x: Value, groups: np.ndarray) -> Value:
    return -largest(-x, groups)


def _numbered(mask: np.ndarray) -> np.ndarray:
    return np.where(mask, mask.cumsum(dtype=np.int32).reshape(mask.shape) - 1, -1)
