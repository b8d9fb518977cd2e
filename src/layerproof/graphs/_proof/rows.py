"""Operators on tensors with a row for each node or edge. Those that mix rows are refused."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from layerproof.errors import ModelError
from layerproof.graphs._proof.program import Level, Step
from layerproof.network.symbolic import Call, operator_name

aten = torch.ops.aten

FACTORIES = (
    "zeros", "ones", "full", "new_zeros", "new_ones", "new_full", "zeros_like", "ones_like",
    "full_like",
)  # fmt: skip
RESHAPES = ("view", "_unsafe_view", "squeeze", "squeeze_", "unsqueeze")
ELEMENTWISE = (
    "clone",
    "alias",
    "detach",
    "_to_copy",
    "copy",
    "where",
    "_prelu_kernel",
    "leaky_relu",
    "hardtanh",
)
"""Besides those that torch tags as pointwise."""
ALONG_AN_AXIS = (
    "sum", "mean", "amax", "amin", "max", "min", "cat", "stack", "slice", "select", "split",
    "split_with_sizes", "unbind", "index_select", "slice_scatter", "select_scatter", "flip",
    "_softmax", "_log_softmax",
)  # fmt: skip
ROWS_AT = {
    "mm": 0,
    "mv": 0,
    "addmm": 1,
    "native_batch_norm": 0,
    "_native_batch_norm_legit_no_training": 0,
    "getitem": 0,
}
"""Operators that keep rows apart if this is their only argument with rows."""
POOLS = {"sum": "sum", "mean": "mean", "amax": "max", "amin": "min", "max": "max", "min": "min"}


@dataclass(frozen=True)
class Sizes:
    node: int
    edge: int

    @property
    def levels(self) -> dict[int, str]:
        return {self.node: "node", self.edge: "edge", self.edge + self.node: "looped"}


@dataclass(frozen=True)
class Looped:
    """A row for each edge, and then one for a self-loop that the model adds at each node."""

    edge: Step
    node: Step


def constant(value: Any, sizes: Sizes, uniform: bool) -> Any:
    """A step if it has rows and is `uniform` over them, and else itself."""
    if not (uniform and value.ndim and len(value) in sizes.levels):
        return value
    row = value[:1].clone()
    edge, node = (
        Step(level, "constant", tuple(row.shape), constant=row) for level in ("edge", "node")
    )
    return {"edge": edge, "node": node}.get(sizes.levels[len(value)], Looped(edge, node))


def filled(value: Any, number: float) -> bool:
    tensor = value.constant if isinstance(value, Step) else value
    return isinstance(tensor, Tensor) and bool((tensor == number).all())


def gathered(step: Step, end: str) -> Step:
    """A node's step, for each edge."""
    if step.kind == "constant":
        return replace(step, level="edge")
    return Step("edge", end, step.shape, step)


def operation(target: Any, *operands: Step) -> Step:
    """An elementwise operator on steps of one shape."""
    call = Call(target, operands, {}, operator_name(target), torch.float64)
    return Step(operands[0].level, "call", operands[0].shape, call=call)


