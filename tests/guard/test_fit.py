import subprocess
import sys

import pytest
import torch
from torch import nn
from toys import always_first, blob_model, blobs

import layerproof as lp


def test_without_calibration_it_is_pvscore_and_promises_nothing(model):
    guard = lp.Guard.fit(model, blobs(200, 0), threshold=0.8)
    assert (guard.summary.method, guard.threshold, guard.guarantee) == ("dissector", 0.8, None)


def test_without_labels_the_models_predictions_serve(model):
    x, _ = blobs(300, 0)
    unlabelled, labelled = (lp.Guard.fit(model, d) for d in (x, (x, model(x).argmax(1))))
    assert (unlabelled.summary.training_accuracy, labelled.summary.training_accuracy) == (None, 1)
    assert torch.equal(unlabelled(x).score, labelled(x).score)


def test_the_model_runs_once_over_data_that_can_be_read_once():
    model, seen, stages = blob_model(), [], set()
    model.register_forward_hook(lambda _, args, output: seen.append(len(output)))
    x, y = blobs(3000, 0)
    guard = lp.Guard.fit(
        model,
        zip(x.split(100), y.split(100), strict=True),
        iter([blobs(1000, 1)]),
        progress=lambda stage, done, total: stages.add(stage),
    )
    assert 4000 <= sum(seen) <= 4030
    assert stages == {"Calibration data", "Training data", "Fitting probes"}
    assert guard.summary.training_accuracy == pytest.approx(
        (model(x).argmax(1) == y).float().mean()
    )


def test_a_fit_repeats_and_leaves_the_global_seed_alone(model):
    data, state = (blobs(200, 0), blobs(600, 1)), torch.get_rng_state()
    first = lp.Guard.fit(model, *data)
    with torch.inference_mode():
        second = lp.Guard.fit(model, *data)
    assert torch.equal(first(data[1][0]).score, second(data[1][0]).score)
    assert torch.equal(state, torch.get_rng_state())


def test_layers_can_be_named(model):
    assert lp.Guard.fit(model, blobs(99, 0), layers=["2", "0"]).summary.layers == ("0", "2")
    with pytest.raises(lp.LayerproofError, match="no layer 'fc'"):
        lp.Guard.fit(model, blobs(99, 0), layers=["fc"])


def test_accuracy_near_chance_stops_the_fit_with_the_likely_causes(model):
    x, y = blobs(300, 0)
    with pytest.raises(lp.LayerproofError, match=r"near chance.*--classes.*--mean.*--weights"):
        lp.Guard.fit(model, (x, y.roll(1)))


def test_two_exchanged_classes_among_ten_stop_the_fit(digits_model, digits):
    x, y = digits["train"]
    with pytest.raises(lp.LayerproofError, match=r"takes [37] for [37].*another order"):
        lp.Guard.fit(digits_model, (x, y + 4 * (y == 3) - 4 * (y == 7)))


def test_rows_that_are_not_finite_are_left_out_of_training(model):
    x, y = blobs(300, 0)
    clean = lp.Guard.fit(model, (x[5:], y[5:]))
    x[:5, 0] = torch.nan
    guard = lp.Guard.fit(model, (x, y))
    assert torch.allclose(guard(x[5:]).score, clean(x[5:]).score, atol=1e-3)
    assert "5 training rows" in guard.summary.notes[0]


def test_the_missed_class_is_reported_although_max_error_is_met(caplog):
    data = [blobs(8000, seed, shares=(985, 15), distance=1) for seed in range(2)]
    guard = lp.Guard.fit(always_first(), *data, max_error=0.02, classes=["ok", "defect"])
    assert guard.guarantee.max_error == 0.02
    assert guard.summary.evaluation.warnings[0].startswith("Class defect is missed")
    assert caplog.messages[0].startswith("Class defect is missed")


def test_max_miss_caps_a_rare_class_at_fifty_to_one():
    shares, missed = (50, 1), {}
    model, (x, y) = blob_model(shares, 2), blobs(300_000, 2, shares, 2)
    data = blobs(3000, 0, shares, 2), blobs(15_000, 1, shares, 2)
    for name, caps in {"free": {}, "capped": {"defect": 0.1}}.items():
        guard = lp.Guard.fit(model, *data, max_error=0.02, max_miss=caps, classes=["ok", "defect"])
        verdict = guard(x)
        missed[name] = (verdict.accepted & (verdict.prediction == 0))[y == 1].float().mean()
        assert verdict.accepted.float().mean() > 0.6
    assert missed["capped"] < 0.1 < 0.3 < missed["free"]
    assert guard.guarantee.max_miss == {1: 0.1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_error": 0.02}, "give --calibration"),
        ({"max_error": 2, "calibration": ()}, "between 0 and 1"),
        ({"max_error": 0.1, "threshold": 0.5, "calibration": ()}, "cannot go with"),
        ({"max_miss": {7: 0.1}, "calibration": blobs(9, 1)}, "outside the model's classes"),
        ({"calibration": blobs(9, 1)[0]}, "calibration needs labels"),
        ({"threshold": 80}, "between 0 and 1"),
        ({"max_eror": 0.1}, "max_eror"),
        ({"method": "magic"}, "learned, dissector, msp"),
        ({"method": "msp", "alpha": 2}, "belong to --method dissector"),
        ({"growth": "linear", "beta": 2}, "--beta goes with"),
        ({"views": "flip"}, "need --calibration"),
        ({"views": "flip", "calibration": blobs(9, 1)}, "needs images"),
        ({"preprocessing": lp.Preprocessing(mean=(0.5,))}, "apply to images"),
    ],
)
def test_bad_options_are_refused(model, options, message):
    with pytest.raises(lp.LayerproofError, match=message):
        lp.Guard.fit(model, blobs(50, 0), **options)


WIDE = """
import sys, torch, layerproof as lp
from torch import nn
model = nn.Sequential(
    nn.Conv2d(1, 1024, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1024, 3)
)
batches = (torch.rand(100, 1, 7, 7) for _ in range(int(sys.argv[1]) // 100))
guard = lp.Guard.fit(model, batches, layers=["0"], threshold=0.5)
assert guard.summary.training_rows == int(sys.argv[1])
print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc")
def test_memory_does_not_grow_with_50000_activations_of_49_by_1024():
    small, large = (
        int(subprocess.check_output([sys.executable, "-c", WIDE, str(rows)]))
        for rows in (5000, 50_000)
    )
    assert large < 1.2 * small


def test_a_model_that_returns_nan_is_refused():
    model = nn.Sequential(nn.Linear(6, 4), nn.ReLU(), nn.Linear(4, 3))
    nn.init.constant_(model[2].bias, torch.nan)
    with pytest.raises(lp.LayerproofError, match="no row is usable"):
        lp.Guard.fit(model, blobs(50, 0))
