import numpy as np
import pytest
import torch
from toys import blob_model, blobs, mlp, train

import layerproof as lp
from layerproof.guard._calibrate import Calibration
from layerproof.guard._certify import Request
from layerproof.guard._recording import Recording


@pytest.fixture(scope="module")
def checked(digits_model, digits):
    options = {"attack_check": True, "attack_step": 0.1, "false_alarms": 0.01}
    return lp.Guard.fit(digits_model, digits["train"], digits["calibration"], **options)


@pytest.mark.parametrize("calibrated", [True, False])
def test_noise_and_blanks_are_unfamiliar_by_default(digits_model, digits, calibrated):
    calibration = digits["calibration"] if calibrated else None
    guard = lp.Guard.fit(digits_model, digits["train"], calibration)
    noise = np.random.default_rng(0).integers(0, 256, (200, 8, 8), np.uint8)
    blanks = np.broadcast_to(np.arange(0, 256, 5, np.uint8)[:, None, None], (52, 8, 8))
    for images in (noise, blanks):
        assert guard(images).reason.count("unfamiliar") >= 0.95 * len(images)
    assert guard(digits["test"][0]).reason.count("unfamiliar") < 10


def test_a_confident_prediction_far_from_the_data_is_rejected(model):
    guard = lp.Guard.fit(model, blobs(600, 0), blobs(2000, 1), max_error=0.02)
    verdict = guard(300 * torch.eye(6)[:3])
    assert (verdict.score > guard.threshold).all()
    assert verdict.reason == ["unfamiliar"] * 3
    assert (verdict.alarms["unfamiliar"] > 0).all()


@pytest.mark.parametrize("budget", [0.005, 0.03])
@pytest.mark.parametrize("calibrated", [True, False])
def test_false_alarms_keep_to_their_budget(model, budget, calibrated):
    fresh, rates = blobs(20_000, 99)[0], []
    for seed in range(4):
        calibration = blobs(2000, 10 + seed) if calibrated else None
        guard = lp.Guard.fit(
            model, blobs(2000, seed), calibration, method="dissector", false_alarms=budget
        )
        rates.append((guard(fresh).alarms["unfamiliar"] >= 0).double().mean())
        assert guard.summary.checks["unfamiliar"] <= budget
    assert 0.2 * budget < np.mean(rates) < 1.5 * budget


def test_no_value_of_discrete_data_is_unfamiliar(model):
    training, held_out = (
        ((x > 1.25).float() * torch.tensor([2.5, 2.5, 2.5, 0, 0, 0]), y)
        for x, y in (blobs(2000, 0), blobs(2000, 1))
    )
    guard = lp.Guard.fit(model, training, held_out, allow_repeats=True)
    assert "unfamiliar" not in guard(held_out[0]).reason


def test_the_promise_covers_the_checks_whose_limits_its_own_rows_set(model):
    """The check takes a fifth of the inputs, and the population's true error is known."""
    guard = lp.Guard.fit(model, blobs(600, 0), blobs(300, 1), false_alarms=0.2)
    state, (x, y) = guard._state, blobs(20_000, 2)
    seen, exceeded = state.observer.observe(x, None), 0
    for seed in range(60):
        with Recording(state.observer, guard.classes, "", held_out=True) as rows:
            rows.record(guard._open(blobs(400, 100 + seed), batch_size=400), lambda _: None)
            calibration = Calibration(state.judge, rows, np.zeros(400, bool), np.ones(3), seed, 0)
            judge = calibration.screened(0.2).run(Request(0.04, {})).judge
        verdict = judge(*seen, len(y))
        exceeded += (verdict.prediction != y)[verdict.accepted].double().mean() > 0.04
    assert 0.1 < 1 - verdict.eligible.double().mean() < 0.3
    assert exceeded <= 6


def test_a_published_method_has_checks_only_when_asked(model):
    assert lp.Guard.fit(model, blobs(200, 0), method="dissector").summary.checks == {}
    assert lp.Guard.fit(model, blobs(200, 0), false_alarms=0).summary.checks == {}
    assert list(lp.Guard.fit(model, blobs(200, 0)).summary.checks) == ["unfamiliar"]


def test_too_few_training_rows_for_the_check_are_told(model):
    summary = lp.Guard.fit(model, blobs(30, 0)).summary
    assert summary.checks == {}
    assert "no check for unfamiliar inputs" in summary.notes[0]


def test_a_masked_class_does_not_blind_the_check():
    model = blob_model()
    masked = torch.nn.Sequential(model, torch.nn.ConstantPad1d((0, 1), -torch.inf))
    options = {"method": "dissector", "false_alarms": 0.005}
    guard = lp.Guard.fit(masked, blobs(600, 0), blobs(2000, 1), **options)
    assert guard(300 * torch.eye(6)[:3]).reason == ["unfamiliar"] * 3
    assert guard(blobs(2000, 2)[0]).eligible.double().mean() > 0.98


def test_the_attack_check_finds_fgsm_and_an_attack_that_knows_it_gets_past(checked, digits):
    fgsm, adaptive = checked.evaluate(
        digits["test"], attacks=["fgsm:0.15", "adaptive:0.15"]
    ).threats
    assert fgsm.rows > 50
    assert fgsm.check_auroc > 0.95
    assert adaptive.rejected < fgsm.rejected


