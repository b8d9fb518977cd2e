import os
import time

import pytest
from small import random_module

import layerproof as lp
from layerproof.parallel import Workers
from layerproof.rules._search import atlas
from layerproof.rules._search.task import in_parallel

OPTIONS = {"sample": 1000, "region": (-1, 1), "max_rules": 2, "budget": 600}


@pytest.mark.parametrize("layer", ["input", 1])
def test_proofs_on_ray_agree_with_one_process(ray_address, layer, monkeypatch):
    shared, run = [], Workers.run
    monkeypatch.setattr(Workers, "run", lambda *a, **k: shared.append(a[0].on_ray) or run(*a, **k))
    module, unpicklable = random_module([2, 3, 3, 2], 0), (_ for _ in "")
    with Workers(2, ray_address):
        rules = lp.infer_rules(
            module,
            layer=layer,
            **OPTIONS,
            workers=1,
            ray=None if layer == "input" else "auto",
            progress=lambda *_: unpicklable.close(),
        )
        # So that even boxes this quick are cut up and shared.
        monkeypatch.setattr(atlas, "PIECE_SECONDS", 1e-9)
        monkeypatch.setattr(atlas, "MAX_PIECES", 4)
        shared.clear()
        statuses = [rule.status for rule in rules.prove(600, 1, ray="auto")]
    assert any(shared)
    assert statuses == [rule.status for rule in rules.prove(600, workers=1)]
    assert statuses == [rule.status for rule in rules]
    assert "proved" in statuses


def test_a_job_gets_the_deadline_on_its_own_clock(elsewhere):
    def left(job, deadline):
        return os.getpid(), deadline - time.monotonic()

    with Workers(2, elsewhere["ray"]) as workers:
        ended = dict(in_parallel(left, "ab", workers, time.monotonic() + 1000))
    assert len(ended) == 2
    assert all(process != os.getpid() and 0 < rest < 1000 for process, rest in ended.values())


def test_what_cannot_reach_local_workers_runs_here():
    unpicklable = (_ for _ in "")
    with Workers(2, fork=False) as workers:
        ended = in_parallel(lambda *_: unpicklable.close(), "ab", workers, time.monotonic() + 1000)
        assert list(ended) == [(0, None), (1, None)]
