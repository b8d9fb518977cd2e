"""Where jobs run: in this process, in others on this machine, or on a Ray cluster."""

import math
import multiprocessing
import time
from collections.abc import Callable, Generator, Iterable
from numbers import Integral
from typing import Any, Self

from layerproof.parallel._backend import Backend
from layerproof.parallel._host import Failure, Job, Value, WorkerError, attempt
from layerproof.parallel._local import Local
from layerproof.parallel._ray import Cluster
from layerproof.parallel._schedule import Schedule, Seat


def _no_limit(job: object) -> float:
    return math.inf


class Workers:
    """`count` workers, kept until the `with` block ends. They serve one `run` at a time.

    With no `ray` address they are local, and fewer than two means this process itself. On Ray there
    is by default one for each CPU, or each GPU. Only with `gpu` can they see CUDA devices.
    Forked workers inherit the function; all others are sent a pickled copy.
    """

    def __init__(
        self, count: int | None, ray: str | None = None, *, gpu: bool = False, fork: bool = True
    ) -> None:
        if count is not None and not (isinstance(count, Integral) and count >= 1):
            raise WorkerError(f"workers must be a whole number, 1 or more, not {count!r}")
        self._seats: list[Seat] = []
        self.on_ray = ray is not None
        self._backend: Backend
        if ray is None:
            self._backend = Local(gpu, fork)
            # A daemon may have no children.
            self.count = 1 if multiprocessing.current_process().daemon else int(count or 1)
        else:
            self._backend = cluster = Cluster(ray, gpu)
            try:
                self.count = int(count or cluster.size())
            except WorkerError:
                cluster.close()
                raise
        self.here = self.count == 1 and not self.on_ray
        """Jobs run in this process, and are never stopped."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        try:
            while self._seats:
                self._seats.pop().worker.stop()
        finally:
            self._backend.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker has no workers of its own."""
        return Workers, (1,)

    def run(
        self,
        function: Callable[[Job], Value],
        jobs: Iterable[Job],
        limit: Callable[[Job], float] = _no_limit,
        *,
        ordered: bool = False,
        until: float = math.inf,
    ) -> Generator[tuple[int, Value | Failure], None, None]:
        """Each job's position and value, once: as soon as it ends, or in order.

        A job is stopped at its limit in seconds, and run again if its worker dies. What has not
        ended when `time.monotonic` reaches `until` is left out. Each worker keeps one copy of
        `function`, and so of any cache in it.
        """
        if not self.here:
            schedule = Schedule(self._backend, self._seats, self.count, function, limit, ordered)
            yield from schedule.run(jobs, until)
            return
        for index, job in enumerate(jobs):
            if time.monotonic() >= until:
                return
            yield index, attempt(function, job)


def run_jobs(
    function: Callable[[Job], Value],
    jobs: Iterable[Job],
    workers: int,
    limit: Callable[[Job], float] = _no_limit,
) -> Generator[tuple[int, Value | Failure], None, None]:
    """`Workers.run` on this many local processes, even if that is one. With none, jobs run here."""
    with Workers(max(workers, 1)) as pool:
        pool.here = workers < 1 or multiprocessing.current_process().daemon
        yield from pool.run(function, jobs, limit)
