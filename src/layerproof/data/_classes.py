"""The model's classes, and how the labels in data map to them."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from layerproof.data._dataset import Dataset, listing, reading
from layerproof.data._labels import Label, NamedIndex, spelled_integer
from layerproof.errors import DataError


@dataclass(frozen=True)
class Classes:
    """A model's classes. The mapping of labels depends on `count` and `names` alone."""

    count: int
    names: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        if self.names is None:
            return
        object.__setattr__(self, "names", tuple(self.names))
        if len(self.names) != self.count:
            raise DataError(
                f"the model has {self.count} classes, but there are {len(self.names)} class "
                f"names: {listing(self.names)}"
            )

    @classmethod
    def resolve(cls, count: int, names: Sequence[str] | None, datasets: Sequence[Dataset]) -> Self:
        """The model's own names if it has any, else those that the data settles beyond doubt."""
        if names is not None:
            return cls(count, tuple(names))
        for dataset in datasets:
            if dataset.class_names and len(dataset.class_names) == count:
                return cls(count, dataset.class_names)
        found = sorted(set().union(*(dataset.label_names() for dataset in datasets)))
        if not found:
            return cls(count)
        if len(found) != count:
            raise DataError(
                f"{', '.join(dataset.name for dataset in datasets)}: the labels name {len(found)} "
                f"classes ({listing(found)}), but the model has {count}; "
                "give the names in the model's order with --classes"
            )
        return cls(count, tuple(found))

    def indices(self, labels: Iterable[Label] | None, source: str) -> Tensor:
        """The class of each label, as int64. `source` names the data in errors."""
        with reading(source):
            if labels is None:
                raise DataError("there are no labels; in a table, name their column with --label")
            return torch.tensor([self.index(label) for label in labels], dtype=torch.int64)

    def index(self, label: Label) -> int:
        """The class that a label names or, failing that, numbers."""
        if label is None:
            raise DataError("a row has no label; fill it in or remove the row")
        if isinstance(label, NamedIndex) and (order := self._order(label.names)):
            return order[label]
        matches = self._matches(str(label))
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise DataError(
                f"the label {label!r} matches classes {listing(matches)} of the model; "
                "use the class's number as the label"
            )
        number = spelled_integer(str(label))
        if number is None and self.names is None:
            raise DataError(
                f"the label {label!r} is a name, but the model's classes have none; "
                "give the names in the model's order with --classes"
            )
        # Among classes called 1, 2 and 3, the label 0 is a mistake and not the first of them.
        if number is None or self._numbered:
            raise DataError(
                f"the label {label!r} is none of the classes {listing(self.names or ())}; "
                "give the labels in the model's order with --classes"
            )
        if not 0 <= number < self.count:
            raise DataError(
                f"the label {label!r} is outside the model's classes 0 to {self.count - 1}; "
                "give the labels in the model's order, as in --classes 1,2,3"
            )
        return number

    def name(self, index: int) -> str:
        """A class's name, or its number where it has none."""
        return str(index) if self.names is None else self.names[index]

    def _matches(self, label: str) -> list[int]:
        exact, loose = self._spellings
        return exact.get(label) or loose.get(_loosely(label), [])

    def _order(self, names: tuple[str, ...]) -> list[int]:
        """The class of each of a file's own names; empty unless the model knows them all."""
        # By identity: hashing 1,000 names a row would be slow. Each job of a worker brings a copy.
        for seen, order in self._orders:
            if seen is names:
                return order
        matches = [self._matches(name) for name in names]
        known = all(len(match) == 1 for match in matches)
        order = [match[0] for match in matches if known]
        self._orders[:] = [(names, order), *self._orders[:1]]
        return order

    @cached_property
    def _orders(self) -> list[tuple[tuple[str, ...], list[int]]]:
        """Those of the last two lists of names."""
        return []

    @cached_property
    def _numbered(self) -> bool:
        return bool(self.names) and None not in map(spelled_integer, self.names or ())

    @cached_property
    def _spellings(self) -> list[dict[str, list[int]]]:
        """Classes by exact and by loose spelling. A whole name beats a part of "tench, Tinca"."""
        tables = []
        for spell in (str.strip, _loosely):
            whole, parts = defaultdict(list), defaultdict(list)
            for index, name in enumerate(self.names or ()):
                whole[spell(name)].append(index)
                for part in {spell(part) for part in name.split(", ")}:
                    parts[part].append(index)
            tables.append({**parts, **whole})
        return tables


def _loosely(name: str) -> str:
    """A spelling that ignores case, underscores, macOS's split accents and a number's form."""
    if (number := spelled_integer(name)) is not None:
        return str(number)
    return " ".join(unicodedata.normalize("NFC", name).casefold().replace("_", " ").split())
