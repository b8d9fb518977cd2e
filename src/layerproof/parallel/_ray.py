"""Workers as actors on a Ray cluster. This joins a cluster, and never starts one."""

import logging
import os
import re
import signal
import socket
import threading
from collections.abc import Callable, Sequence
from typing import Any

from layerproof.errors import describe
from layerproof.parallel._backend import Died
from layerproof.parallel._host import Host, WorkerError

ADDRESS = re.compile(r"(?:ray://)?(?:\[(?P<six>[^]]+)\]|(?P<host>[\w.-]+)):(?P<port>\d{1,5})")
PATIENCE = 5.0
"""Seconds for the cluster to answer."""
HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0"
HTTP2_SETTINGS = b"\x04"


class Cluster:
    needs = (
        "every node needs the same layerproof, and the packages and modules that the model imports"
    )

    def __init__(self, address: str, gpu: bool) -> None:
        if not (address == "auto" or (isinstance(address, str) and ADDRESS.fullmatch(address))):
            raise WorkerError(
                f"--ray takes a running cluster's HOST:PORT, or auto; not {address!r}"
            )
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        try:
            import ray
        except ImportError as error:
            raise WorkerError('--ray needs Ray: pip install ".[ray]"') from error
        self._ray: Any = ray
        self._gpu, self._joined = gpu, not ray.is_initialized()
        if self._joined:
            self._join(address)
        elif address != "auto" and not self._is_at(address):
            raise WorkerError(
                f"this process has joined a Ray cluster other than {address}; "
                'use that one with ray="auto", or call ray.shutdown()'
            )
        self._hosts = self._ray.remote(num_cpus=1, num_gpus=int(gpu))(Host)

    def size(self) -> int:
        """How many workers it has room for."""
        kind = "GPU" if self._gpu else "CPU"
        if not (count := int(self._ray.cluster_resources().get(kind, 0))):
            raise WorkerError(
                f"the Ray cluster has no {kind}; {'use --device cpu, or ' * self._gpu}"
                "give --workers if it adds nodes on demand"
            )
        return count

    def start(self, function: Callable[[Any], Any]) -> "Actor":
        return Actor(self._ray, self._hosts.remote(self._gpu))

    def publish(self, parcel: bytes) -> Any:
        return self._ray.put(parcel)

    def answered(self, workers: Sequence["Actor"], seconds: float) -> list["Actor"]:
        replies = [worker.reply for worker in workers]
        self._ray.wait(replies, timeout=seconds)
        ready = set(self._ray.wait(replies, num_returns=len(replies), timeout=0)[0])
        return [worker for worker in workers if worker.reply in ready]

    def close(self) -> None:
        if self._joined:
            self._ray.shutdown()

    def _join(self, address: str) -> None:
        if address != "auto":
            _knock(address)
        handler = signal.getsignal(signal.SIGTERM)
        try:
            self._ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except Exception as error:
            self._ray.shutdown()
            cause = describe(error)
            raise WorkerError(f"cannot join the Ray cluster at {address} ({cause})") from error
        finally:
            if handler is not None and threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, handler)  # Ray installs its own.

    def _is_at(self, address: str) -> bool:
        if address.startswith("ray://"):
            return bool(self._ray.util.client.ray.is_connected())
        (host, port), (own, own_port) = map(
            _parts, (address, self._ray.get_runtime_context().gcs_address)
        )
        try:
            hosts = {found[4][0] for found in socket.getaddrinfo(host, port)}
        except OSError:
            return False
        return port == own_port and not hosts.isdisjoint({own, "127.0.0.1", "::1"})


class Actor:
    forked = False

    def __init__(self, ray: Any, host: Any) -> None:
        self._ray, self._host = ray, host
        self.reply: Any = None

    def load(self, parcel: Any) -> None:
        self.reply = self._host.load.remote(parcel)

    def run(self, job: bytes, seconds: float) -> None:
        self.reply = self._host.run.remote(job, seconds)

    def answer(self) -> bytes:
        reply, self.reply = self.reply, None
        try:
            return bytes(self._ray.get(reply))
        except self._ray.exceptions.RayError as error:
            missing = re.search(r"No module named \S+", str(error))
            raise Died(f"on Ray ({missing[0] if missing else describe(error)})") from None

    def stop(self) -> None:
        self._ray.kill(self._host)


def _parts(address: str) -> tuple[str, int]:
    found = ADDRESS.fullmatch(address)
    return (found["six"] or found["host"], int(found["port"])) if found else (address, 0)


def _knock(address: str) -> None:
    """Ray itself keeps trying a wrong address for minutes. Its servers speak gRPC, so HTTP/2."""
    host, port = _parts(address)
    try:
        if not 0 < port < 1 << 16:
            raise OSError("there is no such port")
        with socket.create_connection((host, port), PATIENCE) as connection:
            if os.environ.get("RAY_USE_TLS", "").lower() in ("1", "true"):
                return
            connection.sendall(HTTP2_GREETING)
            with connection.makefile("rb") as reply:
                if reply.read(4)[3:] != HTTP2_SETTINGS:
                    raise OSError("another kind of server answered")
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise WorkerError(
            f"no Ray cluster at {address} ({cause}); give the address that `ray start` printed"
        ) from error
