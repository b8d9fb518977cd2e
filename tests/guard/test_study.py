from collections import Counter

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch import nn
from toys import blob_model, blobs

import layerproof as lp


@pytest.fixture(scope="module")
def plain(model):
    return lp.Guard.fit(model, blobs(600, 0), blobs(3000, 1), max_error=0.02)


def test_curve_histogram_support_and_reasons_agree_with_a_direct_count(guard):
    x, y = blobs(1500, 4)
    result, verdict = guard.evaluate((x, y), batch_size=1500), guard(x)
    right = verdict.prediction == y
    assert result.reasons == Counter(filter(None, verdict.reason))
    for point in result.curve[::7]:
        taken = verdict.eligible & (verdict.score >= point.threshold - 1e-6)
        assert point.coverage == pytest.approx(taken.numpy().mean(), abs=0.01)
        assert point.error == pytest.approx((~right)[taken].numpy().mean(), abs=0.005)
    assert (sum(result.histogram.right), sum(result.histogram.wrong)) == (
        right.sum(),
        (~right).sum(),
    )
    assert [s.wrong for s in result.support] == pytest.approx(
        verdict.support[~right].mean(0).tolist(), abs=1e-4
    )


def test_fgsm_is_the_textbook_attack_in_pixels_whatever_the_normalisation(digits_model, digits):
    undo = nn.Conv2d(1, 1, 1)
    nn.init.constant_(undo.weight, 0.2)
    nn.init.constant_(undo.bias, 0.4)
    options = {"preprocessing": lp.Preprocessing(mean=(0.4,), std=(0.2,)), "method": "msp"}
    guard = lp.Guard.fit(nn.Sequential(undo, digits_model), digits["train"], **options)
    x, y = torch.tensor(digits["test"][0][:, None]) / 255, torch.tensor(digits["test"][1])
    logits = digits_model(x.requires_grad_()).double()
    (slope,) = torch.autograd.grad(nn.functional.cross_entropy(logits, y), x)
    attacked = (x + 0.1 * slope.sign()).clamp(0, 1).detach()
    right = logits.argmax(1) == y
    fooled = right & (digits_model(attacked).argmax(1) != y)
    study = guard.study(digits["test"], attacks="fgsm:0.1")
    (threat,) = study.evaluation.threats
    assert (threat.tried, threat.rows) == (right.sum(), pytest.approx(fooled.sum(), abs=2))
    assert len(study.evasions) == round(threat.rows * (1 - threat.rejected)) > 20
    for evasion in study.evasions[:20]:
        row = int(evasion.id)
        assert evasion.label == y[row] != evasion.prediction
        assert ((evasion.input * 0.2 + 0.4 - attacked[row]).abs() < 1e-5).double().mean() > 0.95


def test_an_unfamiliar_set_is_measured_against_the_clean_one(plain):
    (x, y), others = blobs(500, 4), 4 * torch.randn(300, 6, generator=torch.Generator())
    (threat,) = plain.evaluate((x, y), unfamiliar={"wide": others}).threats
    alarms = torch.cat([plain(rows).alarms["unfamiliar"] for rows in (x, others)])
    assert (threat.name, threat.kind, threat.rows) == ("wide", "unfamiliar", 300)
    assert threat.check_auroc == pytest.approx(
        roc_auc_score(np.arange(800) >= 500, alarms), abs=1e-4
    )
    assert threat.rejected == pytest.approx(1 - plain(others).accepted.double().mean())


def test_an_attack_that_never_succeeds_reports_no_figures():
    data = [blobs(300, seed, distance=12) for seed in range(2)]
    (threat,) = (
        lp.Guard.fit(blob_model(distance=12), data[0]).evaluate(data[1], attacks="pgd").threats
    )
    assert (threat.tried, threat.rows, threat.rejected, threat.msp_auroc) == (300, 0, None, None)


