"""Data that is already in Python: arrays, torch data sets and loaders."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from itertools import islice
from numbers import Number
from typing import Any

import numpy as np
from PIL.Image import Image
from torch.utils import data as torch_data

from layerproof.data._dataset import Dataset, Rows, check_lengths
from layerproof.data._labels import Label, as_labels
from layerproof.data._raw import LABEL_NAMES, as_raw, count_rows, take
from layerproof.errors import DataError


def from_memory(data: Any, name: str) -> Dataset:
    if isinstance(data, torch_data.Dataset):
        return _Samples(data, name)
    if isinstance(data, tuple | Mapping | Image) or hasattr(data, "__array__"):
        return _Whole(data, name)
    if isinstance(data, list) and (not data or _is_inputs(data) or _is_pair(data)):
        return _Whole(data, name)
    if isinstance(data, Iterable):
        return _Loader(data, name)
    raise DataError(
        f"cannot read data from a {type(data).__name__}; "
        "pass a path, (x, y), a torch Dataset or an iterable of batches"
    )


class _Whole(Dataset):
    """All the rows, as one large batch."""

    def __init__(self, data: Any, name: str) -> None:
        x, self._y = _split(data)
        self._x = as_raw(x)
        self.name, self.rows = name, count_rows(self._x)
        if hasattr(self._y, "__array__") and not hasattr(self._y, "device"):
            self._y = np.asarray(self._y)  # A pandas Series would be sliced by its index.
        if self._y is not None:
            check_lengths(self.rows, len(self._y))

    def _read(self, size: int) -> Iterator[Rows]:
        for start in range(0, count_rows(self._x), size):
            rows = slice(start, start + size)
            yield Rows(take(self._x, rows), None if self._y is None else as_labels(self._y[rows]))

    def _labels(self) -> Iterable[Label]:
        for start in range(0, 0 if self._y is None else len(self._y), 1024):
            yield from as_labels(self._y[start : start + 1024])


class _Loader(Dataset):
    """Any iterable of batches, which may allow only one pass."""

    def __init__(self, loader: Iterable[Any], name: str) -> None:
        self.name, self._loader = name, loader
        if isinstance(loader, torch_data.DataLoader) and loader.batch_size and not loader.drop_last:
            self.rows = len(loader.sampler) if isinstance(loader.sampler, Sized) else None

    def _read(self, size: int) -> Iterator[Rows]:
        return map(_rows, self._loader)


class _Samples(Dataset):
    """A torch Dataset, whose items are single rows."""

    def __init__(self, samples: Any, name: str) -> None:
        self.name, self._samples = name, samples
        if not isinstance(samples, torch_data.IterableDataset):
            self.rows = len(samples)

    def _read(self, size: int) -> Iterator[Rows]:
        samples = self._samples
        items = iter(samples) if self.rows is None else (samples[i] for i in range(self.rows))
        while chunk := list(islice(items, size)):
            yield _rows(_collate(chunk))


def _collate(items: list[Any]) -> Any:
    """Like torch's default, but it leaves PIL images in a list and tuples as tuples."""
    first = items[0]
    if isinstance(first, Mapping):
        return {key: _collate([item[key] for item in items]) for key in first}
    if isinstance(first, tuple | list) and not all(isinstance(part, Number) for part in first):
        return tuple(_collate(list(part)) for part in zip(*items, strict=True))
    return as_raw(items) if hasattr(first, "shape") else items


def _rows(batch: Any) -> Rows:
    x, y = _split(batch)
    return Rows(as_raw(x), None if y is None else as_labels(y))


def _split(batch: Any) -> tuple[Any, Any]:
    """A batch's inputs, and its labels or None."""
    x, y = batch, None
    if isinstance(batch, tuple | list) and batch and not _is_inputs(batch):
        if len(batch) > 2:
            raise DataError(
                f"expected (x, y) or x alone, but found {len(batch)} parts; "
                "for a model with several inputs, use ((a, b), y)"
            )
        x, y = (*batch, None)[:2]
        if isinstance(x, list) and x and y is not None and all(_has_rows(part, y) for part in x):
            x = tuple(x)  # torch's loaders turn ((a, b), y) into [[a, b], y].
    if y is None and isinstance(x, Mapping):
        y = next((x[key] for key in LABEL_NAMES if key in x), None)
    return x, y


def _has_rows(part: Any, y: Any) -> bool:
    return bool(getattr(part, "shape", ())[:1] == (len(y),))


def _is_inputs(items: list[Any] | tuple[Any, ...]) -> bool:
    """Whether a sequence holds rows (strings, images, lists of numbers) and not a batch's parts."""
    first = items[0]
    if isinstance(items, list) and isinstance(first, list) and first:
        return isinstance(first[0], Number)
    return isinstance(first, str | Image | Number)


def _is_pair(items: list[Any]) -> bool:
    """Whether a list is [x, y] and not two batches, which would be alike."""
    forms = {(type(item), tuple(getattr(item, "shape", ())[1:])) for item in items}
    return len(items) == len(forms) == 2 and len(getattr(items[1], "shape", ())) < 2
