"""Score files into one CSV file, on any number of workers, carrying on after an interruption."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from layerproof.data import (
    Columns,
    Part,
    Progress,
    Raw,
    Stream,
    blaming,
    bundles,
    count_rows,
    files_of,
    no_progress,
    take,
)
from layerproof.errors import DataError, StoreError
from layerproof.guard._guard import Guard
from layerproof.guard._identity import SHOWN_ROWS, identity
from layerproof.guard._options import BATCH_SIZE
from layerproof.guard._scores_file import HEADER, cells, kind_of_reason
from layerproof.guard._sharing import in_order, workers_for
from layerproof.parallel import open_journal, stamp
from layerproof.store import atomic_write, csv_text


@dataclass(frozen=True)
class ScoreCounts:
    """What `score_files` wrote."""

    rows: int
    accepted: int
    rejected: dict[str, int]
    """By reason."""
    resumed: int
    """The rows that an interrupted run had scored."""


class _Job(NamedTuple):
    file: int
    parts: list[Part]


class _Piece(NamedTuple):
    """Consecutive rows of one file."""

    file: int
    reasons: dict[str, int]
    lines: str


def score_files(
    guard: Guard,
    data: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    output: str | os.PathLike[str],
    *,
    workers: int | None = None,
    ray: str | None = None,
    columns: Columns | None = None,
    batch_size: int = BATCH_SIZE,
    progress: Progress = no_progress,
) -> ScoreCounts:
    """Write a row for each input, in order. With several files, the first column is `file`.

    `output` is replaced only once it is complete. After an interruption, the same call carries on.
    """
    names = _names(data)
    files = _Files(guard, names, columns, batch_size)
    stamps = [stamp(files_of(name)) for name in names]
    _refuse_input(output, names)
    total, example = files.survey()
    work = [identity(guard, example), names, stamps, columns and columns.model_dump(), batch_size]
    model = guard._state.observer.model
    with open_journal(output, work) as journal:
        reasons, done = Counter[str](), Counter[int]()

        def count(piece: _Piece) -> None:
            reasons.update(piece.reasons)
            done[piece.file] += sum(piece.reasons.values())
            progress("Scoring", reasons.total(), total)

        progress("Scoring", 0, total)
        for entry in journal:
            count(_Piece(*entry))
        resumed, last = reasons.total(), max(done, default=0)
        with workers_for(model, workers, ray) as pool:
            jobs = files.jobs(last, done[last], pool.on_ray)
            with closing(
                in_order(pool, partial(_score, guard, names), jobs, model.device)
            ) as ended:
                for piece in ended:
                    journal.add(piece)
                    count(piece)
        with atomic_write(output, alone=True) as file:
            file.write(csv_text([("file",) * (len(names) > 1) + HEADER]).encode())
            file.writelines(_Piece(*e).lines.encode(errors="backslashreplace") for e in journal)
    return ScoreCounts(reasons.total(), reasons.pop("", 0), dict(reasons), resumed)


@dataclass(frozen=True)
class _Files:
    guard: Guard
    names: Sequence[str]
    columns: Columns | None
    batch_size: int

    def survey(self) -> tuple[int | None, Raw]:
        """The number of rows if it is known, and a few of them. A bad file is found now."""
        counts: list[int | None] = []
        example: Raw = []
        for name in self.names:
            stream = self._open(name)
            counts.append(stream.dataset.rows)
            with blaming(name):
                self.guard._state.observer.feeder.check_scale(stream.first.inputs)
                self.guard(rows := take(stream.first.inputs, slice(SHOWN_ROWS)))
            example = example if count_rows(example) else rows
        return None if None in counts else sum(filter(None, counts)), example

    def jobs(self, first: int, skipped: int, with_files: bool) -> Iterator[_Job]:
        """From this row of this file on."""
        for at in range(first, len(self.names)):
            parts = _after(self._open(self.names[at]).parts(), skipped if at == first else 0)
            yield from (_Job(at, bundle) for bundle in bundles(parts, with_files=with_files))

    def _open(self, name: str) -> Stream:
        return self.guard._open(name, self.columns, self.batch_size)


def _after(parts: Iterable[Part], rows: int) -> Iterator[Part]:
    """The same data is always cut into the same parts, so those rows end where a part does."""
    for part in parts:
        if rows <= 0:
            yield part
        rows -= len(part.ids)


def _score(guard: Guard, names: Sequence[str], job: _Job) -> _Piece:
    name = names[job.file]
    with blaming(name):
        batches = (batch for part in job.parts for batch in part.batches())
        rows = [row for batch in batches for row in guard(batch.inputs).rows(batch)]
    lines = csv_text((name,) * (len(names) > 1) + cells(row) for row in rows)
    return _Piece(job.file, dict(Counter(map(kind_of_reason, rows))), lines)


def _names(data: object) -> list[str]:
    several = isinstance(data, Iterable) and not isinstance(data, str | os.PathLike)
    names = []
    for path in data if several else [data]:  # type: ignore[attr-defined]
        if not isinstance(path, str | os.PathLike):
            raise DataError("score_files takes paths; for data in memory, use guard.score")
        names.append(os.fsdecode(path))
    if not names:
        raise DataError("there are no files to score")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(f"{repeated[0]}: is given twice")
    return names


def _refuse_input(output: str | os.PathLike[str], names: Iterable[str]) -> None:
    if Path(output).is_dir():
        raise StoreError(f"{output}: cannot be written, since it is a folder")
    if Path(output).is_file():
        for name in names:
            if any(file.is_file() and file.samefile(output) for file in islice(files_of(name), 1)):
                raise StoreError(f"{output}: is one of the inputs; choose another output")
