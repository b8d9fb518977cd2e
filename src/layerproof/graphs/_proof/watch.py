"""Watch the torch calls of one pass, and let nothing that depends on the graph reach Python."""

from collections.abc import Callable, Mapping, Sequence
from types import EllipsisType, NoneType
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from layerproof.errors import ModelError
from layerproof.graphs._calling import MOVES
from layerproof.graphs._proof.rows import ELEMENTWISE, FACTORIES
from layerproof.graphs._proof.sizes import SIZED, Counts, Size, is_capped, revealed
from layerproof.graphs._proof.state import STATEFUL, storage
from layerproof.network.symbolic import operator_name

ARGUMENTS = (
    int, float, str, range, NoneType, EllipsisType, np.generic, torch.dtype, torch.device,
    torch.layout, torch.memory_format,
)  # fmt: skip
"""Besides tensors. Torch could call back into anything else."""
RANKS, SHAPES, AMOUNTS = ("dim", "ndim", "ndimension"), ("size", "shape"), ("numel", "nelement")
FACTS = (
    *RANKS, *SHAPES, *AMOUNTS, "len", "dtype", "device", "layout", "element_size", "itemsize",
    "is_floating_point", "is_complex", "is_sparse", "is_nested", "is_cpu", "is_cuda", "type",
    "requires_grad", "setitem",
)  # fmt: skip
"""The calls that may give something other than tensors for a tensor that depends on the graph."""
HIDDEN = ("numpy", "array", "dlpack", "data_ptr", "storage", "untyped_storage", "reduce_ex")
"""Ways to a tensor's memory, through which it could be read or written unseen."""
RESHAPING = ("view", "reshape")
SHAPING = (
    *FACTORIES, *RESHAPING, "expand", "broadcast_to", "unflatten", "repeat", "arange", "narrow",
    "getitem", "setitem",
)  # fmt: skip
"""The calls that may be given a size. The trace shows what they do with it."""
LITERALS = ("tensor", "as_tensor", "asarray", "new_tensor", "new")
MAY_COPY = ("contiguous", "reshape", "reshape_as", "flatten", "ravel")
EDGE_FEATURES = "it computes something else if the graph has edge features"
ONE_ROW = "it computes something else on a graph with one node or one edge"


