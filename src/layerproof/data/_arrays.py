"""NumPy's .npy and .npz files, read a chunk at a time. Mapped pages would count as memory."""

import math
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from layerproof.data._dataset import Dataset, Rows, check_lengths, listing
from layerproof.data._labels import Label, as_labels
from layerproof.data._raw import as_raw
from layerproof.errors import DataError

MAX_ROW_BYTES = 2**28
BLOCK_BYTES = 2**23


class ArrayFile(Dataset):
    def __init__(self, path: Path, name: str, split: str | None = None) -> None:
        self.name = name
        x, y = _members(path, split) if path.suffix.lower() == ".npz" else (None, None)
        self._x, self._y = _Array(path, x), _Array(path, y) if y else None
        self.rows = self._x.shape[0]
        if self._y:
            check_lengths(self.rows, self._y.shape[0])

    def _read(self, size: int) -> Iterator[Rows]:
        size = min(size, *(MAX_ROW_BYTES // a.row_bytes for a in (self._x, self._y) if a))
        labels = self._y.chunks(size) if self._y else None
        for x in self._x.chunks(size):
            yield Rows(as_raw(x), as_labels(next(labels)) if labels else None)

    def _labels(self) -> Iterable[Label]:
        if self._y and self._y.dtype.kind in "US":
            for y in self._y.chunks(1 + BLOCK_BYTES // self._y.row_bytes):
                yield from as_labels(np.unique(y))


def column_major_chunks(
    file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype[Any], size: int
) -> Iterator[NDArray[Any]]:
    """`size` rows at a time of an array that is stored column by column from where `file` is."""
    origin, rows, width = file.tell(), shape[0], math.prod(shape[1:])
    step = size * max(1, BLOCK_BYTES // (size * width * dtype.itemsize))
    for start in range(0, rows, step):
        block = np.empty((width, min(step, rows - start)), dtype)
        for column, values in enumerate(block):
            file.seek(origin + (column * rows + start) * dtype.itemsize)
            values[:] = np.frombuffer(file.read(values.nbytes), dtype)
        block = block.reshape(*shape[:0:-1], -1).T
        for first in range(0, len(block), size):
            yield block[first : first + size].copy()


class _Array:
    """An .npy file, or a member of an .npz file."""

    def __init__(self, path: Path, member: str | None) -> None:
        self._path, self._member = path, member
        what = repr(member.removesuffix(".npy")) if member else "the array"
        with self._open() as (file, length):
            old = npy.read_magic(file) == (1, 0)
            header = npy.read_array_header_1_0(file) if old else npy.read_array_header_2_0(file)
            self._origin = file.tell()
        self.shape, self._column_major, self.dtype = header
        self.row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        if self.dtype.hasobject:
            raise DataError(
                f"{what} holds pickled Python objects, which can run code; "
                "save it again after .astype(float) or .astype(str)"
            )
        if not self.shape or min(self.shape) < 1 or not self.row_bytes:
            raise DataError(f"{what} has shape {self.shape}, so there are no rows")
        if self.row_bytes > MAX_ROW_BYTES:
            raise DataError(f"one row of {what} is over the limit of {MAX_ROW_BYTES >> 20} MiB")
        if self._origin + self.shape[0] * self.row_bytes > length:
            raise DataError(f"the file is cut short: {what} should have shape {self.shape}")

    def chunks(self, size: int) -> Iterator[NDArray[Any]]:
        with self._open() as (file, _):
            file.read(self._origin)
            if not self._column_major:
                for start in range(0, self.shape[0], size):
                    rows = min(size, self.shape[0] - start)
                    values = np.frombuffer(file.read(rows * self.row_bytes), self.dtype)
                    yield values.reshape(rows, *self.shape[1:])
            elif self._member is None:
                yield from column_major_chunks(file, self.shape, self.dtype, size)
            else:  # Seeking backwards in an archive would unpack it again each time.
                with tempfile.TemporaryFile() as copy:
                    shutil.copyfileobj(file, copy)
                    copy.seek(0)
                    yield from column_major_chunks(copy, self.shape, self.dtype, size)

    @contextmanager
    def _open(self) -> Iterator[tuple[IO[bytes], int]]:
        """The array's bytes, and how many there are."""
        if self._member is None:
            with self._path.open("rb") as file:
                yield file, self._path.stat().st_size
        else:
            with zipfile.ZipFile(self._path) as archive, archive.open(self._member) as member:
                yield member, archive.getinfo(self._member).file_size


def _members(path: Path, split: str | None) -> tuple[str, str | None]:
    """The archive's members that hold the inputs and the labels."""
    with zipfile.ZipFile(path) as archive:
        members = {name.removesuffix(".npy").lower(): name for name in archive.namelist()}
    suffix = f"_{split.lower()}" if split else ""
    if f"x{suffix}" in members:
        return members[f"x{suffix}"], members.get(f"y{suffix}")
    if splits := [f"{path.name}:{key[2:]}" for key in members if key.startswith("x_")]:
        raise DataError(f"there is no array x{suffix}; choose a split: {', '.join(splits)}")
    if len(members) == 1 and not split:
        return members.popitem()[1], None
    raise DataError(
        f"there is no array x{suffix}, only {listing(members) or 'an empty archive'}; "
        f"save the data with numpy.savez(path, x{suffix}=inputs, y{suffix}=labels)"
    )
