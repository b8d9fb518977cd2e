"""Scores as a CSV file."""

import os
from collections import Counter
from collections.abc import Iterable

from layerproof.guard._verdict import Scored
from layerproof.store import csv_rows


def write_scores(rows: Iterable[Scored], path: str | os.PathLike[str]) -> Counter[str]:
    """Write all rows or none. Returns how many had each kind of reason, "" being acceptance."""
    reasons: Counter[str] = Counter()
    with csv_rows(path) as write:
        write(["id", "prediction", "score", "accepted", "reason"])
        for row in rows:
            accepted = "true" if row.accepted else "false"
            write([row.id, row.prediction, row.score, accepted, row.reason])
            reasons[row.reason.partition(":")[0]] += 1
    return reasons
