"""Numbers of nodes and edges that tell when a model computes with them."""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

TRUSTED = (
    "torch.",
    "torch_geometric.data.",
    "torch_geometric.nn.aggr.base",
    "torch_geometric.nn.conv.message_passing",
    "torch_geometric.utils._scatter",
    "layerproof.graphs.",
)
"""Modules that look at sizes only to check that they agree."""
ARITHMETIC = (
    "add", "sub", "mul", "truediv", "floordiv", "mod", "divmod", "pow", "and", "or", "xor",
    "lshift", "rshift",
)  # fmt: skip
USES = (
    *ARITHMETIC, *(f"r{name}" for name in ARITHMETIC), "lt", "le", "gt", "ge", "eq", "ne", "bool",
    "int", "float", "neg", "abs", "hash", "round", "floor", "ceil",
)  # fmt: skip
SIZED = "it computes with the number of nodes or edges"


class Size(int):
    """A number of nodes or edges. It may give a tensor its shape; any other use is a fault.

    Python sees its value as an int, which may be a disguise. Torch is handed the `actual` one.
    """

    actual: int
    faults: list[str]


def _noting(name: str) -> Callable[..., Any]:
    def method(size: Size, *others: Any) -> Any:
        same = name in ("eq", "ne") and isinstance(others[0], Size)  # Equal on every graph.
        same = same and int.__eq__(size, others[0])
        if not same and not is_trusted(sys._getframe(1)):
            size.faults.append(SIZED)
        return getattr(int, f"__{name}__")(size, *others)

    return method


for _name in USES:
    setattr(Size, f"__{_name}__", _noting(_name))


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))


def is_trusted(frame: FrameType) -> bool:
    generated = frame.f_code.co_name in ("propagate", "collect")  # By PyG, for each layer.
    name = module_of(frame)
    return name.startswith(TRUSTED) or (generated and name.endswith("_propagate"))


def undisguised(item: Any, found: list[Any]) -> Any:
    """Arguments with their actual sizes. `found` collects everything in them, as it was given."""
    if isinstance(item, dict):
        return {key: undisguised(value, found) for key, value in item.items()}
    if isinstance(item, slice):
        return slice(*undisguised([item.start, item.stop, item.step], found))
    if isinstance(item, list | tuple):
        parts = [undisguised(part, found) for part in item]
        return parts if isinstance(item, list) else tuple(parts)
    found.append(item)
    return item.actual if isinstance(item, Size) else item


def is_capped(shape: torch.Size, index: Any, sizes: set[int]) -> bool:
    """Whether it takes the first so many rows. Torch traces nothing if those are all there are."""
    parts = [p for p in (index if isinstance(index, tuple | list) else [index]) if p is not None]
    dots = next((at for at, part in enumerate(parts) if part is Ellipsis), len(parts))
    axes = [*zip(parts[:dots], shape, strict=False)]
    axes += zip(parts[:dots:-1], shape[::-1], strict=False)
    return any(
        isinstance(part, slice) and rows in sizes and not isinstance(part.stop, Size | None)
        for part, rows in axes
    )
