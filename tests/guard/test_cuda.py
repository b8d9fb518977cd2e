import copy

import pytest
import torch

import layerproof as lp
from layerproof.models import load_on

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

OPTIONS = [
    {"max_error": 0.1, "attack_check": True, "views": ["shift"]},
    {"method": "dissector"},
    {"method": "msp"},
    {"method": "mahalanobis", "perturbation": 1e-4},
    *({"method": "mutants", "operator": o, "mutants": 10} for o in ("gf", "nai", "ws", "ns")),
]


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("places", [("cpu", "cuda"), ("cuda", "cpu")])
def test_a_guard_judges_alike_on_either_device(digits_model, digits, tmp_path, options, places):
    first, second = (copy.deepcopy(digits_model).to(place) for place in places)
    guard = lp.Guard.fit(first, digits["train"], digits["calibration"], **options)
    guard.save(tmp_path / "g")
    here, there = guard(digits["test"][0]), lp.Guard.load(tmp_path / "g", second)(digits["test"][0])
    assert there.score.device.type == places[1]
    assert torch.allclose(here.logits.cpu(), there.logits.cpu(), atol=1e-4)
    close = torch.isclose(here.score.cpu(), there.score.cpu(), rtol=1e-3, atol=1e-3)
    assert close.double().mean() > 0.98 if "perturbation" in options else close.all()
    assert (here.accepted.cpu() != there.accepted.cpu()).sum() <= 1


def test_tf32_that_the_user_switched_on_changes_no_score(digits_model, digits):
    guard = lp.Guard.fit(copy.deepcopy(digits_model).cuda(), digits["train"], digits["calibration"])
    matmul, exact = torch.backends.cuda.matmul, guard(digits["test"][0]).score
    usual, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    try:
        assert torch.equal(guard(digits["test"][0]).score, exact)
    finally:
        matmul.fp32_precision = usual


def test_everything_that_reads_data_agrees_with_the_cpu(digits_model, digits, tmp_path):
    lp.Guard.fit(digits_model, digits["train"], digits["calibration"]).save(tmp_path / "g")
    results = []
    for place in ("cpu", "cuda"):
        guard = lp.Guard.load(tmp_path / "g", copy.deepcopy(digits_model).to(place))
        guard = guard.calibrate(digits["calibration"], max_error=0.05)
        attacks = ["fgsm:0.1", "fgsm-l2:0.1", "pgd:0.1", "adaptive:0.1"]
        study = guard.study(digits["test"], attacks=attacks, unfamiliar=255 - digits["test"][0])
        answers = guard.predict(digits["test"][0], lambda rows: [0] * len(rows))
        results.append(
            [
                *(threat.rows / threat.tried for threat in study.evaluation.threats),
                study.evaluation.guard.coverage,
                guard.suitability(digits["test"][0]).estimated_accuracy,
                study.examples[0].score,
                (answers == 0).double().mean().item(),
            ]
        )
    assert results[1] == pytest.approx(results[0], abs=0.02)


def test_a_named_model_goes_to_the_gpu_unless_told_otherwise():
    name = "layerproof.demo.network:network"
    assert (load_on(None, name).device.type, load_on("cpu", name).device.type) == ("cuda", "cpu")
