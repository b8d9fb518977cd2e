"""A rule for each ATen operator. It gets the call, then every argument of the operator's schema."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

from layerproof.errors import ModelError
from layerproof.network import _operators as ops
from layerproof.network import _windows as windows
from layerproof.network._builder import Operand, Value, end, lift, rearranged, relu, weighted_sum
from layerproof.network._network import Ending

Rule: TypeAlias = Callable[..., Any]

POSITIONS = object()
"""Stands for where each maximum lies, which an operator may return but none may read."""
_DATA = {"self", "other", "src", "source", "tensors", "values"}
"""The arguments whose elements an operator moves, which may be integers beside floats."""


def operator_name(target: Any) -> str:
    """`view` for aten.view.default, and for aten.view_copy.default too."""
    if not str(target).startswith("aten."):
        return str(getattr(target, "__name__", target))
    name = str(target).split(".")[1]
    return name if name == "_to_copy" else name.removesuffix("_copy")


@dataclass(frozen=True)
class Call:
    target: Any
    args: Any
    kwargs: Any
    name: str
    dtype: torch.dtype | None = None
    """Of its result."""

    @property
    def leaves(self) -> list[Any]:
        return tree_leaves((self.args, self.kwargs))

    @property
    def arguments(self) -> list[Any]:
        """With defaults filled in, constant tensors as arrays, and numbers as torch rounds them."""
        rest = self.target._schema.arguments[len(self.args) :]
        given = [*self.args, *(self.kwargs.get(a.name, a.default_value) for a in rest)]
        if self.dtype in (torch.float32, torch.float16):
            given = tree_map_only(
                float, lambda x: torch.tensor(x, dtype=torch.float32).item(), given
            )
        return list(tree_map_only(Tensor, _array, given))


def _array(tensor: Tensor) -> np.ndarray:
    return np.array(tensor.double().numpy(force=True))


def _move(call: Call, *_: Any) -> Value | list[Value]:
    """Floating-point tensors are what is moved, once data has become so. Others select from it."""
    given = [
        tree_map_only(Tensor, Tensor.double, value) if argument.name in _DATA else value
        for argument, value in zip(call.target._schema.arguments, call.args, strict=False)
    ]
    leaves, structure = tree_flatten((given, call.kwargs))
    leaves = [leaf.cpu() if isinstance(leaf, Tensor) else leaf for leaf in leaves]
    moved = {
        at: leaf if isinstance(leaf, Value) else _array(leaf)
        for at, leaf in enumerate(leaves)
        if isinstance(leaf, Value) or (isinstance(leaf, Tensor) and leaf.is_floating_point())
    }
    several = str(call.target._schema.returns[0].type) != "Tensor"

    def run(*indices: np.ndarray) -> list[np.ndarray]:
        for at, array in zip(moved, indices, strict=True):
            leaves[at] = torch.as_tensor(array)
        args, kwargs = tree_unflatten(leaves, structure)
        result = call.target(*args, **kwargs)
        return [part.numpy() for part in (result if several else [result])]

    results = rearranged(run, *moved.values())
    return results if several else results[0]


def _view(call: Call, x: Value, shape: Any) -> Value | list[Value]:
    if isinstance(shape, torch.dtype):
        raise ModelError("reading a tensor's bits as another type is not linear")
    return _move(call)


def _pad(call: Call, x: Value, pads: Sequence[int], fill: float) -> Value:
    """The fill is element 0, so padding the indices with zeros puts it in place."""
    return rearranged(lambda _, at: [call.target(torch.from_numpy(at), pads).numpy()], fill, x)[0]


def _nearest(call: Call, x: Value, *_: Any) -> Value:
    """Which element is nearest is worked out in the tensor's precision, so the indices have it."""
    dtype = torch.float64 if call.dtype == torch.float64 else torch.float32
    if x.size * torch.finfo(dtype).eps > 2:
        raise ModelError("its input is too large to number in float32")
    indices = call.target(torch.from_numpy(x.indices).to(dtype), *call.args[1:], **call.kwargs)
    return x.take(indices.long().numpy())


def _blank(call: Call, *_: Any) -> Any:
    """A constant that takes only its shape or its type from a tensor."""
    args = tree_map_only(Value, lambda x: torch.zeros(x.shape, dtype=call.dtype), call.args)
    return call.target(*args, **call.kwargs)


