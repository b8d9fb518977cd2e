"""Stand-ins for the numbers of nodes and edges, from which a model can learn nothing."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import torch

SIZED = "it computes with the number of nodes or edges"


@dataclass(frozen=True, eq=False)
class Counts:
    """Of one pass over a graph."""

    least: dict[int, int]
    """Each number of rows that depends on the graph, and the least that it is on any graph."""
    refuse: Callable[[str], NoReturn]

    def hidden(self, number: int) -> Any:
        """A `Size` if it is a multiple of a count, and else itself."""
        for count, least in self.least.items():
            if number and number % count == 0:
                return Size(number, number // count * least, self)
        return number

    def shape(self, shape: torch.Size) -> torch.Size:
        return torch.Size(list(map(self.hidden, shape)))


class Size(torch.SymInt):
    """It may give a tensor its shape, or be compared where every graph gives the same answer.

    It is no int, which C code could read unnoticed. Torch takes a `SymInt` wherever it takes an
    int, and every other use of one is refused.
    """

    __class__ = int  # type: ignore[assignment]  # For isinstance.

    def __init__(self, actual: int, least: int, counts: Counts) -> None:
        self._actual, self._least, self._counts = actual, least, counts

    def _compare(self, relation: Callable[[Any, Any], bool], other: object) -> bool:
        if type(other) is Size:
            settled = other._counts is self._counts and other._actual == self._actual
            other = other._actual
        elif type(other) not in (int, float):
            settled = other is None
        elif relation in (operator.eq, operator.ne):
            settled = operator.lt(other, self._least)  # type: ignore[arg-type]
        else:
            settled = relation(self._least, other) == relation(math.inf, other)
        return relation(self._actual, other) if settled else self._refuse()

    def _refuse(self, *_: object) -> NoReturn:
        self._counts.refuse(SIZED)

    def __bool__(self) -> bool:
        return self._compare(operator.ne, 0)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__torch_"):  # Torch asks this of every argument.
            raise AttributeError(name)
        self._refuse()

    def __radd__(self, other: object) -> "Size":
        """PyG's `num_nodes` is a sum of one term."""
        return self if type(other) is int and other == 0 else self._refuse()

    __format__ = _refuse


def _comparing(relation: Callable[[Any, Any], bool]) -> Callable[[Size, object], bool]:
    return lambda size, other: size._compare(relation, other)


for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    setattr(Size, f"__{_name}__", _comparing(getattr(operator, _name)))
for _name, _member in vars(torch.SymInt).items():
    if _name not in vars(Size) and (callable(_member) or isinstance(_member, property)):
        setattr(Size, _name, Size._refuse if callable(_member) else property(Size._refuse))


def revealed(item: Any, found: list[Any]) -> Any:
    """Arguments with their actual sizes. `found` collects everything in them, as it was given."""
    if isinstance(item, dict):
        return {key: revealed(value, found) for key, value in item.items()}
    if isinstance(item, slice):
        return slice(*revealed([item.start, item.stop, item.step], found))
    if isinstance(item, list | tuple):
        parts = [revealed(part, found) for part in item]
        return parts if isinstance(item, list) else tuple(parts)
    found.append(item)
    return item._actual if isinstance(item, Size) else item


def is_capped(shape: torch.Size, index: Any, counts: Counts) -> bool:
    """Whether it takes the first so many rows. Torch traces nothing if those are all there are."""
    parts = [p for p in (index if isinstance(index, tuple | list) else [index]) if p is not None]
    dots = next((at for at, part in enumerate(parts) if part is Ellipsis), len(parts))
    axes = [*zip(parts[:dots], shape, strict=False)]
    axes += zip(parts[:dots:-1], shape[::-1], strict=False)
    stops = [(part.stop, rows) for part, rows in axes if isinstance(part, slice)]
    return any(
        stop._actual != rows if isinstance(stop, Size) else rows in counts.least
        for stop, rows in stops
        if stop is not None
    )
