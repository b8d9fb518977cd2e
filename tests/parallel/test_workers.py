import itertools
import math
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import threading
import time

import pytest

from layerproof.errors import DataError
from layerproof.parallel import Failure, WorkerError, Workers, _schedule, stop_time


@pytest.fixture(params=["fork", "spawn", "ray"])
def workers(request):
    address = request.getfixturevalue("ray_address") if request.param == "ray" else None
    with Workers(None if address else 2, address, fork=request.param == "fork") as pool:
        yield pool
    assert not multiprocessing.active_children()


def test_endless_jobs_are_read_as_needed_and_come_back_in_order(workers, tmp_path):
    def work(job):
        (tmp_path / str(job)).touch()
        while job == 0 and not (tmp_path / "3").exists():
            time.sleep(0.01)
        return job**2, os.getpid(), os.environ["OMP_NUM_THREADS"]

    jobs, processes = itertools.count(), set()
    values = workers.run(work, jobs, ordered=True)
    for wanted, (index, (square, process, threads)) in zip(range(20), values, strict=False):
        assert (index, square, threads) == (wanted, wanted**2, "1")
        processes.add(process)
    values.close()
    assert next(jobs) <= 20 + _schedule.AHEAD * 2
    assert len(processes - {os.getpid()}) == workers.count == 2
    # Whatever was under way does not leak into the next run.
    assert dict(workers.run(lambda job: -job, [1, 2, 3])) == {0: -1, 1: -2, 2: -3}


def test_each_job_ends_once_whatever_befalls_the_others(workers, tmp_path):
    def work(job):
        with (tmp_path / job).open("a") as tally:
            tally.write(".")
        if job == "fatal" or (job == "unlucky" and (tmp_path / job).read_text() == "."):
            os.kill(os.getpid(), signal.SIGKILL)
        if job == "bad":
            raise DataError("bad rows")
        time.sleep(600 if job == "stuck" else 0)
        return (_ for _ in job) if job == "odd" else stop_time()

    jobs = ["unlucky", "fatal", "stuck", "bad", "odd", "fine"]
    ended = list(workers.run(work, jobs, lambda job: 0.5 if job == "stuck" else math.inf))
    assert sorted(index for index, _ in ended) == list(range(6))
    values = {jobs[index]: value for index, value in ended}
    assert values["unlucky"] == values["fine"] == math.inf
    assert "died" in values["fatal"].reason
    assert values["stuck"].overran
    assert isinstance(values["bad"].exception(), DataError)
    assert isinstance(values["odd"], Failure)
    tallies = {job: len((tmp_path / job).read_text()) for job in ("unlucky", "fatal", "bad")}
    assert tallies == {"unlucky": 2, "fatal": _schedule.ATTEMPTS, "bad": 1}


def test_a_run_ends_at_its_time(workers):
    assert not list(workers.run(time.sleep, [600, 600], until=time.monotonic() + 0.2))


def test_a_function_that_cannot_travel_is_refused():
    class Homesick:
        def __reduce__(self):
            return __import__, ("a_module_that_only_the_caller_has",)

    for thing, message in ((_ for _ in ""), "cannot be sent"), (Homesick(), "No module named"):
        with Workers(2, fork=False) as pool, pytest.raises(WorkerError, match=message):
            list(pool.run(lambda _, thing=thing: thing, [0]))


def test_workers_that_die_as_they_start_are_given_up():
    class Fatal:
        def __reduce__(self):
            return os._exit, (3,)

    with Workers(2, fork=False) as pool, pytest.raises(WorkerError, match="status 3"):
        list(pool.run(Fatal(), [0]))


def test_workers_are_spawned_once_cuda_is_in_use(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_initialized", lambda: True)
    with Workers(2) as pool:
        found = pool.run(
            lambda _: ("pytest" in sys.modules, os.getenv("CUDA_VISIBLE_DEVICES")), [0]
        )
        assert list(found) == [(0, (False, ""))]


def test_a_spawned_worker_does_not_run_the_script_again(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "from layerproof.parallel import Workers\n"
        "def double(x): return 2 * x\n"
        "with Workers(2, fork=False) as pool: print(list(pool.run(double, [1, 2], ordered=True)))"
    )
    assert subprocess.check_output([sys.executable, script], text=True) == "[(0, 2), (1, 4)]\n"


def test_a_closed_port_is_refused():
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        with pytest.raises(WorkerError, match=r"no Ray cluster at 127\.0\.0\.1"):
            Workers(2, f"127.0.0.1:{ours.getsockname()[1]}")


def test_another_kind_of_server_is_refused():
    def reply():
        with server.accept()[0] as connection:
            connection.recv(100)
            connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=reply, daemon=True).start()
        with pytest.raises(WorkerError, match="no Ray cluster"):
            Workers(2, f"127.0.0.1:{server.getsockname()[1]}")


@pytest.mark.parametrize("address", ["", "local", "127.0.0.1", True])
def test_what_is_no_address_is_refused(address):
    with pytest.raises(WorkerError, match="HOST:PORT"):
        Workers(2, address)


def test_without_ray_the_message_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(WorkerError, match=r"pip install .*\[ray\]"):
        Workers(2, "auto")


def test_the_callers_own_connection_is_used_and_left_open(ray_address):
    import ray

    handler = signal.getsignal(signal.SIGTERM)
    with Workers(1, ray_address):
        assert signal.getsignal(signal.SIGTERM) == handler
        for address in ("auto", ray_address):
            with Workers(1, address) as pool:
                assert list(pool.run(abs, [-1])) == [(0, 1)]
        with pytest.raises(WorkerError, match="no GPU"):
            Workers(None, "auto", gpu=True)
        assert ray.is_initialized()
    assert not ray.is_initialized()