def _cast(_: Call, x: Value, dtype: torch.dtype | None, *rest: Any) -> Value:
    if dtype is not None and not dtype.is_floating_point:
        raise ModelError("only a cast between floating-point types is linear")
    return x


def _divide(_: Call, a: Operand, b: Operand, rounding: str | None = None) -> Value:
    if rounding:
        raise ModelError("a division that rounds is not linear")
    return lift(a) / b


def _each(values: Sequence[int], rank: int) -> list[int]:
    return list(values) * (rank // len(values))


def _convolution(_: Call, x: Operand, kernel: Any, bias: Operand | None, *settings: Any) -> Value:
    strides, pads, dilations = (_each(s, len(kernel.shape) - 2) for s in settings[:3])
    transposed, _, groups = settings[3:]
    if transposed:
        raise ModelError("a transposed convolution is not supported")
    window = windows.Window(kernel.shape[2:], strides, dilations, pads, pads)
    return windows.convolve(lift(x), kernel, bias, window, groups)


def _window(call: Call, *settings: Sequence[int], ceil: bool) -> windows.Window:
    rank = 3 if "3d" in operator_name(call.target) else 2
    kernel, strides, pads, dilations = (_each(s or settings[0], rank) for s in settings)
    return windows.Window(kernel, strides, dilations, pads, pads, ceil)


def _max_pool(call: Call, x: Value, *settings: Any) -> list[Any]:
    return [windows.max_pool(x, _window(call, *settings[:4], ceil=settings[4])), POSITIONS]


def _average_pool(call: Call, x: Value, *settings: Any) -> Value:
    ceil, count_padding, divisor = settings[3:]
    window = _window(call, *settings[:3], [1], ceil=ceil)
    return windows.average_pool(x, window, count_padding, divisor)


def _batch_norm(_: Call, x: Value, scale: Any, shift: Any, *rest: Any) -> list[Any]:
    if len(rest) > 4 and rest[2]:
        raise ModelError("it uses the statistics of each batch, which is not linear")
    scale, shift = (1.0 if scale is None else scale), (0.0 if shift is None else shift)
    return [ops.batch_norm(x, scale, shift, rest[0], rest[1], rest[-1]), None, None]


def _reduce(reduction: Callable[[Value, np.ndarray], Value]) -> Rule:
    def rule(call: Call, x: Value, axes: Any = None, keep: bool = False, *_: Any) -> Any:
        if isinstance(axes, int):
            return [reduction(x, ops.along(x, [axes], keep)), POSITIONS]
        if isinstance(axes, Value | np.ndarray):
            raise ModelError("use torch.maximum or torch.minimum for two tensors")
        return reduction(x, ops.along(x, axes if isinstance(axes, Sequence) else None, keep))

    return rule


def _scatter(
    _: Call, base: Operand, axis: int, index: np.ndarray, source: Operand, how: str, own: bool
) -> Value:
    """Reduce the elements that are sent to each place, with the base's `own` or where none is."""
    if how not in _REDUCTIONS:
        raise ModelError(f"a scatter with {how} is not piecewise linear")
    base, source = lift(base), lift(source)
    if not index.size:
        return base
    places: list[Any] = list(np.indices(index.shape))
    sent, places[axis] = source.indices[tuple(places)].ravel(), index.astype(np.intp)
    goals = base.indices[tuple(places)].ravel()
    counts, order = np.bincount(goals, minlength=base.size), np.argsort(goals, kind="stable")
    groups = np.full((base.size, counts.max() + 1), -1)
    groups[:, 0] = np.where((counts == 0) | own, np.arange(base.size), -1)
    ranks = np.arange(len(goals)) - (counts.cumsum() - counts)[goals[order]]
    groups[goals[order], ranks + 1] = base.size + sent[order]
    both = rearranged(lambda *parts: [np.concatenate(parts, None)], base, source)[0]
    return _REDUCTIONS[how](both, groups).reshape(base.shape)


def _index_reduce(
    call: Call, base: Operand, axis: int, index: np.ndarray, source: Operand, *how: Any
) -> Value:
    shape = lift(source).shape
    index = index.reshape(-1, *[1] * (len(shape) - 1 - axis % len(shape)))
    return _scatter(call, base, axis, np.broadcast_to(index, shape), source, *how)


def _softmax(ending: Ending) -> Rule:
    return lambda call, x, axis, _: end(x, ending, call.name, x.shape[axis])


_REDUCTIONS: dict[str, Callable[[Value, np.ndarray], Value]] = {
    "sum": weighted_sum,
    "mean": ops.average,
    "amax": ops.largest,
    "amin": ops.smallest,
}
_MOVES = (
    "_unsafe_view", "t", "transpose", "permute", "squeeze", "unsqueeze", "expand", "repeat",
    "slice", "select", "index", "index_select", "gather", "split", "split_with_sizes", "unbind",
    "cat", "stack", "flip", "roll", "where", "copy", "slice_scatter", "select_scatter",
    "reflection_pad1d", "reflection_pad2d", "replication_pad1d", "replication_pad2d",
    "squeeze_", "pixel_shuffle", "pixel_unshuffle",
)  # fmt: skip
_BLANKS = ("zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full")

RULES: dict[str, Rule] = {
    "add": lambda _, a, b, alpha: lift(a) + lift(b).scaled(alpha),
    "sub": lambda _, a, b, alpha: lift(a) - lift(b).scaled(alpha),
    "rsub": lambda _, a, b, alpha: lift(b) - lift(a).scaled(alpha),
    "neg": lambda _, x: -x,
    "mul": lambda _, a, b: ops.multiply(a, b),
    "div": _divide,
    **dict.fromkeys(("mm", "bmm", "mv", "dot"), lambda _, a, b: ops.matmul(a, b)),
    "addmm": lambda _, c, a, b, beta, alpha: ops.gemm(a, b, c, alpha, beta),
    "convolution": _convolution,
    **dict.fromkeys(("native_batch_norm", "_native_batch_norm_legit_no_training"), _batch_norm),
    **dict.fromkeys(("avg_pool2d", "avg_pool3d"), _average_pool),
    **dict.fromkeys(("max_pool2d_with_indices", "max_pool3d_with_indices"), _max_pool),
    "_adaptive_avg_pool2d": lambda _, x, sizes: windows.adaptive_average_pool(x, sizes),
    "sum": _reduce(weighted_sum),
    "mean": _reduce(ops.average),
    **dict.fromkeys(("amax", "max"), _reduce(ops.largest)),
    **dict.fromkeys(("amin", "min"), _reduce(ops.smallest)),
    "scatter_reduce": _scatter,
    "scatter_add": lambda call, base, axis, index, source: _scatter(
        call, base, axis, index, source, "sum", True
    ),
    "index_reduce": _index_reduce,
    "index_add": lambda call, base, axis, index, source, alpha: _index_reduce(
        call, base, axis, index, lift(source).scaled(alpha), "sum", True
    ),
    "relu": lambda call, x: relu(x, call.name),
    "leaky_relu": lambda call, x, slope: ops.leaky_relu(x, slope, call.name),
    "_prelu_kernel": lambda call, x, slope: ops.leaky_relu(lift(x), slope, call.name),
    "abs": lambda _, x: ops.absolute(x),
    **dict.fromkeys(("maximum", "clamp_min"), lambda _, a, b: ops.maximum(a, b)),
    **dict.fromkeys(("minimum", "clamp_max"), lambda _, a, b: ops.minimum(a, b)),
    **dict.fromkeys(("clamp", "hardtanh"), lambda _, x, low, high: ops.clip(lift(x), low, high)),
    **dict.fromkeys(("clone", "alias", "detach"), lambda _, x, *rest: x),
    "_to_copy": _cast,
    "view": _view,
    "constant_pad_nd": _pad,
    **dict.fromkeys(("upsample_nearest1d", "upsample_nearest2d"), _nearest),
    **dict.fromkeys(_MOVES, _move),
    **dict.fromkeys(_BLANKS, _blank),
    "_softmax": _softmax("softmax"),
    "_log_softmax": _softmax("log_softmax"),
    "sigmoid": lambda call, x: end(x, "sigmoid", call.name),
    "tanh": lambda call, x: end(x, "tanh", call.name),
}
