import copy
import threading
from pathlib import Path

import numpy as np
import pydantic
import pytest
import torch
from safetensors.torch import load_file
from toys import blobs, mlp

import layerproof as lp
from layerproof.guard._reference import Reference

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(scope="module")
def watched(model):
    return lp.Guard.fit(model, blobs(600, 0), blobs(3000, 1), max_error=0.02)


@pytest.fixture(scope="module")
def drifting():
    return torch.cat([blobs(1003, 2)[0], blobs(500, 3, distance=0.5)[0]])


@pytest.fixture(scope="module")
def stored_model():
    stored, model = load_file(FIXTURES / "v1-model-and-results.safetensors"), mlp()
    model.load_state_dict({name: stored[name] for name in model.state_dict()})
    return model


def watch(monitor, batches):
    return [window for batch in batches for window in monitor.update(batch)] + monitor.flush()


def test_every_method_is_quiet_on_clean_inputs_and_notices_drift(guard, drifting):
    monitor = lp.Monitor(guard)
    windows = watch(monitor, drifting.split(400))
    assert [(w.start, w.rows) for w in windows] == [(0, 500), (500, 500), (1000, 500), (1500, 3)]
    assert [w.drift for w in windows] == [False, False, True, True]
    assert 1003 < monitor.alarm_at == windows[-1].alarm_at < 1250
    assert windows[0].evidence < 1 < windows[2].evidence
    assert monitor.flush() == []


def test_a_window_holds_its_own_rows_figures(watched):
    x, y = blobs(4000, 2)
    window, verdict = lp.Monitor(watched, window=2000).update(x)[1], watched(x[2000:])
    assert window.accepted == pytest.approx(verdict.accepted.double().mean().item())
    assert window.reasons["low score"] == verdict.reason.count("low score")
    accuracy = (verdict.prediction == y[2000:]).double().mean().item()
    assert window.estimated_accuracy == pytest.approx(accuracy, abs=0.02)
    with pytest.raises(pydantic.ValidationError):
        window.drift = True


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"distance": 1.5}, "lower top softmax|higher 'unfamiliar'"),
        ({"distance": 3.5}, "higher top softmax|lower 'unfamiliar'"),
        ({"shares": (1, 1, 3)}, "more predictions of class 2"),
        ({"shares": (1, 0, 1)}, "fewer predictions of class 1"),
    ],
)
def test_drift_of_each_kind_is_named(watched, change, cause):
    monitor = lp.Monitor(watched)
    monitor.update(blobs(500, 2, **change)[0])
    assert monitor.cause.startswith(tuple(cause.split("|")))


def test_a_late_change_is_noticed_and_the_state_has_not_grown(watched, tmp_path):
    monitor = lp.Monitor(watched)
    monitor.save(tmp_path / "before")
    monitor.update(blobs(100_000, 2)[0])
    monitor.save(tmp_path / "after")
    assert not monitor.drift
    assert (tmp_path / "after").stat().st_size < (tmp_path / "before").stat().st_size + 32
    monitor.update(blobs(500, 3, distance=1.5)[0])
    assert monitor.drift


@pytest.mark.parametrize("size", [1, 7, 64, 999])
def test_batches_do_not_matter(watched, drifting, size):
    x = drifting[700:1200]
    whole = watch(lp.Monitor(watched, window=133), [x])
    assert whole[-1].drift
    assert watch(lp.Monitor(watched, window=133), map(watched, x.split(size))) == whole


def test_a_verdict_may_be_changed_once_it_is_given(watched):
    monitor, x = lp.Monitor(watched), blobs(3, 2)[0]
    monitor.update(verdict := watched(x))
    verdict.log_odds.fill_(-torch.inf)
    assert monitor.rows == 3
    assert monitor.flush() == watch(lp.Monitor(watched), [x])


def test_windows_do_not_matter_to_the_test(watched, drifting):
    ends = [watch(lp.Monitor(watched, window=size), [drifting])[-1] for size in (37, 5000)]
    assert len({(end.alarm_at, end.evidence) for end in ends}) == 1


