"""Files that are written whole or not at all, and that carry their format's version."""

import codecs
import csv
import hashlib
import io
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeVar

import safetensors.torch
from pydantic import BaseModel, ValidationError
from torch import Tensor

from layerproof.errors import StoreError

Record = TypeVar("Record", bound=BaseModel)

FORMULA = re.compile(r"(?![+-]\d+(\.\d+)?\Z)(\s*[=+\-@]|[\t\r])")
"""What a spreadsheet would evaluate, a plain number aside."""


@contextmanager
def atomic_write(path: str | os.PathLike[str], *, alone: bool = False) -> Iterator[BinaryIO]:
    """A file that replaces `path` only once the block has ended without an error.

    A writer that is sure to be `alone` also clears away what such a writer left when it was killed.
    """
    try:
        if Path(path).is_char_device() or Path(path).is_fifo():
            with Path(path).open("wb") as stream:
                yield stream
            return
        target = Path(path).resolve()
        token = hashlib.sha256(bytes(target)).hexdigest()[:16] if alone else secrets.token_hex(8)
        partial = target.with_name(f".{token}.partial")
        try:
            if alone:
                partial.unlink(missing_ok=True)
            with partial.open("xb") as file:
                if target.is_file():
                    shutil.copymode(target, partial)
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise StoreError(f"{path}: cannot be written ({error.strerror or error})") from error


@contextmanager
def csv_rows(path: str | os.PathLike[str]) -> Iterator[Callable[[Iterable[object]], None]]:
    """A function that writes one row of a CSV file, in which text stays text in a spreadsheet."""
    with atomic_write(path) as file:
        writer = csv.writer(codecs.getwriter("utf-8")(file, "backslashreplace"))
        yield lambda row: writer.writerow(_inert(row))


def csv_text(rows: Iterable[Iterable[object]], ending: str = "\r\n") -> str:
    """The lines that `csv_rows` would write."""
    text = io.StringIO()
    csv.writer(text, lineterminator=ending).writerows(map(_inert, rows))
    return text.getvalue()


def _inert(row: Iterable[object]) -> list[object]:
    return [f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell for cell in row]


def save_tensors(
    path: str | os.PathLike[str],
    kind: str,
    version: int,
    record: BaseModel,
    tensors: Mapping[str, Tensor],
) -> None:
    """Write a safetensors file whose metadata holds `record` as JSON."""
    plain = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    text = record.model_dump_json()
    metadata = {
        "format": f"layerproof.{kind}",
        "version": str(version),
        "record": text,
        "checksum": _checksum(text, plain),
    }
    with atomic_write(path) as file:
        file.write(safetensors.torch.save(plain, metadata))


def load_tensors(
    path: str | os.PathLike[str], kind: str, version: int, schema: type[Record]
) -> tuple[Record, dict[str, Tensor]]:
    """Read what `save_tensors` wrote, refusing a damaged file or one from a later release."""
    if not Path(path).is_file():
        raise StoreError(f"{path}: no such file")
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata, names = file.metadata() or {}, file.keys()
            # Copied, since a mapped tensor would change if the file were overwritten.
            tensors = {name: file.get_tensor(name).clone() for name in names}
    except (OSError, safetensors.SafetensorError) as error:
        raise StoreError(f"{path}: not a {kind} file, or damaged ({error})") from error
    if metadata.get("format") != f"layerproof.{kind}":
        raise StoreError(f"{path}: a safetensors file, but not a {kind}")
    if metadata.get("version") not in [str(known) for known in range(1, version + 1)]:
        raise StoreError(
            f"{path}: has format version {metadata.get('version')}, and this release reads "
            f"up to version {version}; upgrade layerproof"
        )
    text = metadata.get("record", "")
    try:
        if metadata.get("checksum") != _checksum(text, tensors):
            raise StoreError(f"{path}: damaged or edited, since its checksum does not match")
        return schema.model_validate_json(text), tensors
    except (ValidationError, TypeError) as error:
        raise StoreError(f"{path}: damaged, since it does not describe a {kind}") from error


def checksum_of(path: str | os.PathLike[str]) -> str:
    """Of a file that `save_tensors` wrote. Unlike its bytes, this depends only on what it holds."""
    with safetensors.safe_open(path, "pt") as file:
        return str(file.metadata()["checksum"])


def _checksum(text: str, tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(text.encode())
    for name in sorted(tensors):
        array = tensors[name].numpy()
        digest.update(f"{name}{array.dtype}{array.shape}".encode() + array.tobytes())
    return digest.hexdigest()
