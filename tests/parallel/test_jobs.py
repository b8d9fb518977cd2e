import multiprocessing
import os
import sys
import time

import pytest
import torch

from layerproof.parallel import Failure, run_jobs

pytestmark = pytest.mark.skipif(
    sys.platform != "linux", reason="a spawned worker cannot import tests"
)


def work(job):
    if job == "die":
        os._exit(7)
    if job == "hang":
        time.sleep(60)
    return 1 / job, torch.get_num_threads()


def test_no_job_harms_another():
    jobs = [1, "hang", "die", 0, 2, 4]
    found = list(run_jobs(work, jobs, 2, lambda job: 1 if job == "hang" else 60))
    values = dict(found)
    assert [values[at] for at in (0, 4, 5)] == [(1, 1), (0.5, 1), (0.25, 1)]
    assert values[1].overran
    assert "status 7" in values[2].reason
    assert "ZeroDivisionError" in values[3].reason
    assert not multiprocessing.active_children()


def test_workers_end_with_the_caller():
    values = run_jobs(work, [1, "hang", "hang"], 2)
    assert next(values)[0] == 0
    values.close()
    assert not multiprocessing.active_children()


def test_without_workers_jobs_run_here():
    (_, first), (_, second) = run_jobs(work, [0, 1], 0)
    assert (type(first), second[0]) == (Failure, 1)
