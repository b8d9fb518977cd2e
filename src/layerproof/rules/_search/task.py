"""What all the searches for one set of rules share."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from layerproof.data import Progress, no_progress
from layerproof.parallel import Failure, WorkerError, Workers, stop_time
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
    workers: Workers
    random: np.random.Generator
    progress: Progress
    found: list[Candidate] = field(default_factory=list)
    """Added to as soon as a rule is decided, so that an interruption loses nothing."""

    def __getstate__(self) -> dict[str, Any]:
        """Without what only the main process uses."""
        return {**vars(self), "progress": no_progress, "found": []}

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
    function: Callable[[Any, float], Value], jobs: Sequence[Any], workers: Workers, deadline: float
) -> Iterator[tuple[int, Value]]:
    """Each job's position and value. Those that overrun the deadline are left out.

    `function` gets a job and the deadline, which on another machine is another number.
    """
    left = dict(enumerate(jobs))
    if not workers.here and len(jobs) > 1:
        results = workers.run(
            lambda at: function(jobs[at], stop_time() - GRACE),
            range(len(jobs)),
            lambda _: deadline + GRACE - time.monotonic(),
            until=deadline + GRACE,
        )
        try:
            with closing(results):
                for at, value in results:
                    del left[at]
                    if not isinstance(value, Failure):
                        yield at, value
                    elif not value.overran:  # Run here, it raises its own error if it has one.
                        yield at, function(jobs[at], deadline)
                    if time.monotonic() > deadline:
                        return
        except WorkerError:
            # Local workers come unasked, so a model that cannot reach them is no error.
            if workers.on_ray:
                raise
            workers.here = True
    for at, job in left.items():
        if time.monotonic() < deadline:
            yield at, function(job, deadline)