def row_by_row(call: Call, given: Any, result: Any, sizes: Sizes) -> Any:
    """`given` and `result` are the arguments and the result, as tensors of the traced shapes."""
    name = operator_name(call.target)
    varying = [leaf for leaf in call.leaves if isinstance(leaf, Step | Looped)]
    levels = [leaf.level if isinstance(leaf, Step) else "looped" for leaf in varying]
    shape = tuple(getattr(tree_leaves(result)[0], "shape", ()))
    if name == "getitem" and not (shape and shape[0]) and levels != ["graph"]:
        return None  # The statistics that batch norm does not gather in eval mode.
    axes = _axes(call, given, shape) if name in ALONG_AN_AXIS else []
    if name == "cat" and axes == [0] and levels == ["edge", "node"] and len(call.args[0]) == 2:
        return Looped(*call.args[0])
    if len({*levels}) > 1:
        raise ModelError(
            f"{name} at {call.name!r} gives nodes a value that is pooled over the graph"
        )
    if name == "div" and (mean := _as_mean(call, shape)):
        return mean
    if levels[0] == "graph":
        return Step("graph", "call", shape, call=call)
    if levels == ["node"] and name in POOLS and axes == [0] and call.dtype == given[0].dtype:
        pooled = Step("graph", POOLS[name], shape, gathered(call.args[0], "source"))
        return [pooled, None] if isinstance(result, tuple | list) else pooled
    if name == "slice" and axes == [0] and _is_whole(call, len(given[0])):
        return call.args[0]
    if (
        not shape
        or sizes.levels.get(shape[0]) != levels[0]
        or not _keeps_rows(call, given, shape, axes)
    ):
        raise ModelError(
            f"{name} at {call.name!r} mixes nodes or edges other than by passing messages"
        )
    row = (1, *shape[1:])
    if name in (*RESHAPES, "expand"):
        target = aten.expand.default if name == "expand" else aten.view.default
        call = replace(call, target=target, args=(call.args[0], list(row)), kwargs={})
    if levels[0] != "looped":
        return Step(varying[0].level, "call", row, call=call)  # type: ignore[union-attr]

    def half(level: Level, pick: Callable[[Looped], Step]) -> Step:
        args, kwargs = tree_map_only(Looped, pick, (call.args, call.kwargs))
        return Step(level, "call", row, call=replace(call, args=args, kwargs=kwargs))

    return Looped(half("edge", lambda both: both.edge), half("node", lambda both: both.node))


def argument(call: Call, *names: str) -> Any:
    for at, known in enumerate(call.target._schema.arguments):
        if known.name in names:
            return (
                call.args[at]
                if at < len(call.args)
                else call.kwargs.get(known.name, known.default_value)
            )
    return None


def _axes(call: Call, given: Any, shape: tuple[int, ...]) -> list[int]:
    rank = len(shape) if operator_name(call.target) in ("cat", "stack") else given[0].ndim
    axes = argument(call, "dim", "dims")
    axes = [axes] if isinstance(axes, int) else axes or range(rank)
    return sorted(axis % max(rank, 1) for axis in axes)


def _is_whole(call: Call, rows: int) -> bool:
    start, end, step = (argument(call, name) for name in ("start", "end", "step"))
    return not start and step == 1 and (end in (None, rows) or end > 2**62)


def _keeps_rows(call: Call, given: Any, shape: tuple[int, ...], axes: list[int]) -> bool:
    name = operator_name(call.target)
    varies = [
        any(isinstance(leaf, Step | Looped) for leaf in tree_leaves(arg)) for arg in call.args
    ]
    places = [at for at, found in enumerate(varies) if found]
    if any(isinstance(leaf, Step | Looped) for leaf in tree_leaves(call.kwargs)):
        return False
    if name in ROWS_AT:
        return places == [ROWS_AT[name]] and not (name == "native_batch_norm" and call.args[5])
    if name in RESHAPES:  # Row-major, so the same first axis means the same rows.
        return not any(isinstance(arg, torch.dtype) for arg in call.args)
    if name == "index":
        return places == [0] and call.args[1][0] is None and len(call.args[1]) == 2
    if name in ALONG_AN_AXIS:
        return 0 not in axes and (places == [0] or name.endswith("_scatter"))
    pointwise = name in (*ELEMENTWISE, "expand") or torch.Tag.pointwise in call.target.tags
    return pointwise and all(given[at].ndim == len(shape) for at in places)


def _as_mean(call: Call, shape: tuple[int, ...]) -> Step | None:
    """A sum over edges, divided by their number or by 1 if there is none."""
    total, count = call.args[:2]
    clamped = False
    while isinstance(count, Step) and count.call is not None:
        name = operator_name(count.call.target)
        if name in ("clamp", "clamp_min") and list(count.call.args[1:]) in ([1], [1, None]):
            clamped = True
        elif name not in (*RESHAPES, "expand", "clone", "alias"):
            return None
        count = count.call.args[0]
    sums = all(isinstance(step, Step) and step.kind == "sum" for step in (total, count))
    if not (sums and clamped and filled(count.message, 1)) or any(call.kwargs.values()):
        return None
    return replace(total, kind="mean") if total.shape[1:] == shape[1:] else None
