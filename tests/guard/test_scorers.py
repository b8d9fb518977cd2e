import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from torch import nn
from toys import blob_model, blobs, mlp, train

import layerproof as lp
from layerproof.guard._scorers import Growth
from layerproof.guard._scorers.dissector import Dissector

TABLE_1 = [
    (Growth("linear"), lambda x: x),
    (Growth("linear", 3), lambda x: 3 * x + 1),
    (Growth("log"), math.log),
    (Growth("log", 3), lambda x: 3 * math.log(x) + 1),
    (Growth("log", 3, 10), lambda x: 3 * math.log(10 * x + 1) + 1),
    (Growth("exp"), math.exp),
    (Growth("exp", None, 2), lambda x: math.exp(2 * x)),
    (Growth("exp", 3, 2), lambda x: 3 * math.exp(2 * x) + 1),
]


def pvscore_as_printed(profile, predicted, weight):
    total = 0
    for x, snapshot in enumerate(profile, 1):
        highest, second = sorted(snapshot, reverse=True)[:2]
        if snapshot[predicted] == highest:
            total += weight(x) * highest / (highest + second)
        else:
            total += weight(x) * (1 - highest / (snapshot[predicted] + highest))
    return total / sum(map(weight, range(1, len(profile) + 1)))


@pytest.mark.parametrize(("growth", "weight"), TABLE_1)
@given(seed=st.integers(0, 1000), layers=st.integers(2, 7), classes=st.integers(2, 5))
def test_pvscore_equals_the_papers_formulas(growth, weight, seed, layers, classes):
    snapshots = torch.randn(layers, 1, classes, generator=torch.Generator().manual_seed(seed)) * 3
    prediction, scorer = snapshots[-1].argmax(1), Dissector(log_weights=growth.log_weights(layers))
    expected = pvscore_as_printed(snapshots[:, 0].softmax(1).tolist(), prediction.item(), weight)
    assert scorer.score(scorer.log_odds(snapshots, prediction[None])) == pytest.approx(
        expected, 1e-5
    )


@pytest.mark.parametrize("alpha", [None, 100])
def test_beta_of_100_does_not_overflow(alpha):
    assert Growth("exp", alpha, 100).log_weights(50).exp()[-1] == pytest.approx(1)


def test_a_fitted_guard_scores_its_own_profile_as_the_paper_does(model):
    verdict = lp.Guard.fit(model, blobs(300, 0), growth="exp", alpha=3, beta=2)(blobs(20, 1)[0])
    expected = [
        pvscore_as_printed(profile, predicted, TABLE_1[-1][1])
        for profile, predicted in zip(verdict.profile.tolist(), verdict.prediction, strict=True)
    ]
    assert verdict.layers == ("1", "3", "output")
    assert verdict.score.tolist() == pytest.approx(expected, abs=1e-5)
    assert torch.allclose(verdict.profile[:, -1], verdict.logits.softmax(1))


def test_linear_probes_converge_to_scikit_learns_optimum(model):
    x, y = blobs(1000, 0)
    profile = lp.Guard.fit(model, (x, y), method="dissector")(x).profile
    for layer, end in enumerate((2, 4)):
        features = model[:end](x).detach().double().numpy()
        features /= np.sqrt(features.var(0).mean())
        reference = LogisticRegression(C=1, tol=1e-10, max_iter=5000).fit(features, y)
        assert profile[:, layer].numpy() == pytest.approx(
            reference.predict_proba(features), abs=3e-3
        )


def test_msp_is_the_top_softmax_value(model):
    x, _ = blobs(50, 1)
    score = lp.Guard.fit(model, x, method="msp")(x).score
    assert torch.allclose(score.sigmoid(), model(x).softmax(1).amax(1), atol=1e-6)


def test_higher_means_more_trustworthy(guard):
    x, y = blobs(3000, 5)
    floor = {"mahalanobis": 0.6, "mutants": 0.7}.get(guard.summary.method, 0.85)
    verdict = guard(x)
    assert roc_auc_score(verdict.prediction == y, verdict.score) > floor


@pytest.mark.parametrize("method", ["learned", "dissector", "msp", "mahalanobis"])
def test_on_separable_data_the_boundary_scores_below_the_centres(method):
    data = [blobs(900, seed, distance=12) for seed in range(2)]
    guard = lp.Guard.fit(blob_model(distance=12), *data, method=method)
    centres = 12 * torch.eye(6)[:3]
    assert guard((centres + centres.roll(1, 0)) / 2).score.max() < guard(centres).score.min()


@pytest.mark.parametrize("method", ["learned", "dissector", "msp"])
def test_huge_logits_give_no_nan_and_no_ties(method):
    model = blob_model()
    with torch.no_grad():
        model[-1].weight *= 100
    x, _ = blobs(300, 2)
    verdict = lp.Guard.fit(model, blobs(300, 0), blobs(900, 1), method=method)(x)
    assert (verdict.logits.softmax(1).amax(1) == 1).float().mean() > 0.9
    assert verdict.score.isfinite().all()
    assert len(verdict.score.unique()) == len(x)


def test_the_default_learns_what_the_output_layer_throws_away():
    model = train(mlp(), *blobs(3000, 99))
    with torch.no_grad():
        model[-1].weight += torch.randn(3, 12) * 0.4
    results = [
        lp.Guard.fit(model, blobs(1500, 0), calibration, method="learned").evaluate(blobs(4000, 2))
        for calibration in (None, blobs(1500, 1))
    ]
    assert results[1].guard.auroc > results[0].guard.auroc > results[0].msp.auroc + 0.01


def test_a_model_with_no_hidden_layer_is_pointed_to_msp():
    with pytest.raises(lp.LayerproofError, match="--method msp"):
        lp.Guard.fit(nn.Linear(6, 3), blobs(50, 0)[0])
