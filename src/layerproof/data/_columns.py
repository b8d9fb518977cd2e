"""Which of a table's columns are the features, the label and the id."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from layerproof.data._dataset import Columns, listing
from layerproof.data._raw import LABEL_NAMES
from layerproof.errors import DataError

Kind: TypeAlias = Literal["numbers", "text", "arrays", "images", "unusable values"]

RESERVED = (*LABEL_NAMES, "id")
PANDAS_INDEX = re.compile(r"|unnamed: \d+|__index_level_\d+__")


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    example: str = ""
    """For messages: a value or the type that makes it that kind."""


@dataclass(frozen=True)
class Roles:
    """`Columns`, as positions in one table."""

    features: list[int]
    label: int | None
    id: int | None
    kind: Kind
    columns: Columns


def assign_roles(table: Sequence[Column], wanted: Columns, *, stored: bool) -> Roles:
    """Find the wanted columns. A guard's `stored` label and id may be absent, its features not."""
    positions: dict[str, list[int]] = {}
    for position, column in enumerate(table):
        positions.setdefault(fold(column.name), []).append(position)

    def find(name: str) -> int:
        found = positions.get(fold(name), [])
        found = [position for position in found if table[position].name == name] or found
        if not found:
            origin = ", which fitting used" if stored else ""
            names = listing(column.name for column in table)
            raise DataError(f"there is no column {name!r}{origin}; the columns are {names}")
        if len(found) > 1:
            raise DataError(f"{len(found)} columns are called {name!r}; rename all but one")
        return found[0]

    def find_role(name: str | None, defaults: Sequence[str]) -> int | None:
        if name is not None and (not stored or fold(name) in positions):
            return find(name)
        return next((find(default) for default in defaults if default in positions), None)

    label, identifier = find_role(wanted.label, LABEL_NAMES), find_role(wanted.id, ["id"])
    free = {
        position: column
        for position, column in enumerate(table)
        if position not in (label, identifier) and fold(column.name) not in RESERVED
    }
    features = [find(name) for name in wanted.features or _default_features(list(free.values()))]
    if taken := [table[position].name for position in features if position not in free]:
        raise DataError(f"the column {taken[0]!r} is a label or an id, so it cannot be a feature")
    columns = Columns(
        features=tuple(table[position].name for position in features),
        label=None if label is None else table[label].name,
        id=None if identifier is None else table[identifier].name,
    )
    return Roles(features, label, identifier, _kind([table[i] for i in features]), columns)


def fold(name: str) -> str:
    return name.strip().casefold()


def _default_features(free: list[Column]) -> list[str]:
    named = [column for column in free if not PANDAS_INDEX.fullmatch(fold(column.name))]
    images = [column for column in named if column.kind == "images"]
    return [column.name for column in images or named]


def _kind(features: list[Column]) -> Kind:
    if not features:
        raise DataError("there is no column of inputs, only labels and ids")
    for column in features:
        if column.kind == "unusable values" or (column.kind != "numbers" and len(features) > 1):
            raise DataError(
                f"the column {column.name!r} holds {column.kind} ({column.example}), but inputs "
                "are columns of numbers, or one column of text, arrays or images; "
                "name the columns with --features, --label and --id"
            )
    return features[0].kind
