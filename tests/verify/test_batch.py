import multiprocessing
import os
import sys

import numpy as np
import pytest

import layerproof as lp
from layerproof.errors import QueryError
from layerproof.parallel import run_jobs
from layerproof.verify import _batch

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")


@pytest.fixture
def slow(monkeypatch):
    monkeypatch.setattr(_batch, "WORTH_FORKING", 0)


def processes(workers):
    return len(set(_batch.run_batch(lambda at: os.getpid(), 6, workers, 60)))


def test_a_quick_list_stays_in_this_process():
    assert processes(2) == 1


def test_a_slow_list_is_shared(slow):
    assert (processes(2), processes(1)) == (3, 1)
    assert not multiprocessing.active_children()


def test_a_worker_or_a_user_of_cuda_does_not_fork(slow, monkeypatch):
    assert list(run_jobs(processes, [2], 1)) == [(0, 1)]
    monkeypatch.setattr("torch.cuda.is_initialized", lambda: True)
    assert processes(2) == 1


def test_the_job_of_a_worker_that_died_runs_here(slow):
    here = os.getpid()
    values = _batch.run_batch(lambda at: at if os.getpid() == here else os._exit(1), 4, 2, 60)
    assert values == [0, 1, 2, 3]


def test_workers_give_the_same_results_in_order(slow, toy_network):
    x, y = lp.inputs(toy_network), lp.outputs(toy_network)
    queries = [x.between(-1, 1) & (y[0] >= level) for level in (0.1, 5, 0.5, 0.9, 1.1, 0.2)]
    alone, shared = (lp.verify(toy_network, queries, workers=count) for count in (1, 2))
    assert {result.status for result in alone} == {"sat", "unsat"}
    for one, other in zip(alone, shared, strict=True):
        assert (one.status, one.stats.subproblems) == (other.status, other.stats.subproblems)
        assert one.witness is None or np.array_equal(one.witness.inputs, other.witness.inputs)


def test_the_first_error_is_raised_as_it_is(slow, toy_network):
    good = "0 <= x <= 1 and y[0] > 0"
    queries = [good, good, "0 <= x[0] <= 1 and y[0] > 0", "0 <= x[1] <= 1 and y[0] > 0", good]
    messages = set()
    for count in (1, 2):
        with pytest.raises(QueryError) as caught:
            lp.verify(toy_network, queries, workers=count)
        messages.add(str(caught.value))
    assert len(messages) == 1
    assert not multiprocessing.active_children()


@pytest.mark.parametrize("workers", [0, 1.5, "2"])
def test_a_bad_count_of_workers_is_refused(toy_network, workers):
    with pytest.raises(QueryError, match="workers must be"):
        lp.verify(toy_network, [], workers=workers)
