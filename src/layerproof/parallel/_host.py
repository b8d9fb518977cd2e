"""What runs inside a worker, wherever that is."""

import math
import os
import pickle
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from layerproof.errors import LayerproofError, describe
from layerproof.parallel._packing import pack, pack_with_code
from layerproof.parallel._threads import keep_to_one_thread

Job = TypeVar("Job")
Value = TypeVar("Value")

_stop_time = math.inf


class WorkerError(LayerproofError):
    """Workers that cannot be reached or started, or a job that none of them survives."""


@dataclass(frozen=True)
class Failure:
    """Stands for the value of a job that raised, overran, or lost its worker each time."""

    reason: str
    seconds: float
    overran: bool = False
    error: LayerproofError | None = field(default=None, compare=False)
    """What the job raised, if that was one of ours."""

    def exception(self) -> LayerproofError:
        return self.error or WorkerError(f"a job failed: {self.reason}")


def stop_time() -> float:
    """In a worker, when its job reaches its limit, by that machine's `time.monotonic`."""
    return _stop_time


def attempt(function: Callable[[Job], Value], job: Job) -> Value | Failure:
    start = time.monotonic()
    try:
        return function(job)
    except Exception as error:
        ours = error if isinstance(error, LayerproofError) else None
        return Failure(describe(error), time.monotonic() - start, error=ours)


def release() -> str:
    return str(sys.modules["layerproof"].__version__)


def parcel(function: Callable[[Any], Any]) -> bytes:
    """What `Host.load` takes."""
    try:
        code = pack_with_code(function)
    except Exception as error:
        raise WorkerError(
            f"the model or a function cannot be sent to workers ({describe(error)}); "
            "make it picklable, or run without --workers and --ray"
        ) from error
    return pack((release(), [os.path.abspath(folder) for folder in sys.path], code))  # noqa: PTH100


class Host:
    """Holds one function at a time. Each method returns a packed value or `Failure`."""

    def __init__(self, gpu: bool, function: Any = None) -> None:
        if not gpu:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        keep_to_one_thread()
        self._function = function

    def load(self, packed: bytes) -> bytes:
        return pack(attempt(self._load, packed))

    def run(self, packed: bytes, seconds: float) -> bytes:
        global _stop_time
        _stop_time = time.monotonic() + seconds
        value = attempt(lambda job: pack(attempt(self._function, pickle.loads(job))), packed)
        return pack(value) if isinstance(value, Failure) else value

    def _load(self, packed: bytes) -> None:
        theirs, folders, code = pickle.loads(packed)
        if theirs != release():
            raise WorkerError(f"it has layerproof {release()}, and this command has {theirs}")
        sys.path += [folder for folder in folders if folder not in sys.path]
        self._function = None  # So that two are never in memory at once.
        self._function = pickle.loads(code)
