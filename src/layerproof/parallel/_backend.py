"""What the scheduler needs from a place that has workers."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol


class Died(Exception):
    """A worker has gone. The message says how."""


class Worker(Protocol):
    """A `Host` in another process. It answers each request once, and takes one at a time."""

    forked: bool
    """It was born with its function, and takes no other."""

    def load(self, parcel: Any) -> None: ...

    def run(self, job: bytes, seconds: float) -> None: ...

    def answer(self) -> bytes:
        """Raises `Died`."""

    def stop(self) -> None: ...


class Backend(Protocol):
    needs: str
    """What to tell the user when a worker cannot start."""

    def start(self, function: Callable[[Any], Any]) -> Worker: ...

    def publish(self, parcel: bytes) -> Any:
        """What `Worker.load` takes, for any number of workers."""

    def answered(self, workers: Sequence[Any], seconds: float) -> list[Any]:
        """All those that have answered or died, once there is one or the time is up."""

    def close(self) -> None: ...