def test_threads_lose_no_rows(watched):
    monitor, verdict, windows = lp.Monitor(watched, window=50), watched(blobs(13, 2)[0]), []

    def feed():
        for _ in range(50):
            windows.extend(monitor.update(verdict))

    threads = [threading.Thread(target=feed) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(windows, key=lambda w: w.start) == watch(
        lp.Monitor(watched, window=50), [verdict] * 200
    )


def test_the_order_of_a_data_set_cannot_matter(watched):
    x, y = blobs(3000, 2)
    ends = []
    for rows, size in ((x, 64), (x[y.argsort()], 500)):
        monitor = lp.Monitor(watched)
        assert not list(monitor.read(rows, batch_size=size))[-1].drift
        ends.append(monitor._bets.wealth)
    assert np.array_equal(*ends)
    assert next(lp.Monitor(watched).read(x[y.argsort()], in_order=True)).drift


def test_a_data_sets_last_window_holds_its_alarm(watched):
    windows = list(lp.Monitor(watched).read(blobs(1000, 2, distance=1.5)))
    assert [window.alarm_at for window in windows] == [None, 1000]


def test_a_few_broken_rows_are_counted_and_a_flood_raises_the_alarm(watched):
    monitor, x = lp.Monitor(watched, window=1000), blobs(999, 2)[0]
    x[5, 0] = torch.nan
    assert monitor.update(x) == monitor.update(x[:0]) == []
    (window,) = monitor.unreadable()
    assert (window.reasons["not finite"], window.reasons["unreadable"]) == (1, 1)
    assert not window.drift
    (window,) = monitor.unreadable(1000)
    assert (window.accepted, window.estimated_accuracy_in_use) == (0, None)
    assert window.alarm_at <= 1020
    monitor = lp.Monitor(watched)
    monitor.update(torch.full((20, 6), torch.inf))
    assert monitor.cause == window.cause == "more unreadable or non-finite inputs"


def test_broken_rows_as_frequent_as_in_calibration_are_no_drift(model):
    (x, y), stream = blobs(1000, 1), blobs(5000, 2)[0]
    x[::10, 0] = stream[::10, 0] = torch.nan
    monitor = lp.Monitor(lp.Guard.fit(model, blobs(200, 0), (x, y), method="msp"))
    assert not watch(monitor, [stream])[-1].drift


def test_repeats_that_calibration_left_out_are_no_drift(model):
    (x, y), stream = blobs(1000, 1), blobs(5000, 2)[0]
    x[::4] = stream[::4] = x[0].clone()
    y[::4] = y[0].item()
    monitor = lp.Monitor(lp.Guard.fit(model, blobs(200, 0), (x, y), method="msp"))
    assert "25% of the calibration rows" in monitor.notes[0]
    assert not watch(monitor, [stream])[-1].drift
    guard = lp.Guard.fit(model, blobs(200, 0), (x[:99].tile(9, 1), y[:99].tile(9)), method="msp")
    with pytest.raises(lp.LayerproofError, match="--allow-repeats"):
        lp.Monitor(guard)


@pytest.mark.parametrize("rows", [2, 30])
def test_a_tiny_reference_works(model, rows):
    guard = lp.Guard.fit(model, blobs(200, 0), blobs(rows, 1), method="msp")
    assert not watch(lp.Monitor(guard), [blobs(1000, 2)[0]])[-1].drift


def test_a_reference_without_predictions_works(watched, drifting):
    columns = watched._state.reference.tensors()
    del columns["prediction"], columns["fresh"]
    state = copy.copy(watched._state)
    vars(state)["reference"] = Reference(**columns)
    assert watch(lp.Monitor(lp.Guard(state)), [drifting])[-1].alarm_at > 1003


def test_a_guard_without_a_reference_is_sent_to_calibrate(model, stored_model):
    old = lp.Guard.load(FIXTURES / "v1-learned.safetensors", stored_model)
    for guard in (lp.Guard.fit(model, blobs(200, 0), method="msp"), old):
        with pytest.raises(lp.LayerproofError, match="guard calibrate"):
            lp.Monitor(guard)
    assert not watch(lp.Monitor(old.calibrate(blobs(1000, 1))), [blobs(500, 2)[0]])[-1].drift


@pytest.mark.parametrize(
    "options",
    [{"window": 0}, {"window": 2.5}, *({"false_alarm_rate": r} for r in (0.0, 1.0, np.nan, "x"))],
)
def test_bad_options_are_refused(watched, options):
    with pytest.raises(lp.LayerproofError):
        lp.Monitor(watched, **options)


def test_another_guards_verdict_or_state_is_refused(watched, tmp_path):
    other, monitor = watched.calibrate(blobs(3000, 5), false_alarms=0.001), lp.Monitor(watched)
    with pytest.raises(lp.LayerproofError, match="another guard's"):
        monitor.update(other(blobs(5, 2)[0]))
    monitor.save(tmp_path / "state")
    with pytest.raises(lp.LayerproofError, match="belongs to another guard"):
        lp.Monitor.load(tmp_path / "state", other)


def test_a_saved_test_carries_on_as_if_unbroken(watched, model, drifting, tmp_path):
    whole = watch(lp.Monitor(watched, false_alarm_rate=0.01), [drifting])[-1]
    lp.Monitor(watched, false_alarm_rate=0.01).save(path := tmp_path / "state")
    watched.save(tmp_path / "guard")
    loaded = lp.Guard.load(tmp_path / "guard", model)
    for part in drifting.split(253):
        monitor = lp.Monitor.load(path, loaded)
        (last,) = watch(monitor, [part])
        monitor.save(path)
    assert (last.start, last.alarm_at, last.cause) == (1265, whole.alarm_at, whole.cause)
    assert last.evidence == whole.evidence


def test_a_state_of_format_version_1_carries_on_as_it_did(stored_model):
    """The fixtures were written by the first release of the monitor. Never regenerate them."""
    guard = lp.Guard.load(FIXTURES / "monitor-v1-guard.safetensors", stored_model)
    monitor = lp.Monitor.load(FIXTURES / "monitor-v1-state.safetensors", guard)
    assert (monitor.rows, monitor.drift, monitor.false_alarm_rate) == (533, False, 0.02)
    (window,) = watch(monitor, [blobs(300, 4, distance=1.5)[0]])
    assert (window.alarm_at, window.evidence) == (630, pytest.approx(8.251, abs=0.01))
