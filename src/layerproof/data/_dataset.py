"""What every source of data offers: a stream of batches."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from pydantic import BaseModel

from layerproof.data._decode import Source, decode_rows
from layerproof.data._labels import Label, spelled_integer
from layerproof.data._raw import Raw, count_rows
from layerproof.errors import DataError, describe


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of a data set."""

    inputs: Raw
    """The readable rows only, in order. May be empty."""
    ids: list[str]
    """One for every row: the id column, an image's relative path, or the row number from 0."""
    labels: list[Label] | None
    """One for every row, None for an empty cell. None as a whole if the data has no labels."""
    faults: dict[int, str]
    """Why a row is unreadable, by its position in this batch."""

    def batches(self) -> Iterator["Batch"]:
        yield self


@dataclass(frozen=True)
class Encoded:
    """Consecutive image files, which can be passed on or skipped at little cost."""

    sources: list[Source]
    labels: list[Label] | None
    ids: list[str]
    """A reader leaves this empty for rows that are to be numbered."""

    def batches(self) -> Iterator[Batch]:
        end = 0
        for images, faults in decode_rows(self.sources):
            rows = slice(end, end := end + len(images) + len(faults))
            yield Batch(images, self.ids[rows], self.labels and self.labels[rows], faults)


Part: TypeAlias = Batch | Encoded


@dataclass(frozen=True)
class Rows:
    """What a reader yields: a `Batch` that may still need numbering."""

    inputs: Raw
    labels: list[Label] | None = None
    ids: list[str] | None = None
    faults: dict[int, str] = field(default_factory=dict)


class Columns(BaseModel, frozen=True):
    """The roles of a table's columns. What is None is found from the table."""

    features: tuple[str, ...] | None = None
    label: str | None = None
    id: str | None = None


class Dataset(ABC):
    """A source of batches. `open_data` makes one."""

    name: str
    """What messages call it."""
    rows: int | None = None
    """The number of rows, where that is known without reading them."""
    columns: Columns | None = None
    """For a table, the columns in use, as this file spells them."""
    class_names: tuple[str, ...] | None = None
    """The names that the file itself gives to its integer labels."""

    def batches(self, size: int) -> Iterator[Batch]:
        """Every row once, in input order, at most `size` at a time. A loader keeps its own size."""
        for part in self.parts(size):
            yield from part.batches()

    def parts(self, size: int) -> Iterator[Part]:
        """The same rows, with image files not yet decoded."""
        start = 0
        with reading(self.name):
            if size < 1:
                raise DataError(f"the batch size must be at least 1, not {size}")
            for rows in self._read(size):
                if isinstance(rows, Encoded):
                    count = len(rows.sources)
                else:
                    count = count_rows(rows.inputs) + len(rows.faults)
                if rows.labels is not None:
                    check_lengths(count, len(rows.labels))
                if count:
                    ids = rows.ids or [str(row) for row in range(start, start + count)]
                    if isinstance(rows, Encoded):
                        yield replace(rows, ids=ids)
                    else:
                        yield Batch(rows.inputs, ids, rows.labels, rows.faults)
                    start += count
            if start == 0:
                raise DataError("there are no rows")

    def label_names(self) -> set[str]:
        """The distinct labels, unless they are all integers or finding them would use data up."""
        with reading(self.name):
            names = {str(label) for label in self._labels() if label is not None}
        return names if None in map(spelled_integer, names) else set()

    @abstractmethod
    def _read(self, size: int) -> Iterator[Rows | Encoded]: ...

    def _labels(self) -> Iterable[Label]:
        return ()


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn whatever a library or a user's loader raises into a `DataError` that names the data."""
    try:
        yield
    except DataError as error:
        raise DataError(f"{name}: {error}") from error.__cause__
    except Exception as error:
        raise DataError(f"{name}: cannot be read ({describe(error)})") from error


def check_lengths(inputs: int, labels: int) -> None:
    if inputs != labels:
        raise DataError(f"there are {inputs} inputs but {labels} labels")


def listing(items: Iterable[object], limit: int = 12) -> str:
    """The first few of `items`, for a message."""
    shown = [repr(item)[:60] for item in items]
    rest = f" and {len(shown) - limit} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + rest
