"""What a module holds between calls, so that one that remembers earlier graphs is noticed."""

from collections import deque
from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor, nn

DEPTH = 3


@dataclass(frozen=True, eq=False)
class Held:
    tensor: Tensor
    version: int

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Held)
            and other.tensor is self.tensor
            and other.version == self.version
        )

    def __hash__(self) -> int:
        return id(self.tensor)


def state(module: nn.Module) -> dict[str, object]:
    """Its numbers, texts and tensors, and the lengths of its containers, each under its path."""
    parts = module.named_modules()
    return dict(item for name, part in parts for item in _items(name, vars(part), DEPTH))


def remembered(before: dict[str, object], after: dict[str, object], read: Container[int]) -> str:
    """The path of something that a call changed. A tensor counts only if its id was `read`."""
    for path, value in before.items():
        if after.get(path) != value and (not isinstance(value, Held) or id(value.tensor) in read):
            return path.replace("._buffers", "").strip(".")
    return ""


def _items(path: str, value: Any, depth: int) -> Iterator[tuple[str, object]]:
    if isinstance(value, Tensor):
        yield path, Held(value, value._version)
    elif isinstance(value, np.ndarray | np.generic):
        yield path, value.tobytes()
    elif isinstance(value, int | float | str):
        yield path, repr(value)
    elif isinstance(value, dict | list | tuple | set | deque) and depth:
        yield path, len(value)
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _items(f"{path}.{key}", item, depth - 1)