class Watch(TorchFunctionMode):
    """`least` is as in `Counts`. Without any, the edges are the same on every call."""

    def __init__(
        self,
        given: Sequence[Tensor],
        held: Mapping[int, object],
        least: dict[int, int],
        spare: Tensor,
    ) -> None:
        """`given` is x, edge_index, the edge features and batch. `held` names the model's own.

        `spare` stands for edge features that the model is thought to ignore.
        """
        super().__init__()
        self.faults: list[str] = []
        """Kept as well as raised, since a library could catch that."""
        self.record: list[object] = []
        self.read: set[int] = set()
        """The storage of each tensor that a call was given."""
        self.busy = False
        """Torch is running one of the model's calls."""
        self._counts, self._batch, self._held = Counts(least, self.refuse), given[3], held
        self._spare = spare
        self._numbers = {id(tensor): (at, tensor) for at, tensor in enumerate(given)}
        self._varying = {storage(t) for t in (given if least else given[::2]) if t.numel()}
        self._loose: set[int] = set()
        """The tensors that have an axis fewer where there is only one row."""
        self._twins: set[int] = set()
        """Copies, and their sources. With only one row they may be the same memory."""

    def refuse(self, reason: str) -> NoReturn:
        self.faults.append(reason)
        raise ModelError(reason)

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        name = getattr(func, "__name__", "").strip("_")
        if name in ("get", "set"):
            setting, name = name == "set", getattr(func.__self__, "__name__", "")  # type: ignore[attr-defined]
            if setting:
                self.refuse(f"it sets a tensor's {name}")
        leaves: list[Any] = []
        actual, named = revealed((args, kwargs or {}), leaves)
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        if any(tensor is self._spare for tensor in tensors):
            moved = name in MOVES and args[0] is self._spare
            return self._spare if moved else self.refuse(EDGE_FEATURES)
        self._check_arguments(name, leaves)
        varies = self._varies(name, leaves)
        self._check_call(name, args, tensors, varies)
        self.record.append((name, [self._noted(leaf) for leaf in leaves]))
        self.read |= set(map(storage, tensors))
        loose = [t for t in tensors if id(t) in self._loose and name not in RESHAPING]
        versions = [tensor._version for tensor in tensors]
        self.busy = True
        try:
            with _Operators(self, varies, any(t.numel() != len(t) for t in loose)):
                result = func(*actual, **named)
        except Exception as error:
            self.faults.append(f"it goes on after {name} fails ({error})")
            raise
        finally:
            self.busy = False
        written = [t for t, old in zip(tensors, versions, strict=True) if t._version != old]
        made = [leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor)]
        self._follow(name, tensors, written, made, varies)
        if loose or (name == "squeeze" and self._squeezes_rows(*actual, **named)):
            self._loose |= {id(t) for t in made if t.ndim and len(t) in self._counts.least}
        return result if made else self._told(name, result, varies, bool(loose))

    def _check_arguments(self, name: str, leaves: list[Any]) -> None:
        for leaf in leaves:
            if isinstance(leaf, Size):
                if leaf._counts is not self._counts:
                    self.refuse(STATEFUL)
                if name not in SHAPING:
                    self.refuse(SIZED)
            elif not (
                type(leaf) in (Tensor, nn.Parameter)
                or isinstance(leaf, ARGUMENTS)
                or (type(leaf) is np.ndarray and name == "tensor")
            ):
                self.refuse(f"it hands torch's {name} a {type(leaf).__name__}, which is not traced")

    def _varies(self, name: str, leaves: list[Any]) -> bool:
        if name == "max" and leaves[0] is self._batch and all(x is None for x in leaves[1:]):
            return False  # The batch of one graph is all zeros.
        blank = name in FACTORIES and not self._counts.least  # It takes only a shape and a type.
        return any(
            isinstance(leaf, Size) or (isinstance(leaf, Tensor) and storage(leaf) in self._varying)
            for leaf in leaves[blank:]
        )

    def _check_call(
        self, name: str, args: tuple[Any, ...], tensors: list[Tensor], varies: bool
    ) -> None:
        listed = name in LITERALS and any(isinstance(arg, list | tuple) for arg in args)
        own = tensors[name.startswith("new") :]
        copied = listed and any(storage(tensor) in self._varying for tensor in own)
        if name in HIDDEN or copied or (varies and name == "data"):
            self.refuse(f"it reads a tensor's values with {name}, which is not traced")
        if name in ("setitem", "full_like") and isinstance(args[-1], Size):
            self.refuse(SIZED)
        if name in ("getitem", "setitem") and is_capped(args[0].shape, args[1], self._counts):
            self.refuse("it takes only so many of its nodes or edges")

    def _follow(
        self,
        name: str,
        tensors: list[Tensor],
        written: list[Tensor],
        made: list[Tensor],
        varies: bool,
    ) -> None:
        for tensor in made:  # This also keeps it alive, so that no other takes its id.
            self._numbers.setdefault(id(tensor), (len(self._numbers), tensor))
        if varies:
            self._varying |= set(map(storage, (*made, *written)))
        if not self._held.keys().isdisjoint(map(storage, written)):
            self.refuse(f"{STATEFUL}, in a tensor that it writes to")
        if not self._twins.isdisjoint(map(storage, written)):
            self.refuse(f"{ONE_ROW}, where a copy that it writes to is a view")
        if name in MAY_COPY and varies and self._counts.least:
            pair = {storage(tensors[0]), storage(made[0])}
            self._twins |= pair if len(pair) == 2 else set()

    def _told(self, name: str, result: Any, varies: bool, loose: bool) -> Any:
        """What Python is given for a result that is no tensor."""
        if varies and name not in FACTS:
            self.refuse(f"it reads a value that depends on the graph with {name}")
        if loose and name in (*RANKS, *SHAPES):
            self.refuse(f"{ONE_ROW}; give squeeze() its axis")
        if name == "len" and result in self._counts.least:
            self.refuse("it takes len() of its nodes or edges; use .size(0)")
        if name in (*SHAPES, *AMOUNTS):
            return (self._counts.shape if isinstance(result, tuple) else self._counts.hidden)(
                result
            )
        return result

    def _squeezes_rows(self, input: Tensor, dim: Any = None, axis: Any = None) -> bool:
        axes = next((np.ravel(a) for a in (dim, axis) if a is not None), range(input.ndim))
        return bool(input.ndim) and any(input.shape[at] in self._counts.least for at in axes)

    def _noted(self, leaf: object) -> object:
        """The same on two passes only if it plays the same part in both."""
        if isinstance(leaf, Size):
            return "size", leaf._actual
        if not isinstance(leaf, Tensor):
            return leaf.tobytes() if isinstance(leaf, np.ndarray) else repr(leaf)
        if id(leaf) in self._numbers:
            return self._numbers[id(leaf)][0]
        self._numbers[id(leaf)] = len(self._numbers), leaf
        return self._held.get(storage(leaf)) or repr(leaf.tolist())


class _Operators(TorchDispatchMode):
    """The operators inside one call, which include reading a tensor that stands for a number."""

    def __init__(self, watch: Watch, varies: bool, loose: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.watch, self.varies, self.loose = watch, varies, loose

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        name, tags = operator_name(func), func.tags
        reads = torch.Tag.data_dependent_output in tags or torch.Tag.dynamic_output_shape in tags
        if name == "index":
            reads = any(t is not None and t.element_size() == 1 for t in args[1])
        if reads and self.varies:
            self.watch.refuse("it makes a number or a shape of a value that depends on the graph")
        if self.loose and torch.Tag.pointwise not in tags and name not in ELEMENTWISE:
            self.watch.refuse(f"{ONE_ROW}; give squeeze() its axis")
        result = func(*args, **(kwargs or {}))
        if "empty" in name and result.numel():
            self.watch.refuse("it makes a tensor of whatever was in memory; use zeros")
        return result
