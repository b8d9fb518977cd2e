"""Runs jobs in single-threaded worker processes, which may die or hang without harm."""

import functools
import gc
import math
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

from layerproof.errors import describe

Job = TypeVar("Job")
Value = TypeVar("Value")

LONGEST_WAIT = 3600.0


@dataclass(frozen=True)
class Failure:
    """Stands for the value of a job that raised, overran, or lost its worker."""

    reason: str
    seconds: float
    overran: bool = False


def cores() -> int:
    """How many this process may use."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def one_blas_thread() -> AbstractContextManager[Any]:
    """For many small products, where numpy's threads would wait longer than they work."""
    limited: AbstractContextManager[Any] = _blas().limit(limits=1)
    return limited


@contextmanager
def one_torch_thread() -> Iterator[None]:
    import torch

    threads = torch.get_num_threads()
    if threads == 1:
        yield
        return
    try:
        torch.set_num_threads(1)
        yield
    finally:
        torch.set_num_threads(threads)


@functools.cache
def _blas() -> Any:
    import numpy  # noqa: F401
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def run_jobs(
    function: Callable[[Job], Value],
    jobs: Sequence[Job],
    workers: int,
    limit: Callable[[Job], float] = lambda job: math.inf,
) -> Generator[tuple[int, Value | Failure], None, None]:
    """Each job's position and value, as soon as it ends. A job is stopped at its limit in seconds.

    Each worker keeps one copy of `function`, and so of any cache in it. On Linux the workers are
    forked, so import what they need first. With no workers, the jobs run here and unstopped.
    """
    if workers < 1:
        yield from ((index, _attempt(function, job)) for index, job in enumerate(jobs))
        return
    waiting = deque(enumerate(jobs))
    busy: list[_Worker] = []

    def feed(worker: "_Worker | None") -> None:
        index, job = waiting.popleft()
        busy.append(worker or _Worker(function))
        busy[-1].give(index, job, limit(job))

    try:
        while waiting and len(busy) < workers:
            feed(None)
        while busy:
            pause = min(worker.deadline for worker in busy) - time.monotonic()
            wait([worker.pipe for worker in busy], min(max(pause, 0), LONGEST_WAIT))
            for worker in [w for w in busy if w.pipe.poll() or time.monotonic() >= w.deadline]:
                index, value = worker.index, worker.collect()
                busy.remove(worker)
                if waiting:
                    feed(None if worker.pipe.closed else worker)
                else:
                    worker.stop()
                yield index, value
    finally:
        for worker in busy:
            worker.stop()


class _Worker:
    def __init__(self, function: Callable[[Any], Any]) -> None:
        context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
        self.pipe, far = context.Pipe()
        self.process = context.Process(target=_serve, args=(function, far), daemon=True)
        self.process.start()
        far.close()

    def give(self, index: int, job: Any, limit: float) -> None:
        self.index, self.start = index, time.monotonic()
        self.deadline = self.start + limit
        try:
            self.pipe.send(job)
        except OSError:
            self.deadline = math.inf  # It has died, as `collect` will find.

    def collect(self) -> Any:
        overran = not self.pipe.poll()
        try:
            if not overran:
                return self.pipe.recv()
        except (EOFError, OSError):
            self.process.join(1)
        self.stop()
        died = f"its worker died with exit status {self.process.exitcode}"
        reason = "it overran its time limit, and was stopped" if overran else died
        return Failure(reason, time.monotonic() - self.start, overran)

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()


def _serve(function: Callable[[Any], Any], pipe: Connection) -> None:
    from threadpoolctl import threadpool_limits

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent stops its workers.
    threading.Thread(target=_follow_parent, daemon=True).start()
    gc.freeze()  # A collection would otherwise copy every page that the fork shares.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    threadpool_limits(1)
    if (torch := sys.modules.get("torch")) is not None:
        torch.set_num_threads(1)
    while True:
        pipe.send(_attempt(function, pipe.recv()))


def _follow_parent() -> None:
    """Exit if the parent is killed."""
    if (parent := multiprocessing.parent_process()) is not None:
        parent.join()
        os._exit(1)


def _attempt(function: Callable[[Job], Value], job: Job) -> Value | Failure:
    start = time.monotonic()
    try:
        return function(job)
    except Exception as error:
        return Failure(describe(error), time.monotonic() - start)
