"""Runs a list of jobs in turn, and in worker processes once it has proved slow enough."""

import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import TypeVar

from layerproof.parallel import Failure, WorkerError, Workers, can_fork

Value = TypeVar("Value")

WORTH_FORKING, WORTH_SPAWNING = 0.25, 5.0
"""Seconds that the jobs so far must have taken, and that the others must be expected to take."""
GRACE = 5.0
"""A worker is stopped this many seconds, and a tenth of the limit, after a job's limit."""


def run_batch(job: Callable[[int], Value], count: int, workers: int, limit: float) -> list[Value]:
    """`job` of each position below `count`. Each is meant to end within `limit` seconds.

    Workers see no CUDA device, so a job that is left to choose takes the CPU.
    """
    values: dict[int, Value] = {}
    start, may_share = time.monotonic(), workers > 1
    for at in range(count):
        spent, rest = time.monotonic() - start, range(at, count)
        worth = WORTH_FORKING if can_fork() else WORTH_SPAWNING
        if may_share and at > 0 and len(rest) > 1 and min(spent, spent / at * len(rest)) >= worth:
            may_share = False
            values.update(_shared(job, rest, workers, limit * 1.1 + GRACE))
        # What the workers left runs here, and so raises the first error as it is.
        if at not in values:
            values[at] = job(at)
    return [values[at] for at in range(count)]


def _shared(
    job: Callable[[int], Value], positions: range, workers: int, limit: float
) -> dict[int, Value]:
    values = {}
    with (
        suppress(WorkerError),
        Workers(workers) as pool,
        closing(pool.run(job, positions, lambda _: limit)) as ended,
    ):
        for index, value in ended:
            if isinstance(value, Failure):
                break
            values[positions[index]] = value
    return values
