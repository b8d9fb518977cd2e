"""Parquet files: columns of numbers, or one column of text, arrays or encoded images."""

import json
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from layerproof.data._arrays import column_major_chunks
from layerproof.data._columns import Column, Kind, assign_roles
from layerproof.data._dataset import Columns, Dataset, Encoded, Rows
from layerproof.data._labels import Label, NamedIndex, as_labels
from layerproof.data._raw import as_raw
from layerproof.errors import DataError

LONG_GROUP = 4096
FEW_COLUMNS = 8


class ParquetTable(Dataset):
    def __init__(self, source: Any, name: str, wanted: Columns, *, stored: bool) -> None:
        """`source` is a path, or an Arrow buffer."""
        self.name, self._source = name, source
        with self._open() as file:
            schema, self.rows = file.schema_arrow, file.metadata.num_rows
        table = [Column(field.name, _kind(field.type), str(field.type)) for field in schema]
        roles = assign_roles(table, wanted, stored=stored)
        self.columns, self._kind = roles.columns, roles.kind
        self._features = list(roles.columns.features or ())
        self._label, self._id = roles.columns.label, roles.columns.id
        single = all(schema.field(position).type == pa.float32() for position in roles.features)
        self._float = pa.float32() if single else pa.float64()
        self.class_names = _class_names(schema, self._label)
        self._named = [NamedIndex.of(i, self.class_names) for i in range(len(self.class_names))]

    def _read(self, size: int) -> Iterator[Rows | Encoded]:
        with self._open() as file:
            for group in range(file.num_row_groups):
                yield from self._read_group(file, group, size)

    def _read_group(self, file: Any, group: int, size: int) -> Iterator[Rows | Encoded]:
        rows = file.metadata.row_group(group).num_rows
        transposed = rows > LONG_GROUP and len(self._features) > FEW_COLUMNS
        chunks = self._through_disk(file.metadata, group, rows, size) if transposed else None
        # One feature is always read here, so that there are batches even with no label and no id.
        names = [*self._features[: 1 if transposed else None], self._label, self._id]
        for batch in _batches(file, names, size, [group]):
            labels = None if self._label is None else self._to_labels(batch[self._label])
            ids = None if self._id is None else _to_ids(batch[self._id])
            column = batch[self._features[0]]
            if chunks:
                yield Rows(as_raw(next(chunks)), labels, ids)
            elif self._kind == "numbers":
                matrix = np.array([self._to_floats(batch[name]) for name in self._features])
                yield Rows(as_raw(matrix.T), labels, ids)
            elif self._kind == "images":
                column = pc.struct_field(column, "bytes") if column.type.num_fields else column
                yield Encoded(column.to_pylist(), labels, ids or [])
            else:
                empty = np.flatnonzero(_to_numpy(column.is_null())).tolist()
                faults = dict.fromkeys(empty, f"the column {self._features[0]!r} is empty")
                column = column.drop_null() if empty else column
                inputs = column.to_pylist() if self._kind == "text" else as_raw(_stack(column))
                yield Rows(inputs, labels, ids, faults)

    def _through_disk(self, metadata: Any, group: int, rows: int, size: int) -> Iterator[Any]:
        """A long row group's numbers. Arrow would hold a megabyte or two for each column."""
        # A reader of its own, since one reader has one batch size.
        with self._open(metadata) as file, tempfile.TemporaryFile() as copy:
            for name in self._features:
                for batch in _batches(file, [name], 2**16, [group]):
                    copy.write((values := self._to_floats(batch[0])).tobytes())
            copy.seek(0)
            yield from column_major_chunks(copy, (rows, len(self._features)), values.dtype, size)

    def _to_floats(self, column: Any) -> NDArray[Any]:
        return _to_numpy(column.cast(self._float, safe=False))

    def _labels(self) -> Iterable[Label]:
        if self._label is not None:
            with self._open() as file:
                for batch in _batches(file, [self._label], 1024):
                    yield from as_labels(batch[0].to_pylist())

    def _to_labels(self, column: Any) -> list[Label]:
        labels = as_labels(column.to_pylist())
        if not self._named:
            return labels
        # Hugging Face marks a row without a label by -1.
        named: dict[Label, Label] = {-1: None, **{int(label): label for label in self._named}}
        return [named.get(label, label) for label in labels]

    @contextmanager
    def _open(self, metadata: Any = None) -> Iterator[Any]:
        # With a buffer and no read-ahead, Arrow holds a page of each column, not a row group.
        source = self._source
        with (
            pa.OSFile(str(source)) if isinstance(source, Path) else pa.BufferReader(source) as file
        ):
            yield pq.ParquetFile(file, metadata=metadata, buffer_size=2**16, pre_buffer=False)


def _batches(file: Any, names: list[str | None], size: int, groups: list[int] | None = None) -> Any:
    columns = list(dict.fromkeys(name for name in names if name is not None))
    return file.iter_batches(size, groups, columns, use_threads=False)


def _kind(arrow_type: Any) -> Kind:
    types = pa.types
    arrow_type = getattr(arrow_type, "storage_type", arrow_type)
    if types.is_dictionary(arrow_type):
        return _kind(arrow_type.value_type)
    if hasattr(arrow_type, "value_type"):
        numeric = _kind(arrow_type.value_type) in ("numbers", "arrays")
        return "arrays" if numeric else "unusable values"
    if types.is_struct(arrow_type) and arrow_type.get_field_index("bytes") >= 0:
        return "images"
    if arrow_type in (pa.binary(), pa.large_binary(), pa.binary_view()):
        return "images"
    if arrow_type in (pa.string(), pa.large_string(), pa.string_view()):
        return "text"
    tests = types.is_integer, types.is_floating, types.is_decimal, types.is_boolean, types.is_null
    return "numbers" if any(test(arrow_type) for test in tests) else "unusable values"


def _stack(column: Any) -> NDArray[Any]:
    """A column of (nested) lists as one array."""
    if not len(column):
        return np.empty(0)
    if hasattr(column, "to_numpy_ndarray"):
        return np.asarray(column.to_numpy_ndarray())
    column, shape = getattr(column, "storage", column), [len(column)]
    while hasattr(column.type, "value_type"):
        lengths = pc.list_value_length(column).unique().to_pylist()
        if len(lengths) > 1:
            raise DataError(f"its arrays differ in length ({lengths[0]} and {lengths[1]})")
        column, shape = column.flatten(), shape + lengths
    return _to_numpy(column).reshape(shape)


def _to_numpy(column: Any) -> NDArray[Any]:
    return np.asarray(column.to_numpy(zero_copy_only=False))


def _to_ids(column: Any) -> list[str]:
    return ["" if value is None else str(value) for value in column.to_pylist()]


def _class_names(schema: Any, label: str | None) -> tuple[str, ...]:
    """The names that Hugging Face's `datasets` records for a column of class numbers."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return tuple(map(str, features[label]["names"]))
    except (KeyError, TypeError, ValueError):
        return ()
