"""Choose the reader for a path or an object."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from layerproof.data._arrays import ArrayFile
from layerproof.data._dataset import Columns, Dataset, reading
from layerproof.data._folder import ImageFolder, image_files
from layerproof.data._frames import from_frame
from layerproof.data._labels import as_labels
from layerproof.data._memory import from_memory
from layerproof.data._raw import is_frame
from layerproof.errors import DataError

TEXT_TABLES = (".csv", ".tsv", ".tab", ".txt")
PARQUET = (".parquet", ".pq")


def open_data(
    data: Any, columns: Columns | None = None, *, name: str = "the data", stored: bool = False
) -> Dataset:
    """Open a path, `(x, y)`, `x`, a torch Dataset or an iterable of batches, using none of it up.

    `columns` applies to tables. With `stored` it came from a saved guard, so its label and id
    columns may be absent. `name` is what messages call data that has no path.
    """
    is_path = isinstance(data, str | os.PathLike)
    name = os.fsdecode(data) if is_path else name
    with reading(name):
        dataset = _from_path(name, columns or Columns(), stored) if is_path else None
        x, y = data if isinstance(data, tuple) and len(data) == 2 else (data, None)
        if is_frame(x):
            labels = None if y is None else as_labels(y)
            dataset = from_frame(x, labels, name, columns or Columns(), stored=stored)
        dataset = dataset or from_memory(data, name)
        if dataset.rows == 0:
            raise DataError("there are no rows")
        return dataset


def files_of(name: str) -> Iterator[Path]:
    """The files that hold the data at this path."""
    with reading(name):
        path, _ = _located(name)
        yield from image_files(path) if path.is_dir() else [path]


def _located(name: str) -> tuple[Path, str | None]:
    """The file or folder, and an archive's split."""
    path, split = Path(name).expanduser(), None
    if not path.exists() and name.rpartition(":")[0].lower().endswith(".npz"):
        archive, _, split = str(path).rpartition(":")
        path = Path(archive)
    if not name or not path.exists():
        raise DataError("no such file or folder")
    return path, split


def _from_path(name: str, columns: Columns, stored: bool) -> Dataset:
    path, split = _located(name)
    if path.is_dir():
        return ImageFolder(path, name)
    if path.stat().st_size == 0:
        raise DataError("the file is empty")
    suffix = path.suffix.lower()
    if suffix in (".npy", ".npz"):
        return ArrayFile(path, name, split)
    # Arrow and DuckDB are slow to import, so only those who need them wait.
    if suffix in PARQUET:
        from layerproof.data._parquet import ParquetTable

        return ParquetTable(path, name, columns, stored=stored)
    if suffix in TEXT_TABLES:
        from layerproof.data._csv import CsvTable

        return CsvTable(path, name, columns, stored=stored)
    raise DataError("expected a folder of images, or a .npz, .npy, .parquet, .csv or .tsv file")