def test_checks_are_stored(checked, digits_model, digits, tmp_path):
    checked.save(tmp_path / "g")
    loaded, x = lp.Guard.load(tmp_path / "g", digits_model), digits["test"][0]
    assert list(loaded.summary.checks) == ["unfamiliar", "attacked"]
    for name, alarm in checked(x).alarms.items():
        assert torch.equal(loaded(x).alarms[name], alarm)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"attack_check": True}, "needs --calibration"),
        ({"attack_step": 0.1}, "goes with --attack-check"),
        ({"false_alarms": 5}, "share between 0 and 1"),
        ({"false_alarms": 0.01, "method": "msp"}, "learned or dissector"),
        ({"operator": "gf"}, "belong to --method mutants"),
        ({"perturbation": 0.1}, "belongs to --method mahalanobis"),
    ],
)
def test_options_that_do_not_go_together_are_refused(model, options, message):
    with pytest.raises(lp.LayerproofError, match=message):
        lp.Guard.fit(model, blobs(100, 0), **options)


def test_a_sentinel_value_in_the_training_data_does_not_blind_the_check(model):
    x, y = blobs(600, 0)
    x[::300, 0] = 1e12
    guard = lp.Guard.fit(model, (x, y), blobs(2000, 1))
    assert guard(300 * torch.eye(6)[:3]).reason == ["unfamiliar"] * 3


def rejected_by(guard, x, check="unfamiliar"):
    return 1 - float((guard(x).alarms[check] < 0).double().mean())


def with_sentinels(rows, seed):
    x, y = blobs(rows, seed)
    x[::10, 5] = -999
    return x, y


def with_heavy_tails(rows, seed):
    x, y = blobs(rows, seed)
    return x * (2.5 * x[:, 5:]).exp(), y


@pytest.mark.parametrize("data", [with_sentinels, with_heavy_tails])
def test_wild_rows_that_are_common_are_ordinary(model, data):
    guard = lp.Guard.fit(model, data(2000, 0))
    assert rejected_by(guard, data(4000, 2)[0]) < 0.015


def test_a_layer_that_is_silent_on_most_rows_keeps_its_scale():
    def sparse(rows, seed):
        x, y = blobs(rows, seed)
        silent = torch.arange(rows) % 5 < 3
        return x * ~silent[:, None], y * ~silent

    model = mlp()
    model[0].bias = model[2].bias = None
    model = train(model, *sparse(3000, 9))
    guard = lp.Guard.fit(model, sparse(1000, 0), sparse(1500, 1), allow_repeats=True)
    assert rejected_by(guard, sparse(4000, 2)[0]) < 0.015
    assert rejected_by(guard, 300 * torch.eye(6)[:3]) == 1


def with_a_common_row(rows, seed, label=0):
    """A tenth are one row that no training row is like, and that the model is sure is class 0."""
    x, y = blobs(rows, seed)
    x[::10], y[::10] = torch.tensor([12.0, 0, 0, 0, 9, -9]), label
    return x, y


@pytest.mark.parametrize("allow_repeats", [False, True])
def test_false_alarms_on_equal_rows_are_stated(model, allow_repeats):
    guard = lp.Guard.fit(
        model, blobs(600, 0), with_a_common_row(1500, 1), allow_repeats=allow_repeats
    )
    found = rejected_by(guard, with_a_common_row(4000, 2)[0])
    assert guard.summary.checks["unfamiliar"] == pytest.approx(found, abs=0.01)
    assert any("more than --false-alarms" in note for note in guard.summary.notes)


def test_repeats_do_not_inflate_the_stated_rate(model):
    x, y = blobs(600, 0)
    guard = lp.Guard.fit(
        model, (x.repeat(4, 1), y.repeat(4)), (torch.cat([x, x[:1] / 2]), y[[*range(600), 0]])
    )
    assert guard.summary.checks["unfamiliar"] < 0.02


def test_a_common_mistake_cannot_slip_under_a_limit_in_another_batch_size(model):
    class Rounding(torch.nn.Module):
        def forward(self, x):
            return x * (0.99 if len(x) == 1 else 1)

    coarse = torch.nn.Sequential(Rounding(), *model)
    options = {"method": "dissector", "false_alarms": 0.005, "allow_repeats": True}
    guard = lp.Guard.fit(coarse, blobs(600, 0), with_a_common_row(3000, 1, 1), **options)
    assert [guard(with_a_common_row(n, 0)[0]).reason[0] for n in (1, 2)] == ["", "unfamiliar"]
    with pytest.raises(lp.CertificationError, match="no threshold"):
        guard.calibrate(with_a_common_row(3000, 1, 1), max_error=0.04, allow_repeats=True)


class Certain(torch.nn.Module):
    """On a sixth of the rows, it masks every class but the top one."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        logits = self.model(x)
        return logits.masked_fill((x[:, 5:] > 1) & (logits < logits.amax(1, True)), -torch.inf)


def test_a_row_whose_rivals_are_all_masked_is_not_taken_for_an_attack(model, tmp_path):
    options = {"method": "dissector", "attack_check": True}
    guard = lp.Guard.fit(Certain(model), blobs(600, 0), blobs(1500, 1), **options)
    assert rejected_by(guard, blobs(4000, 2)[0], "attacked") < 0.02
    x = blobs(400, 3)[0]
    assert guard.export(tmp_path / "g.onnx", check=x).agreement.borderline == 0
