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
from layerproof.graphs._proof.circumstances import (
    HISTORY,
    PLACES,
    Circumstances,
    Topic,
    Tracked,
    changes_no_value,
    is_device,
    model_is_asking,
    on_the_cpu,
)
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
    *RANKS, *SHAPES, *AMOUNTS, *PLACES, "len", "dtype", "layout", "element_size", "itemsize",
    "is_floating_point", "is_complex", "is_sparse", "is_nested", "requires_grad",
)  # fmt: skip
"""What Python may be told of a tensor that depends on the graph."""
HIDDEN = ("numpy", "array", "dlpack", "data_ptr", "storage", "untyped_storage", "reduce_ex")
"""Ways to a tensor's memory, through which it could be read or written unseen."""
RESHAPING = ("view", "reshape")
SHAPING = (
    *FACTORIES, *RESHAPING, "expand", "broadcast_to", "unflatten", "repeat", "arange", "narrow",
    "getitem", "setitem",
)  # fmt: skip
"""The calls that may be given a size. The trace shows what they do with it."""
LITERALS = ("tensor", "as_tensor", "asarray", "new_tensor", "new")
GRADIENT_MODE = "set_grad_enabled"
ZEROS = ("zeros", "new_zeros", "zeros_like")
CASTS = ("long", "to", "type", "type_as")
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
        circumstances: Circumstances,
    ) -> None:
        """`given` is x, edge_index, the edge features and batch. `held` names the model's own.

        `spare` stands for edge features that the model is thought to ignore.
        """
        super().__init__()
        self.faults: list[str] = []
        """Kept as well as raised, since a library could catch that."""
        self.record: list[object] = []
        """The calls that compute something."""
        self.asked: set[Topic] = set()
        self.read: set[int] = set()
        """The storage of each tensor that a call was given."""
        self.busy = False
        """Torch is running one of the model's calls."""
        self._counts, self._held = Counts(least, self.refuse), held
        self._spare, self._circumstances = spare, circumstances
        self._given = set(map(storage, given))
        self._zeros = {storage(given[3])}
        """The storages that hold only zeros, as the batch of one graph does."""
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
            moved = name in (*MOVES, "cuda") and args[0] is self._spare
            return self._spare if moved else self.refuse(EDGE_FEATURES)
        if changes_no_value(name, leaves):
            return leaves[0]
        if name != "device":
            actual = tuple(map(on_the_cpu, actual))
            named = {key: on_the_cpu(value) for key, value in named.items()}
        self._check_arguments(name, leaves)
        varies = self._varies(name, leaves)
        self._check_call(name, args, tensors, varies)
        if (name not in FACTS or (name == "type" and len(leaves) > 1)) and name != GRADIENT_MODE:
            noted = [self._noted(leaf) for leaf in leaves if not is_device(leaf)]
            self.record.append(
                (
                    getattr(func, "__name__", ""),
                    name,
                    [key for key in named if key != "device"],
                    noted,
                )
            )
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
        if made:
            return result
        if tensors and name in (*PLACES, "requires_grad") and model_is_asking():
            return self._pretended(name, tensors[0], result)
        return self._told(name, result, varies, bool(loose))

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
        if name == "max" and all(x is None for x in leaves[1:]):
            return storage(leaves[0]) in self._varying - self._zeros
        # Of its first argument it takes only a shape and a type.
        blank = name in FACTORIES and "_" in name and not self._counts.least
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
        if name in HISTORY and model_is_asking():
            self.refuse(f"it reads a tensor's {name}, which differs with gradients")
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
        if name in ZEROS or (name in CASTS and made and storage(tensors[0]) in self._zeros):
            self._zeros.add(storage(made[0]))
        self._zeros -= set(map(storage, written))
        if not self._held.keys().isdisjoint(map(storage, written)):
            self.refuse(f"{STATEFUL}, in a tensor that it writes to")
        if not self._twins.isdisjoint(map(storage, written)):
            self.refuse(f"{ONE_ROW}, where a copy that it writes to is a view")
        if name in MAY_COPY and varies and self._counts.least:
            pair = {storage(tensors[0]), storage(made[0])}
            self._twins |= pair if len(pair) == 2 else set()

    def _pretended(self, name: str, tensor: Tensor, actual: Any) -> Any:
        if name in PLACES:
            self.asked.add("device")
            return self._circumstances.place(name, actual)
        self.asked.add("tracked")
        kind = Tracked.INPUTS if storage(tensor) in self._given else Tracked.RESULTS
        kind = Tracked.WEIGHTS if storage(tensor) in self._held else kind
        return tensor.is_floating_point() and kind <= self._circumstances.tracked

    def _told(self, name: str, result: Any, varies: bool, loose: bool) -> Any:
        """What Python is given for a result that is no tensor."""
        if varies and name not in (*FACTS, "setitem"):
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
            return leaf.tobytes() if isinstance(leaf, np.ndarray) else repr(on_the_cpu(leaf))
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
