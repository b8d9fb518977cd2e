"""Runs a list of jobs in turn, and in worker processes once it has proved slow enough."""

import multiprocessing
import sys
import time
from collections.abc import Callable
from contextlib import closing
from typing import TypeVar

import torch

from layerproof.parallel import Failure, run_jobs

Value = TypeVar("Value")

WORTH_FORKING = 0.25
"""Seconds that the jobs so far must have taken, and that the others must be expected to take."""
GRACE = 5.0
"""A worker is stopped this many seconds, and a tenth of the limit, after a job's limit."""


def run_batch(job: Callable[[int], Value], count: int, workers: int, limit: float) -> list[Value]:
    """`job` of each position below `count`. Each is meant to end within `limit` seconds."""
    values: dict[int, Value] = {}
    start, may_fork = time.monotonic(), workers > 1
    for at in range(count):
        spent, rest = time.monotonic() - start, range(at, count)
        slow = at > 0 and min(spent, spent / at * len(rest)) >= WORTH_FORKING
        if may_fork and slow and len(rest) > 1 and _can_fork():
            may_fork = False
            with closing(run_jobs(job, rest, workers, lambda _: limit * 1.1 + GRACE)) as ended:
                for index, value in ended:
                    # What is missing then runs here, and so raises the first error as it is.
                    if isinstance(value, Failure):
                        break
                    values[rest[index]] = value
        if at not in values:
            values[at] = job(at)
    return [values[at] for at in range(count)]


def _can_fork() -> bool:
    """Elsewhere workers are spawned, which would run the caller's script again."""
    daemon = multiprocessing.current_process().daemon
    return sys.platform == "linux" and not daemon and not torch.cuda.is_initialized()
