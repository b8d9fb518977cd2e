"""Scores as a CSV file."""

import codecs
import csv
import os
import re
from collections import Counter
from collections.abc import Iterable

from layerproof.guard._verdict import Scored
from layerproof.store import atomic_write

FORMULA = re.compile(r"(?![+-]\d+(\.\d+)?\Z)(\s*[=+\-@]|[\t\r])")
"""What a spreadsheet would evaluate, a plain number aside."""


def write_scores(rows: Iterable[Scored], path: str | os.PathLike[str]) -> Counter[str]:
    """Write all rows or none. Returns how many had each kind of reason, "" being acceptance."""
    reasons: Counter[str] = Counter()
    with atomic_write(path) as file:
        writer = csv.writer(codecs.getwriter("utf-8")(file, "backslashreplace"))
        writer.writerow(["id", "prediction", "score", "accepted", "reason"])
        for row in rows:
            name = f"'{row.id}" if FORMULA.match(row.id) else row.id
            accepted = "true" if row.accepted else "false"
            writer.writerow([name, row.prediction, row.score, accepted, row.reason])
            reasons[row.reason.partition(":")[0]] += 1
    return reasons
