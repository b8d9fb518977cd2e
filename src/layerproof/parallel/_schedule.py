"""Hands jobs to workers, stops those that overrun, and replaces those that die."""

import math
import pickle
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from layerproof.parallel._backend import Backend, Died, Worker
from layerproof.parallel._host import Failure, WorkerError, parcel
from layerproof.parallel._packing import pack

ATTEMPTS = 3
"""How many workers one job may lose."""
AHEAD = 3
"""Where order matters, the jobs that may be under way or waiting their turn, for each worker."""
LONGEST_WAIT = 3600.0


@dataclass
class _Order:
    index: int
    job: Any
    packed: bytes
    deaths: int = 0


@dataclass(eq=False)
class Seat:
    """A worker and what it is doing. One that is not forked serves schedule after schedule."""

    worker: Worker
    owner: "Schedule | None" = None
    """Whose function it has, or is loading."""
    busy: bool = False
    order: _Order | None = None
    start: float = 0.0
    deadline: float = math.inf


@dataclass(eq=False)
class Schedule:
    """One function over one series of jobs, which is read only as fast as it is worked off."""

    backend: Backend
    seats: list[Seat]
    count: int
    function: Callable[[Any], Any]
    limit: Callable[[Any], float]
    ordered: bool

    def __post_init__(self) -> None:
        self._queue: deque[_Order] = deque()
        self._ended: dict[int, Any] = {}
        self._read = self._yielded = self._failed_starts = 0

    def run(self, jobs: Iterable[Any], until: float) -> Iterator[tuple[int, Any]]:
        self._jobs = iter(jobs)
        try:
            while True:
                self._feed()
                index = self._yielded if self.ordered else next(iter(self._ended), -1)
                if index in self._ended:
                    self._yielded += 1
                    yield index, self._ended.pop(index)
                elif self._yielded == self._read or time.monotonic() >= until:
                    return
                else:
                    self._collect(until)
        finally:
            for seat in [seat for seat in self.seats if seat.owner is self]:
                seat.owner = seat.order = None
                if seat.worker.forked:
                    self._dismiss(seat)

    @property
    def _unfinished(self) -> int:
        return self._read - self._yielded - len(self._ended)

    @cached_property
    def _parcel(self) -> Any:
        return self.backend.publish(parcel(self.function))

    def _feed(self) -> None:
        """One job more than there are workers is kept ready, so that none waits for the reading."""
        self._assign()
        while self._unfinished <= self.count:
            if self.ordered and self._read - self._yielded >= AHEAD * self.count:
                return
            try:
                job = next(self._jobs)
            except StopIteration:
                return
            self._queue.append(_Order(self._read, job, pack(job)))
            self._read += 1
            self._assign()

    def _assign(self) -> None:
        while self._queue and len(self.seats) < min(self.count, self._unfinished):
            worker = self.backend.start(self.function)
            self.seats.append(Seat(worker, self if worker.forked else None))
        for seat in self.seats:
            if seat.busy or not self._queue:
                continue
            if seat.owner is self:
                seat.order, seat.start = self._queue.popleft(), time.monotonic()
                seconds = self.limit(seat.order.job)
                seat.worker.run(seat.order.packed, seconds)
                seat.deadline = seat.start + seconds
            else:
                seat.worker.load(self._parcel)
                seat.owner, seat.deadline = self, math.inf
            seat.busy = True

    def _collect(self, until: float) -> None:
        busy = [seat for seat in self.seats if seat.busy]
        pause = min(until, *(seat.deadline for seat in busy)) - time.monotonic()
        workers = [seat.worker for seat in busy]
        answered = self.backend.answered(workers, min(max(pause, 0), LONGEST_WAIT))
        now = time.monotonic()
        for seat in busy:
            if seat.worker in answered:
                self._hear(seat)
            elif now >= seat.deadline:
                self._dismiss(seat)
                if seat.order:
                    reason = "it overran its time limit, and was stopped"
                    self._ended[seat.order.index] = Failure(reason, now - seat.start, True)

    def _hear(self, seat: Seat) -> None:
        order, seat.order, seat.busy = seat.order, None, False
        try:
            value = pickle.loads(seat.worker.answer())
        except Died as death:
            self._dismiss(seat)
            if order:
                self._retry(
                    order, Failure(f"its worker died {death}", time.monotonic() - seat.start)
                )
            elif seat.owner is self:
                self._failed_starts += 1
                if self._failed_starts >= ATTEMPTS * self.count:
                    message = f"workers die as they start, {death}; {self.backend.needs}"
                    raise WorkerError(message) from None
            return
        if order:
            self._ended[order.index], self._failed_starts = value, 0
        elif seat.owner is self and isinstance(value, Failure):
            cause = value.error or value.reason
            raise WorkerError(f"a worker cannot take its work ({cause}); {self.backend.needs}")

    def _retry(self, order: _Order, failure: Failure) -> None:
        order.deaths += 1
        if order.deaths < ATTEMPTS:
            self._queue.appendleft(order)
        else:
            self._ended[order.index] = failure

    def _dismiss(self, seat: Seat) -> None:
        self.seats.remove(seat)
        seat.worker.stop()
