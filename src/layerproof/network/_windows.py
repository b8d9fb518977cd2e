"""Convolution and pooling, in any number of dimensions, as sums and maxima over windows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from layerproof.errors import ModelError
from layerproof.network._builder import Operand, Value, weighted_sum, weights
from layerproof.network._matrices import check_size
from layerproof.network._operators import average, largest, per_channel

PADDING, OVERHANG = -1, -2


@dataclass(frozen=True)
class Window:
    """A window that slides over the last axes of a tensor. Each field has an entry for each."""

    kernel: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    before: Sequence[int]
    after: Sequence[int]
    ceil: bool = False
    """A last window may hang over the padding's edge, unless it would start in the padding."""

    def over(self, x: Value) -> np.ndarray:
        """(..., *positions, window size): indices into `x`, or else `PADDING` or `OVERHANG`."""
        rank = len(self.kernel)
        spans = [(k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True)]
        pads = list(zip(self.before, self.after, strict=True))
        counts, overhangs = [], []
        for n, span, stride, pad in zip(x.shape[-rank:], spans, self.strides, pads, strict=True):
            room = n + sum(pad) - span
            count = room // stride + 1
            count += bool(self.ceil and room % stride and count * stride < n + pad[0])
            counts.append(count)
            overhangs.append((0, max(0, (count - 1) * stride - room)))
        check_size(math.prod([*x.shape[:-rank], *counts, *self.kernel]))
        others = [(0, 0)] * (len(x.shape) - rank)
        indices = np.pad(x.indices, others + pads, constant_values=PADDING)
        indices = np.pad(indices, others + overhangs, constant_values=OVERHANG)
        views = sliding_window_view(indices, spans, tuple(range(-rank, 0)))
        steps = (*[1] * len(others), *self.strides, *self.dilations)
        chosen = views[tuple(slice(None, None, step) for step in steps)]
        return chosen.reshape(*x.shape[:-rank], *counts, -1)


def convolve(x: Value, kernel: Operand, bias: Operand | None, window: Window, groups: int) -> Value:
    """x: (N, C, ...), kernel: (filters, C / groups, ...)."""
    kernel = weights(kernel)
    filters, depth = kernel.shape[:2]
    if len(x.shape) != kernel.ndim or x.shape[1] != depth * groups:
        raise ModelError(f"a kernel of shape {kernel.shape} does not fit inputs of shape {x.shape}")
    indices = window.over(x)
    rows, _, *positions, size = indices.shape
    # Both become (N, group, filter of the group, position, channel of the group and place).
    indices = indices.reshape(rows, groups, depth, -1, size).swapaxes(2, 3)
    indices = indices.reshape(rows, groups, 1, -1, depth * size)
    result = weighted_sum(x, indices, kernel.reshape(groups, -1, 1, depth * size))
    result = result.reshape((rows, filters, *positions))
    return result if bias is None else result + per_channel(bias, result)


def max_pool(x: Value, window: Window) -> Value:
    return largest(x, window.over(x))


def average_pool(
    x: Value, window: Window, count_padding: bool, divisor: int | None = None
) -> Value:
    indices = window.over(x)
    counted = indices >= (PADDING if count_padding else 0)
    return weighted_sum(x, indices) / (divisor or counted.sum(-1))


def adaptive_average_pool(x: Value, sizes: Sequence[int]) -> Value:
    """Along an axis of n, cell i of m is the mean from floor(i n / m) to ceil((i + 1) n / m)."""
    for axis, size in enumerate(sizes, len(x.shape) - len(sizes)):
        length, cells = x.shape[axis], np.arange(size)[:, None]
        starts, stops = cells * length // size, -(-(cells + 1) * length // size)
        places = starts + np.arange((stops - starts).max())
        indices = np.moveaxis(x.indices, axis, -1)[..., np.minimum(places, length - 1)]
        x = average(x, np.moveaxis(np.where(places < stops, indices, PADDING), -2, axis))
    return x
