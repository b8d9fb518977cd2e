"""What a module holds between calls, so that one that remembers earlier graphs is noticed."""

import io
import pickle
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from types import MethodType, ModuleType
from typing import Any

from torch import Tensor, device, nn

from layerproof.graphs._proof.sizes import Size

STATEFUL = "it keeps state from one graph to the next"


@dataclass
class Attribute:
    """One attribute of one of a model's parts, with everything inside it."""

    owner: nn.Module
    name: str
    value: object
    image: bytes | None = None
    """All but its tensors. None if it cannot be read."""
    tensors: list[tuple[int, Tensor]] = field(default_factory=list)
    """Each with its storage at the time."""
    numbers: list[str] = field(default_factory=list)
    shared: list[object] = field(default_factory=list)
    """The functions and classes in it, which a copy of the model shares with the original."""


State = Mapping[str, Attribute]


def storage(tensor: Tensor) -> int:
    """The same for all views of one tensor."""
    return id(tensor) if tensor.is_sparse else int(tensor.untyped_storage()._cdata)


def state(module: nn.Module) -> State:
    parts = dict(module.named_modules())
    paths, found = {id(part): path for path, part in parts.items()}, {}
    for path, part in parts.items():
        for name, value in vars(part).items():
            attribute = found[f"{path}.{name}".strip(".")] = Attribute(part, name, value)
            file = io.BytesIO()
            try:
                _Reader(file, attribute, paths).dump(value)
            except Exception:
                continue
            attribute.image = file.getvalue()
    return found


def held(found: State) -> dict[int, object]:
    """Where each storage is."""
    return {
        memory: (path, at)
        for path, attribute in found.items()
        for at, (memory, _) in enumerate(attribute.tensors)
    }


def learned(start: State, after: State) -> str:
    """The path of a number that the first call set. Later calls may only read it."""
    numbers = {path: attribute.numbers for path, attribute in start.items()}
    return next((path for path in after if after[path].numbers != numbers.get(path, [])), "")


def remembered(before: State, after: State, read: Container[int]) -> str:
    """The path of something that a call changed.

    A result that is only kept is no change: a new tensor, in the place of one that was not `read`.
    """
    old = held(before)
    for path in {**before, **after}:
        if path not in before or path not in after or before[path].image != after[path].image:
            return path
        for (was, _), (now, _) in zip(before[path].tensors, after[path].tensors, strict=False):
            if was != now and (was in read or now in old):
                return path
    return ""


class _Reader(pickle.Pickler):
    """Pickling reaches whatever copying does, in any kind of object. Nothing is ever unpickled."""

    def __init__(self, file: io.BytesIO, attribute: Attribute, paths: Mapping[int, str]) -> None:
        super().__init__(file)
        self.attribute, self.paths = attribute, paths

    def persistent_id(self, item: Any) -> object:
        if isinstance(item, Size):
            return "size"
        if isinstance(item, device):
            return str(item)
        if isinstance(item, int | float):
            self.attribute.numbers.append(repr(item))
        if isinstance(item, Tensor):
            self.attribute.tensors.append((storage(item), item))
            return ["tensor", vars(item)]
        if isinstance(item, MethodType):
            return ["method", item.__func__, item.__self__]
        if isinstance(item, type | ModuleType) or (callable(item) and hasattr(item, "__name__")):
            self.attribute.shared.append(item)
            return id(item)
        return self.paths.get(id(item))
