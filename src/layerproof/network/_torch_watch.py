"""Refuse a torch function that one trace cannot stand for, by watching it run."""

import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from layerproof.errors import ModelError
from layerproof.models import Tracer, tensors_in

ESCAPES = {
    "allclose", "array", "bool", "complex", "contains", "dlpack", "equal", "float", "index", "int",
    "is_nonzero", "item", "numpy", "tolist",
}  # fmt: skip
"""The methods that hand a tensor's values to Python, where tracing loses sight of them."""
SHAPED_AS = ("expand_as", "view_as", "reshape_as")
"""These take only a shape from their second argument."""


def check_traceable(function: Callable[[Tensor], Tensor], example: Tensor) -> None:
    """A trace freezes whatever it does not see come from the input, so that must never vary."""
    other = torch.rand(example.shape, generator=torch.Generator().manual_seed(0)).to(example)
    earlier = None
    for given in (other, example, other):  # The first call may fill a cache.
        probe = given.clone()
        with _Confined(probe) as watch:
            function(probe)
        watch.check_writes()
        if watch.calls == earlier:
            return
        earlier = watch.calls
    raise ModelError(
        "its constants differ from one call to the next: it is random, keeps state, or copies "
        "its input in a way that torch cannot trace"
    )


def _digest(tensor: Tensor) -> int:
    values = tensor.detach().to_dense().cpu().flatten().clone(memory_format=torch.contiguous_format)
    return zlib.crc32(values.view(torch.uint8).numpy().data) if values.numel() else 0


class _Confined(Tracer):
    """Refuses to let Python read anything that depends on the input, and notes the constants."""

    def __init__(self, probe: Tensor) -> None:
        super().__init__(probe)
        self.calls: list[tuple[str, list[object]]] = []
        """Each call, with those of its arguments that come from outside torch's own calls."""
        self._made: dict[int, Tensor] = {id(probe): probe}
        self._digests: dict[tuple[int, int], tuple[Tensor, int]] = {}

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        name = getattr(func, "__name__", "")
        escapes = name.strip("_") in ESCAPES
        self.calls.append((name, [self._noted(x, escapes) for x in tree_leaves((args, kwargs))]))
        # These take only a shape and a type from their first argument.
        blank = name.startswith("new_") or name.endswith("_like")
        read = args[:1] if name in SHAPED_AS else (args[blank:], kwargs)
        # A view of a constant varies once its base is written to.
        varies = any(id(t) in self._values or id(t._base) in self._values for t in tensors_in(read))
        if varies:
            result = super().__torch_function__(func, types, args, kwargs)
        else:
            result = func(*args, **(kwargs or {}))
        if varies and escapes and not isinstance(result, Tensor):
            raise ModelError(
                f"it reads a value that depends on the input with {name}, and data-dependent "
                "control flow cannot be imported; express it with relu, maximum or clamp"
            )
        for tensor in tensors_in(result):
            self._made[id(tensor)] = tensor
            if varies and tensor._base is not None:  # A write to a view reaches its base.
                self._number(tensor._base)
        return result

    def check_writes(self) -> None:
        """A tensor's version counts the writes that torch knows of."""
        for (_, version), (tensor, digest) in self._digests.items():
            if _version(tensor) == version and _digest(tensor) != digest:
                raise ModelError("it writes to a tensor through NumPy or .data, which hides that")

    def _noted(self, leaf: object, escapes: bool) -> object:
        if isinstance(leaf, np.ndarray):
            return zlib.crc32(leaf.tobytes())
        if not isinstance(leaf, Tensor):
            return repr(leaf) if isinstance(leaf, int | float | slice | np.number) else None
        outside = id(leaf) not in self._made
        key = id(leaf), _version(leaf)
        if (outside or escapes) and key not in self._digests:
            self._digests[key] = leaf, _digest(leaf)
        return self._digests[key][1] if outside else None


def _version(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version