def test_beyond_inputs_come_worst_first_and_broken_ones_last(plain):
    x, y = blobs(300, 4)
    x[7] = torch.nan
    rows, verdict = plain.beyond(x), plain(x)
    assert {int(row.id) for row in rows} == set((~verdict.accepted).nonzero()[:, 0].tolist())
    assert (rows[-1].id, rows[-1].reason) == ("7", "not finite")
    assert [row.score for row in rows[:-1]] == sorted(row.score for row in rows[:-1])
    examples = plain.examples((x, y), 5, batch_size=16)
    assert [e.id for e in examples] == [row.id for row in rows[:5]]
    assert examples[0].label == str(y[int(rows[0].id)].item())
    assert examples[0].text.startswith(f"{x[int(rows[0].id), 0]:.4g}, ")


def test_the_fallback_answers_for_the_rejected_rows_alone(plain):
    x, seen = blobs(200, 4)[0], []
    verdict = plain(x)

    def fallback(rows):
        seen.append(rows)
        return torch.eye(3)[2].expand(len(rows), 3)

    assert torch.equal(plain.predict(x, fallback), verdict.prediction.where(verdict.accepted, 2))
    plain.predict(x[verdict.accepted], fallback)
    assert len(seen) == 1
    assert torch.equal(seen[0], x[~verdict.accepted])
    with pytest.raises(lp.LayerproofError, match="the fallback gave"):
        plain.predict(x, lambda rows: [0])


def test_accuracy_is_estimated_without_labels(plain):
    x, y = blobs(20_000, 5)
    found, true = plain.suitability(x, batch_size=5000), plain.evaluate((x, y), batch_size=5000)
    assert found.accepted == true.guard.coverage
    assert found.estimated_accuracy == pytest.approx(true.accuracy, abs=0.02)
    assert found.estimated_accuracy_in_use == pytest.approx(1 - true.guard.error, abs=0.01)
    assert plain.suitability(300 * x[:500]).estimated_accuracy < 0.2


def test_the_better_model_comes_first_in_a_comparison(plain):
    blind = blob_model()
    blind[0].weight.data[:, 1] = 0
    weak = lp.Guard.fit(blind, blobs(600, 0), blobs(1000, 1))
    guards, data = {"weak": weak, "plain": plain}, blobs(3000, 6)
    for given in ({"data": data}, {"deployment": data[0]}):
        assert [c.name for c in lp.compare(guards, **given).candidates] == ["plain", "weak"]
    comparison = lp.compare(guards, data)
    assert comparison.common_coverage == min(c.labelled.coverage for c in comparison.candidates)
    with pytest.raises(lp.LayerproofError, match="not an iterator"):
        lp.compare(guards, iter([data]))


def test_sequences_of_several_lengths_can_be_attacked(model):
    class Mean(torch.nn.Module):
        def forward(self, x):
            return x.mean(1)

    def sequences(rows, seed, length):
        x, y = blobs(rows, seed)
        return x[:, None].repeat(1, length, 1), y

    guard = lp.Guard.fit(torch.nn.Sequential(Mean(), *model), sequences(100, 0, 3), method="msp")
    batches = [sequences(150, seed, length) for seed, length in enumerate((3, 5, 4))]
    assert guard.evaluate(batches, attacks="fgsm:0.1").threats[0].rows > 20


def test_an_evasion_has_the_id_of_its_own_row_among_broken_ones(model, tmp_path):
    x, y = blobs(300, 5)
    lines = [",".join([f"r{at}", *map(str, x[at].tolist()), str(int(y[at]))]) for at in range(300)]
    for at in range(0, 300, 7):
        lines[at] = f"r{at},{'nan' if at % 2 else 'oops'},0,0,0,0,0,0"
    (path := tmp_path / "rows.csv").write_text("\n".join(["id,a,b,c,d,e,f,label", *lines]))
    guard = lp.Guard.fit(model, blobs(100, 0), method="msp")
    evasions = guard.study(path, attacks="pgd:0.05").evasions
    assert len(evasions) > 10
    for evasion in evasions:
        at = int(evasion.id[1:])
        assert evasion.label == y[at]
        assert (evasion.input - x[at]).abs().max() < 0.5
