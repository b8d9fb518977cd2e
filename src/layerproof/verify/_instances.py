"""Runs the rows of a VNN-COMP instances.csv, and writes their verdicts."""

import csv
import gzip
import importlib
import io
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import astuple, dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from layerproof.errors import LayerproofError, QueryError
from layerproof.network import Network
from layerproof.parallel import Failure, Workers, cores, open_journal, stamp
from layerproof.store import csv_text
from layerproof.verify._query import Query
from layerproof.verify._search import Settings
from layerproof.verify._verify import DEFAULT_TIMEOUT, as_settings, check_timeout, verify_one

HEADER = ("onnx", "vnnlib", "verdict", "seconds")
MANY_ROWS = 8
GRACE = 5.0
"""A worker is stopped this many seconds, and a tenth of the limit, after a row's limit."""
KEPT_FILES = 64


@dataclass(frozen=True)
class Row:
    line: int
    onnx: str
    vnnlib: str
    limit: float
    fault: str = ""


@dataclass(frozen=True)
class Outcome:
    """What became of one row of an instances file."""

    line: int
    onnx: str
    vnnlib: str
    verdict: str
    """A result's status, or "error"."""
    seconds: float
    """Reading the row's files included."""
    reason: str = ""


def verify_instances(
    instances: str | os.PathLike[str],
    output: str | os.PathLike[str],
    timeout: float | None = None,
    workers: int | None = None,
    progress: Callable[[Outcome, int, int], None] = lambda outcome, done, total: None,
    *,
    ray: str | None = None,
    **settings: Any,
) -> list[Outcome]:
    """Decide each row (network, query, time limit), in at most `timeout` seconds if that is less.

    Verdicts are appended to `output` as they come, and put in the rows' order at the end. After an
    interruption, the same call decides only the rows that are left.
    """
    chosen, rows = as_settings(settings), read_instances(Path(instances), timeout)
    folder, gpu = Path(instances).parent, settings.get("device") not in (None, "cpu")
    if workers is None and ray is None:
        workers = cores() if len(rows) >= MANY_ROWS and not gpu else 1
    if any(".onnx" in row.onnx for row in rows):
        # Once for all workers. Not onnxruntime, whose import starts a thread that a fork loses.
        importlib.import_module("onnx")
    work = [list(map(astuple, rows)), stamp(_files(folder, rows)), repr(chosen)]
    with (
        open_journal(output, work) as journal,
        Workers(min(workers, len(rows)) if workers else workers, ray, gpu=gpu) as pool,
    ):
        if not (pool.here or gpu):
            chosen = replace(chosen, device="cpu")
        if "memory" not in settings:
            chosen = replace(chosen, memory=max(chosen.memory // pool.count, 1 << 30))
        done = {index: Outcome(*fields) for index, fields in journal}
        left = [index for index in range(len(rows)) if index not in done]
        runner = _Runner(folder.absolute() if pool.on_ray else folder, chosen)
        values = pool.run(runner, [rows[at] for at in left], lambda row: row.limit * 1.1 + GRACE)
        with Path(output).open("wb", buffering=0) as file, closing(values):
            file.write(_lines(done.values(), HEADER))
            try:
                for at, value in values:
                    if isinstance(value, Failure):
                        verdict = "timed-out" if value.overran else "error"
                        value = _outcome(rows[left[at]], verdict, value.seconds, value.reason)
                    if value.verdict != "error":  # Its cause may be gone by the next run.
                        journal.add([left[at], astuple(value)])
                    done[left[at]] = value
                    file.write(_lines([value]))
                    progress(value, len(done), len(rows))
            finally:
                outcomes = [done[index] for index in sorted(done)]
                if list(done) != sorted(done) and Path(output).is_file():
                    # The same bytes in another order, in one write.
                    file.seek(0)
                    file.write(_lines(outcomes, HEADER))
    return outcomes


def _files(folder: Path, rows: Sequence[Row]) -> Iterator[Path]:
    """All that the verdicts are read from."""
    yield from (folder / name for name in dict.fromkeys(row.vnnlib for row in rows))
    for name in dict.fromkeys(row.onnx for row in rows):
        yield (path := folder / name)
        if ".onnx" in name.lower():
            yield from (path.parent / place for place in _external_data(path))


def _external_data(path: Path) -> list[str]:
    import onnx

    try:
        content = path.read_bytes() if path.is_file() else b""
        content = gzip.decompress(content) if path.suffix.lower() == ".gz" else content
        model = onnx.load_model_from_string(content if b"location" in content else b"")
    except Exception:  # Its rows will say what is wrong.
        return []
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    tensors = [*model.graph.initializer, *(a.t for node in nodes for a in node.attribute)]
    return sorted({e.value for t in tensors for e in t.external_data if e.key == "location"})


def read_instances(path: Path, timeout: float | None) -> list[Row]:
    if timeout is not None:
        check_timeout(timeout)
    try:
        text = path.read_text("utf-8-sig")
        delimiter = max(",;\t", key=text.count)
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        records = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except OSError as error:
        raise QueryError(f"{path}: cannot be read ({error.strerror})") from error
    except (UnicodeError, csv.Error) as error:
        raise QueryError(f"{path}: not a CSV file in UTF-8 ({error})") from error
    records = [(line, cells) for line, cells in records if any(cells) and cells[0][:1] != "#"]
    if records and len(records[0][1]) > 1 and not any("." in cell for cell in records[0][1]):
        del records[0]  # A header, since every file name has a suffix.
    rows = [_row(line, cells, timeout) for line, cells in records]
    if all(row.fault for row in rows):
        fault = f"line {rows[0].line}: {rows[0].fault}" if rows else "no rows"
        raise QueryError(f"{path}, {fault}")
    return rows


def _row(line: int, cells: list[str], timeout: float | None) -> Row:
    onnx, vnnlib, stated, *rest = *cells, "", ""
    if not onnx or not vnnlib or any(rest):
        return Row(line, onnx, vnnlib, 0, "expected network,query,seconds")
    try:
        limit = float(stated) if stated else DEFAULT_TIMEOUT if timeout is None else timeout
        check_timeout(limit)
    except (ValueError, QueryError):
        return Row(line, onnx, vnnlib, 0, f"the time limit {stated!r} is not a number of seconds")
    return Row(line, onnx, vnnlib, min(limit, math.inf if timeout is None else timeout))


@dataclass
class _Runner:
    folder: Path
    settings: Settings

    @cached_property
    def loaders(self) -> tuple[Callable[[Path], Network], Callable[[Path], Query]]:
        return lru_cache(KEPT_FILES)(Network.load), lru_cache(KEPT_FILES // 4)(Query.load)

    def __call__(self, row: Row) -> Outcome:
        start, (load_network, load_query) = time.monotonic(), self.loaders
        if row.fault:
            return _outcome(row, "error", 0, row.fault)
        try:
            network, query = (
                load_network(self.folder / row.onnx),
                load_query(self.folder / row.vnnlib),
            )
            left = row.limit - (time.monotonic() - start)
            result = verify_one(network, query, max(left, 0), self.settings)
        except LayerproofError as error:
            return _outcome(row, "error", time.monotonic() - start, str(error))
        return _outcome(row, result.status, time.monotonic() - start, result.reason)


def _outcome(row: Row, verdict: str, seconds: float, reason: str) -> Outcome:
    return Outcome(row.line, row.onnx, row.vnnlib, verdict, seconds, reason)


def _lines(outcomes: Iterable[Outcome], *header: tuple[str, ...]) -> bytes:
    rows = [(each.onnx, each.vnnlib, each.verdict, f"{each.seconds:.3f}") for each in outcomes]
    return csv_text([*header, *rows], "\n").encode()
