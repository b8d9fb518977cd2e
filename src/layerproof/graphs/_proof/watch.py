"""Refuse a model whose Python code can tell graphs apart, which a trace of it would not show."""

import itertools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from layerproof.errors import ModelError
from layerproof.graphs._model import GraphModel
from layerproof.network.symbolic import ESCAPES

TRUSTED = (
    "torch.",
    "torch_geometric.data.",
    "torch_geometric.nn.aggr.base",
    "torch_geometric.nn.conv.message_passing",
    "torch_geometric.utils._scatter",
    "layerproof.graphs.",
)
"""Modules that look at sizes only to check that they agree."""
HIDDEN = {"data", "data_ptr", "storage", "untyped_storage"}
"""Ways to a tensor's values that tracing does not follow."""
ARITHMETIC = (
    "add", "sub", "mul", "truediv", "floordiv", "mod", "divmod", "pow", "and", "or", "xor",
    "lshift", "rshift",
)  # fmt: skip
USES = (
    *ARITHMETIC, *(f"r{name}" for name in ARITHMETIC), "lt", "le", "gt", "ge", "eq", "ne", "bool",
    "int", "float", "neg", "abs", "hash", "round", "floor", "ceil",
)  # fmt: skip
SIZED = "it computes with the number of nodes or edges"


def check_python(model: GraphModel, tensors: tuple[Tensor, ...], sizes: set[int]) -> None:
    """Run it on a graph whose tensors have these `sizes`, and none other does."""
    held = (value for part in model.module.modules() for value in vars(part).values())
    weights = itertools.chain(model.module.parameters(), model.module.buffers(), held)
    watch = _Watch([value for value in weights if isinstance(value, Tensor)], tensors[-1], sizes)
    with watch:
        model.scores(*tensors)  # type: ignore[arg-type]
    if watch.faults:  # Not raised where found, since the model could catch that.
        raise ModelError(watch.faults[0])


class _Size(int):
    """A number of nodes or edges. It may give a tensor its shape; any other use is a fault."""

    faults: list[str]


def _noting(name: str) -> Callable[..., Any]:
    def method(size: _Size, *others: Any) -> Any:
        same = name in ("eq", "ne") and isinstance(others[0], _Size)  # Equal on every graph.
        same = same and int.__eq__(size, others[0])
        if not same and not _is_trusted(sys._getframe(1)):
            size.faults.append(SIZED)
        return getattr(int, f"__{name}__")(size, *others)

    return method


for _name in USES:
    setattr(_Size, f"__{_name}__", _noting(_name))


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))


def _is_trusted(frame: FrameType) -> bool:
    generated = frame.f_code.co_name in ("propagate", "collect")  # By PyG, for each layer.
    name = _module_of(frame)
    return name.startswith(TRUSTED) or (generated and name.endswith("_propagate"))


class _Watch(TorchFunctionMode):
    def __init__(self, weights: list[Tensor], batch: Tensor, sizes: set[int]) -> None:
        super().__init__()
        self.faults: list[str] = []
        self._batch, self._sizes = batch, sizes
        self._fixed = {id(tensor): tensor for tensor in weights}
        """The tensors that are the same on every graph."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        name = getattr(func, "__name__", "").strip("_")
        if name in ("get", "set"):
            name = getattr(getattr(func, "__self__", None), "__name__", "")
        result, leaves = func(*args, **(kwargs or {})), tree_leaves((args, kwargs))
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        made = [leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor)]
        behind = [tensor._base for tensor in tensors if tensor._base is not None]
        fixed = all(id(tensor) in self._fixed for tensor in (*tensors, *behind))
        fixed &= not any(isinstance(leaf, _Size) for leaf in leaves)
        if fixed or (name == "max" and len(leaves) <= 2 and args[0] is self._batch):
            # The batch of one graph is all zeros.
            self._fixed |= {id(tensor): tensor for tensor in made}
            return result
        for tensor in [*made, *tensors[: name == "setitem"]]:  # It may have been written to.
            for written in (tensor, tensor._base):
                self._fixed.pop(id(written), None)
        if name in HIDDEN or (name in ESCAPES and not isinstance(result, Tensor)):
            self.faults.append(f"it reads a value that depends on the graph with {name}")
        if name == "len" and result in self._sizes and not _is_trusted(self._caller()):
            self.faults.append("it takes len() of its nodes or edges; use .size(0)")
        if name in ("size", "shape") and isinstance(result, torch.Size):
            return torch.Size([self._marked(size, size in self._sizes) for size in result])
        if name in ("size", "numel", "nelement", "nbytes"):
            return self._marked(result, bool(result) and any(result % n == 0 for n in self._sizes))
        return result

    def _marked(self, number: int, counts: bool) -> int:
        if not counts:
            return number
        size = _Size(number)
        size.faults = self.faults
        return size

    def _caller(self) -> FrameType:
        frame = sys._getframe(2)
        while (
            _module_of(frame) in ("torch._tensor", "torch.overrides", "layerproof.graphs._endings")
            and frame.f_back
        ):
            frame = frame.f_back
        return frame
