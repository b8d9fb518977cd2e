"""What all the searches for one set of rules share."""

import multiprocessing
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from layerproof.data import Progress
from layerproof.parallel import Failure, run_jobs
from layerproof.rules._prover import Prover
from layerproof.rules._rule import Conclusion, Conditions, Inequalities, Status
from layerproof.rules._search.cover import Candidate, as_bits
from layerproof.rules._table import Table

Value = TypeVar("Value")
Having: TypeAlias = dict[Conclusion, NDArray[np.bool_]]
"""For each conclusion, the rows that have it."""

GRACE = 1.0
"""Seconds past the deadline at which a worker is stopped."""


@dataclass
class Task:
    prover: Prover
    table: Table
    having: Having
    max_rules: int
    workers: int
    random: np.random.Generator
    progress: Progress
    found: list[Candidate] = field(default_factory=list)
    """Added to as soon as a rule is decided, so that an interruption loses nothing."""

    def candidate(
        self, conditions: Conditions, conclusion: Conclusion, status: Status = "proved"
    ) -> Candidate:
        rows = matching(self.table, conditions) & self.having[conclusion]
        return Candidate(conditions, conclusion, as_bits(rows), status)

    def proved(self) -> list[Candidate]:
        return [candidate for candidate in self.found if candidate.status == "proved"]


def matching(table: Table, conditions: Conditions) -> NDArray[np.bool_]:
    system = Inequalities.of(conditions)
    return system._replace(neurons=table.neurons.searchsorted(system.neurons)).hold(table.values)


def in_parallel(
    function: Callable[[Any], Value], jobs: Sequence[Any], workers: int, deadline: float
) -> Iterator[tuple[int, Value]]:
    """Each job's position and value. Those that overrun the deadline are left out."""
    alone = (
        min(workers, len(jobs)) < 2
        or multiprocessing.current_process().daemon
        or sys.platform != "linux"
    )
    if alone:
        yield from (
            (at, function(job)) for at, job in enumerate(jobs) if time.monotonic() < deadline
        )
        return
    # Workers are forked, so the function and the jobs need not be pickled.
    results = run_jobs(
        lambda at: function(jobs[at]),
        range(len(jobs)),
        workers,
        lambda _: deadline + GRACE - time.monotonic(),
    )
    try:
        for at, value in results:
            if not isinstance(value, Failure):
                yield at, value
            elif not value.overran:  # Run here, it raises its own error if it has one.
                yield at, function(jobs[at])
            if time.monotonic() > deadline:
                return
    finally:
        results.close()
