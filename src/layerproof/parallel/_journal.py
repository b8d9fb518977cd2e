"""The results that a run has so far, kept beside its output so that it can be resumed.

A line is a CRC and a JSON value. The first names the work; a line that was cut short, and all that
follows it, is dropped.
"""

import hashlib
import json
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from layerproof.errors import DataError, StoreError
from layerproof.parallel._host import release

LONGEST_NAME = 200
"""Bytes."""

_locked: set[int] = set()


def stamp(paths: Iterable[str | os.PathLike[str]]) -> str:
    """A digest that changes when any of these files is written, replaced, made or removed."""
    digest = hashlib.sha256()
    for path in paths:
        try:
            status = Path(path).stat()
            state = (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
        except (OSError, ValueError):
            state = None
        digest.update(repr((str(Path(path).absolute()), state)).encode())
    return digest.hexdigest()


class Journal:
    def __init__(self, file: BinaryIO, work: object, output: object) -> None:
        self._file, self._output = file, output
        head = _line(hashlib.sha256(json.dumps([release(), work]).encode()).hexdigest())
        with _writing(output):
            self._start = end = len(head)
            if file.read(len(head)) == head:
                for line in file:
                    if line != _checked(line[9:-1]):
                        break
                    end += len(line)
            else:
                file.truncate(0)
                file.seek(0)
                file.write(head)
            file.truncate(end)
            file.flush()
        self._end = end

    def __bool__(self) -> bool:
        return self._end > self._start

    def __iter__(self) -> Iterator[Any]:
        """Every entry so far. Add none meanwhile."""
        self._file.seek(self._start)
        return (json.loads(line[9:]) for line in self._file)

    def add(self, entry: object) -> None:
        with _writing(self._output):
            self._file.seek(self._end)
            written = self._file.write(_line(entry))
            self._file.flush()
        self._end += written


@contextmanager
def open_journal(output: str | os.PathLike[str], work: object) -> Iterator[Journal]:
    """The entries of an unfinished run, if its `work`, a JSON value, was the same.

    One run at a time may hold an output's journal. It is removed when the block ends, unless by an
    error that the same work might not meet again.
    """
    if Path(output).is_char_device() or Path(output).is_fifo():
        with tempfile.TemporaryFile() as unnamed:
            yield Journal(unnamed, work, output)
        return
    target = Path(output).resolve()
    name = os.fsencode(target.name)
    short = target.name if len(name) <= LONGEST_NAME else hashlib.sha256(name).hexdigest()
    path, journal, keep = target.with_name(f".{short}.resume"), None, False
    with _writing(output):
        file = _hold(path, output)
        if target.is_file():
            with suppress(OSError):
                shutil.copymode(target, path)
                path.chmod(path.stat().st_mode | 0o600)
    _locked.add(descriptor := file.fileno())
    try:
        yield (journal := Journal(file, work, output))
    except BaseException as error:
        keep = bool(journal) and not isinstance(error, DataError)
        raise
    finally:
        _locked.discard(descriptor)
        with suppress(OSError):
            if sys.platform == "win32":  # There an open file cannot be removed.
                file.close()
            if not keep:
                path.unlink()
        with suppress(OSError):
            file.close()


def _hold(path: Path, output: object) -> BinaryIO:
    """The file under a lock, which ends with this process however that ends."""
    flags = os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_BINARY", 0)
    while True:
        file = os.fdopen(os.open(path, flags, 0o666), "r+b")
        try:
            _lock(file.fileno())
            # The run that held it may have removed it since.
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                return file
        except (BlockingIOError, PermissionError):
            file.close()
            raise StoreError(
                f"{output}: another run is writing it; wait for that, or choose another output"
            ) from None
        except FileNotFoundError:
            pass
        file.close()


if sys.platform == "win32":
    import msvcrt

    def _lock(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)

else:
    import fcntl

    def _lock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def _let_go() -> None:
        """A forked child would share the locks, and could outlast a parent that is killed."""
        while _locked:
            nothing = os.open(os.devnull, os.O_RDWR)
            os.dup2(nothing, _locked.pop(), inheritable=False)
            os.close(nothing)

    os.register_at_fork(after_in_child=_let_go)


@contextmanager
def _writing(output: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(f"{output}: cannot be written ({error.strerror or error})") from error


def _line(entry: object) -> bytes:
    return _checked(json.dumps(entry, separators=(",", ":")).encode())


def _checked(text: bytes) -> bytes:
    return b"%08x %b\n" % (zlib.crc32(text), text)
