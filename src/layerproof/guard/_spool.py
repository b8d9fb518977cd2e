"""Rows of floats on disk, so that memory does not grow with a data set."""

import tempfile
from collections.abc import Iterator, Sequence
from typing import Any, Self

import torch
from torch import Tensor

from layerproof.errors import StoreError

CHUNK_BYTES = 8 << 20


class Spool:
    """A temporary file of float32 rows of one width. It has no name, so a crash leaves nothing."""

    def __init__(self, width: int) -> None:
        self.width, self.rows = width, 0
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self._file.close()

    def append(self, rows: Tensor) -> None:
        left = rows.to("cpu", torch.float32).contiguous().flatten().numpy().data.cast("B")
        try:
            self._file.seek(self.rows * self.width * 4)
            while left:
                left = left[self._file.write(left) :]
        except OSError as error:
            raise StoreError(
                f"{tempfile.gettempdir()}: cannot keep the layers' features here "
                f"({error.strerror}); set TMPDIR to a folder with more room"
            ) from error
        self.rows += len(rows)

    def chunks(self) -> Iterator[Tensor]:
        """All rows in order. Each chunk is overwritten by the next."""
        buffer = torch.empty(1 + CHUNK_BYTES // (self.width * 4), self.width, dtype=torch.float32)
        for start in range(0, self.rows, len(buffer)):
            chunk = buffer[: self.rows - start]
            self._read(start, chunk.numpy())
            yield chunk

    def take(self, indices: Sequence[int]) -> Tensor:
        rows = torch.empty(len(indices), self.width, dtype=torch.float32)
        for index, row in zip(indices, rows.numpy(), strict=True):
            self._read(index, row)
        return rows

    def _read(self, start: int, into: Any) -> None:
        self._file.seek(start * self.width * 4)
        if self._file.readinto(into) != into.nbytes:
            raise StoreError(f"{tempfile.gettempdir()}: a temporary file was cut short")
