import re

import numpy as np
import pytest
import torch
from torch import nn
from toys import blob_model, blobs

import layerproof as lp
from layerproof.guard import _calibrate
from layerproof.guard._scorers.learned import Learned


def joined(*parts):
    return tuple(torch.cat(column) for column in zip(*parts, strict=True))


def test_training_rows_cannot_calibrate(model):
    x, y = blobs(2000, 0)
    with pytest.raises(lp.CertificationError, match=r"1000 of the 1000 .* held-out rows"):
        lp.Guard.fit(model, (x, y), (x[:1000].double().numpy(), y[:1000]), max_error=0.05)


def test_a_few_training_rows_never_count_in_the_models_favour(model):
    train, held_out = blobs(500, 0), blobs(900, 1)
    x, y = train[0][:30], train[1][:30]
    guard = lp.Guard.fit(model, train, joined(held_out, (x, y)), max_error=0.05, method="msp")
    assert guard.guarantee.rows == 900 + (model(x).argmax(1) != y).sum()
    assert "30 of the 930" in guard.summary.notes[0]


def test_copies_of_a_few_rows_are_no_more_evidence_than_the_few():
    model, train = blob_model(distance=12), blobs(99, 0, distance=12)
    copies = joined(*[blobs(40, 1, distance=12)] * 20)
    with pytest.raises(
        lp.CertificationError, match=r"760 of the 800 calibration rows repeat.*--allow-repeats"
    ):
        lp.Guard.fit(model, train, copies, max_error=0.02)
    assert (
        lp.Guard.fit(model, train, copies, max_error=0.02, allow_repeats=True).guarantee.rows == 800
    )


def test_no_mistakes_certify_only_what_the_rows_can_bear():
    model, train = blob_model(distance=12), blobs(99, 0, distance=12)
    held_out = blobs(200, 1, distance=12)
    with pytest.raises(lp.CertificationError, match="at least 300 accepted rows"):
        lp.Guard.fit(model, train, held_out, max_error=0.01)
    summary = lp.Guard.fit(model, train, held_out, max_error=0.02, false_alarms=0).summary
    assert (summary.evaluation.accuracy, summary.evaluation.guard.coverage) == (1, 1)


@pytest.mark.parametrize("rows", [300, 800])
def test_few_rows_all_go_to_the_threshold(model, rows):
    guard = lp.Guard.fit(model, blobs(200, 0), blobs(rows, 1), max_error=0.05)
    unfamiliar = guard.summary.evaluation.reasons.get("unfamiliar", 0)
    assert (guard.guarantee.rows, guard.summary.learning_rows) == (rows - unfamiliar, 0)


def test_rows_that_learn_the_score_are_random_and_never_certify(model, monkeypatch):
    seen, refined, certify = {}, Learned.refined, _calibrate.certify

    def spy_on_learning(self, snapshots, prediction, right):
        seen["learning"] = snapshots[-1]
        return refined(self, snapshots, prediction, right)

    def spy_on_certifying(rows, *others):
        seen["certifying"] = rows
        return certify(rows, *others)

    monkeypatch.setattr(Learned, "refined", spy_on_learning)
    monkeypatch.setattr(_calibrate, "certify", spy_on_certifying)
    x, y = blobs(3000, 1)
    x, y = x[y.argsort()], y.sort().values
    lp.Guard.fit(model, blobs(200, 0), (x, y), max_error=0.05, batch_size=3000, false_alarms=0)
    logits = model(x).detach()
    learning = torch.cdist(seen["learning"].double(), logits.double()).argmin(1).numpy()
    others = np.setdiff1d(np.arange(3000), learning)
    assert np.bincount(y[learning]).min() > 280
    assert len(others) == 2000
    top = logits[others].double().softmax(1).amax(1).sort().values.numpy()
    assert torch.tensor(seen["certifying"].msp).sigmoid().sort().values.numpy() == pytest.approx(
        top
    )


@pytest.mark.parametrize(
    ("disguise", "options"),
    [
        (lambda x: x.double().round(decimals=6), {}),
        (lambda x: x, {"transform": lambda x: x + 0.01 * torch.randn_like(x)}),
        (lambda x: x, {"allow_repeats": True}),
    ],
)
def test_training_rows_are_recognised_in_disguise(model, disguise, options):
    x, y = blobs(400, 0)
    with pytest.raises(lp.CertificationError, match="also training rows"):
        lp.Guard.fit(model, (x, y), (disguise(x), y), max_error=0.1, method="msp", **options)


def test_discrete_rows_that_repeat_by_chance_can_be_allowed(model):
    data = [((x > 1.2) * 2.5, y) for x, y in (blobs(1000, 0), blobs(1000, 1))]
    with pytest.raises(lp.CertificationError, match="--allow-repeats"):
        lp.Guard.fit(model, *data, max_error=0.1)
    guard = lp.Guard.fit(model, *data, max_error=0.1, allow_repeats=True, false_alarms=0)
    assert guard.guarantee.rows == 1000


def test_the_rate_that_a_refusal_offers_is_then_certified():
    model, data = blob_model(distance=1.5), [blobs(2000, s, distance=1.5) for s in range(2)]
    with pytest.raises(lp.CertificationError) as refusal:
        lp.Guard.fit(model, *data, max_error=0.002)
    rate, share = re.search(r"can certify ([\d.]+), accepting (\d+%)", str(refusal.value)).groups()
    evaluation = lp.Guard.fit(model, *data, max_error=float(rate)).summary.evaluation
    assert f"{evaluation.guard.coverage:.0%}" == share


class Masking(nn.Module):
    """It rules out class 0 for a fifth of the inputs, at random as far as the label goes."""

    def __init__(self, model, fill):
        super().__init__()
        self.model, self.fill = model, fill

    def forward(self, x):
        return self.model(x).masked_fill((x[:, 5:] > 0.85) & (torch.arange(3) == 0), self.fill)


@pytest.mark.parametrize("method", ["learned", "dissector", "msp"])
@pytest.mark.parametrize("fill", [-torch.inf, torch.finfo().min, -1e9])
def test_rows_with_masked_logits_are_certified_like_any_other(model, method, fill):
    held_out, fresh = blobs(3000, 1), blobs(20_000, 2)
    guard = lp.Guard.fit(
        Masking(model, fill), blobs(500, 0), held_out, max_error=0.03, method=method
    )
    assert guard.summary.evaluation.skipped == guard(held_out[0]).reason.count("not finite")
    verdict = guard(fresh[0])
    assert (verdict.prediction != fresh[1])[verdict.accepted].float().mean() < 0.03


def test_no_promise_is_made_where_a_result_depends_on_its_batch(model):
    data = blobs(300, 0), blobs(900, 1)
    normalising = nn.Sequential(nn.BatchNorm1d(6, track_running_stats=False), model)
    with pytest.raises(lp.CertificationError, match="depends on the others in its batch"):
        lp.Guard.fit(normalising, *data, max_error=0.1)
    with pytest.raises(lp.CertificationError, match="depends on the others in its batch"):
        lp.Guard.fit(model, *data, max_error=0.1, transform=lambda x: x - x.mean(0))


def test_a_saturated_pvscore_is_still_certified():
    model = blob_model()
    with torch.no_grad():
        model[-1].weight *= 50
    guard = lp.Guard.fit(
        model, blobs(300, 0), blobs(3000, 1), max_error=0.015, growth="exp", beta=100
    )
    verdict = guard(blobs(1000, 2)[0])
    assert (verdict.score == 1).float().mean() > 0.9 > verdict.accepted.float().mean() > 0.5
