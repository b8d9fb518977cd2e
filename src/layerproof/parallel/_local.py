"""Workers as processes of this machine: forked where that is safe, and otherwise spawned."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from types import ModuleType
from typing import Any

from layerproof.parallel._backend import Died
from layerproof.parallel._host import Host

_spawning = threading.Lock()


def can_fork() -> bool:
    """Forking is unsafe outside Linux, and CUDA does not survive it."""
    torch = sys.modules.get("torch")
    return sys.platform == "linux" and not (torch and torch.cuda.is_initialized())


class Local:
    needs = "run without --workers"

    def __init__(self, gpu: bool, fork: bool) -> None:
        self._gpu, self._fork = gpu, fork and not gpu

    def start(self, function: Callable[[Any], Any]) -> "Process":
        return Process(self._gpu, function if self._fork and can_fork() else None)

    def publish(self, parcel: bytes) -> bytes:
        return parcel

    def answered(self, workers: Sequence["Process"], seconds: float) -> list["Process"]:
        ready = wait([worker.pipe for worker in workers], seconds)
        return [worker for worker in workers if worker.pipe in ready]

    def close(self) -> None:
        pass


class Process:
    def __init__(self, gpu: bool, inherited: Callable[[Any], Any] | None) -> None:
        self.forked = inherited is not None
        context: Any = multiprocessing.get_context("fork" if self.forked else "spawn")
        self.pipe, far = context.Pipe()
        self._process = context.Process(target=_serve, args=(gpu, inherited, far), daemon=True)
        if self.forked:
            self._process.start()
        else:
            _spawn(self._process)
        far.close()

    def load(self, parcel: bytes) -> None:
        self._send(parcel, None)

    def run(self, job: bytes, seconds: float) -> None:
        self._send(job, seconds)

    def answer(self) -> bytes:
        try:
            return bytes(self.pipe.recv_bytes())
        except (EOFError, OSError):
            self._process.join(1)
            raise Died(f"with exit status {self._process.exitcode}") from None

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self.pipe.close()

    def _send(self, packed: bytes, seconds: float | None) -> None:
        with suppress(OSError):  # It has died, as `answer` will find.
            self.pipe.send((packed, seconds))


def _spawn(process: Any) -> None:
    """With the caller's script out of sight, since the child would otherwise run it again."""
    with _spawning:
        script, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
        try:
            process.start()
        finally:
            sys.modules["__main__"] = script


def _serve(gpu: bool, function: Callable[[Any], Any] | None, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent stops its workers.
    threading.Thread(target=_follow_parent, daemon=True).start()
    gc.freeze()  # A collection would otherwise copy every page that the fork shares.
    sys.stdout = sys.stderr
    host = Host(gpu, function)
    with suppress(EOFError, ConnectionError):
        while True:
            packed, seconds = pipe.recv()
            pipe.send_bytes(host.load(packed) if seconds is None else host.run(packed, seconds))


def _follow_parent() -> None:
    """Exit if the parent is killed."""
    if (parent := multiprocessing.parent_process()) is not None:
        parent.join()
        os._exit(1)
