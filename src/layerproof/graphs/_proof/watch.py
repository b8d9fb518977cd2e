"""Refuse a model whose Python code can tell graphs apart, which a trace of it would not show."""

import sys
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from layerproof.errors import ModelError
from layerproof.graphs._graphs import Graphs
from layerproof.graphs._model import GraphModel
from layerproof.graphs._proof.sizes import (
    SIZED,
    Size,
    is_capped,
    is_trusted,
    module_of,
    undisguised,
)
from layerproof.graphs._proof.state import Held, remembered, state
from layerproof.network.symbolic import ESCAPES

HIDDEN = {"data", "data_ptr", "storage", "untyped_storage"}
"""Ways to a tensor's values that tracing does not follow."""
HUGE = 10**9
DISGUISES = ((1, 0), (1, HUGE), (HUGE, 0), (HUGE, HUGE))
"""Numbers of nodes and of edges."""


def check_python(model: GraphModel, graph: Graphs) -> None:
    """No axis but that of the nodes or the edges may have as many rows as the graph has of them."""
    before = state(model.module)
    watch = _watched(model, graph, len(graph.x), len(graph.edge_attr))
    if watch.faults:  # Not raised where found, since the model could catch that.
        raise ModelError(watch.faults[0])
    if path := remembered(before, state(model.module), watch.seen):
        raise ModelError(f"it keeps state from one graph to the next, in {path}")


def check_disguised(model: GraphModel, graph: Graphs) -> None:
    """It must make the same calls when it is told that the graph is tiny, or huge.

    C code, as in `0.5 * size` or `math.log(size)`, reads a `Size` without its noticing.
    """
    usual = _watched(model, graph, len(graph.x), len(graph.edge_attr)).record
    for nodes, edges in DISGUISES:
        try:
            same = _watched(model, graph, nodes, edges).record == usual
        except ModelError:
            same = False
        if not same:
            raise ModelError(SIZED)


def _watched(model: GraphModel, graph: Graphs, nodes: int, edges: int) -> "_Watch":
    """Run it on the graph, and show it these numbers of nodes and edges."""
    held = [value.tensor for value in state(model.module).values() if isinstance(value, Held)]
    tensors, actual = model.tensors(graph), (len(graph.x), len(graph.edge_attr))
    shown = dict(zip((*actual, sum(actual)), (nodes, edges, nodes + edges), strict=True))
    with _Watch(held, tensors[-1], shown) as watch:
        scores = model.scores(*tensors)
    watch.record.append(scores.detach().numpy().tobytes())
    return watch  # type: ignore[no-any-return]


class _Watch(TorchFunctionMode):
    def __init__(self, weights: list[Tensor], batch: Tensor, shown: Mapping[int, int]) -> None:
        super().__init__()
        self.faults: list[str] = []
        self.record: list[object] = []
        """The calls, in terms that do not depend on the sizes."""
        self.seen: dict[int, tuple[int, Tensor]] = {}
        """Each tensor that a call was given, and its number."""
        self._batch, self._shown = batch, shown
        self._weights = {id(tensor): at for at, tensor in enumerate(weights)}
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
        leaves: list[Any] = []
        result = func(*undisguised(args, leaves), **undisguised(kwargs or {}, leaves))
        self.record.append((name, [self._noted(leaf) for leaf in leaves]))
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        made = [leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor)]
        behind = [tensor._base for tensor in tensors if tensor._base is not None]
        fixed = all(id(tensor) in self._fixed for tensor in (*tensors, *behind))
        fixed &= not any(isinstance(leaf, Size) for leaf in leaves)
        if fixed or (name == "max" and len(leaves) <= 2 and args[0] is self._batch):
            # The batch of one graph is all zeros.
            self._fixed |= {id(tensor): tensor for tensor in made}
            return result
        for tensor in [*made, *tensors[: name == "setitem"]]:  # It may have been written to.
            for written in (tensor, tensor._base):
                self._fixed.pop(id(written), None)
        if name in HIDDEN or (name in ESCAPES and not isinstance(result, Tensor)):
            self.faults.append(f"it reads a value that depends on the graph with {name}")
        if name == "len" and result in self._shown and not is_trusted(self._caller()):
            self.faults.append("it takes len() of its nodes or edges; use .size(0)")
        if name in ("getitem", "setitem") and is_capped(args[0].shape, args[1], {*self._shown}):
            self.faults.append("it takes only so many of its nodes or edges")
        if name in ("size", "shape") and isinstance(result, torch.Size):
            return torch.Size([self._marked(n) if n in self._shown else n for n in result])
        return self._marked(result) if name in ("size", "numel", "nelement", "nbytes") else result

    def _noted(self, leaf: object) -> object:
        if isinstance(leaf, Tensor):
            number = self.seen.setdefault(id(leaf), (len(self.seen), leaf))[0]
            return number, self._weights.get(id(leaf))
        return leaf.actual if isinstance(leaf, Size) else repr(leaf)

    def _marked(self, number: int) -> int:
        """As a `Size`, if it is a multiple of one."""
        for actual, shown in self._shown.items():
            if number and number % actual == 0:
                size = Size(number // actual * shown)
                size.actual, size.faults = number, self.faults
                return size
        return number

    def _caller(self) -> FrameType:
        frame = sys._getframe(2)
        while (
            module_of(frame) in ("torch._tensor", "torch.overrides", "layerproof.graphs._endings")
            and frame.f_back
        ):
            frame = frame.f_back
        return frame
