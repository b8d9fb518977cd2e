"""Scores as a CSV file."""

import os
from collections import Counter
from collections.abc import Iterable

from layerproof.guard._verdict import Scored
from layerproof.store import csv_rows

HEADER = ("id", "prediction", "score", "accepted", "reason")


def write_scores(rows: Iterable[Scored], path: str | os.PathLike[str]) -> Counter[str]:
    """Write all rows or none. Returns how many had each kind of reason, "" being acceptance."""
    reasons: Counter[str] = Counter()
    with csv_rows(path) as write:
        write(HEADER)
        for row in rows:
            write(cells(row))
            reasons[kind_of_reason(row)] += 1
    return reasons


def cells(row: Scored) -> tuple[object, ...]:
    return row.id, row.prediction, row.score, "true" if row.accepted else "false", row.reason


def kind_of_reason(row: Scored) -> str:
    return row.reason.partition(":")[0]
