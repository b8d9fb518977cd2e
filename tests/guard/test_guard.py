import pyarrow as pa
import pytest
import torch
from sklearn.metrics import roc_auc_score
from toys import blob_model, blobs

import layerproof as lp


def test_the_promise_is_kept_on_fresh_data(guard, model):
    x, y = blobs(50_000, 7)
    verdict = guard(x)
    assert torch.equal(verdict.logits, model(x))
    high = verdict.score.double() >= guard.threshold
    assert torch.equal(verdict.accepted, high & verdict.eligible)
    assert verdict.eligible.float().mean() > 0.99
    assert (verdict.prediction != y).float().mean() > 0.05
    assert (verdict.prediction != y)[verdict.accepted].float().mean() < guard.guarantee.max_error
    assert verdict.accepted.float().mean() > 0.5
    assert set(verdict.reason) == {"", "low score", *guard.summary.checks}


@pytest.mark.parametrize("bad", [torch.nan, torch.inf, -torch.inf])
def test_a_row_that_is_not_finite_is_rejected_alone(guard, bad):
    x, _ = blobs(8, 3)
    clean = guard(x)
    x[2, 4] = bad
    verdict, others = guard(x), torch.arange(8) != 2
    assert (verdict.accepted[2], verdict.reason[2]) == (False, "not finite")
    assert not verdict.score.isnan().any()
    assert torch.equal(verdict.score[others], clean.score[others])


def test_a_threshold_of_zero_still_rejects_nan(model):
    guard = lp.Guard.fit(model, blobs(100, 0), threshold=0)
    assert guard(torch.tensor([[0.0] * 6, [torch.nan] * 6])).accepted.tolist() == [True, False]


def test_a_score_does_not_depend_on_the_batch_or_its_type(guard):
    x, _ = blobs(9, 3)
    alone = torch.cat([guard(row[None].double().numpy()).score for row in x])
    assert torch.allclose(alone, guard(x).score, atol=1e-4)


def test_an_empty_batch_gets_an_empty_verdict(guard):
    verdict = guard(torch.empty(0, 6))
    assert (verdict.logits.shape, verdict.reason, len(verdict.profile)) == ((0, 3), [], 0)


def test_a_verdict_can_be_edited_in_place(guard):
    verdict = guard(blobs(200, 3)[0])
    verdict.prediction[~verdict.accepted] = -1
    assert (verdict.prediction == -1).sum() == (~verdict.accepted).sum() > 0


@pytest.mark.parametrize("method", ["learned", "dissector", "msp"])
def test_a_class_with_no_training_rows_is_not_vouched_for(model, method):
    train, x = blobs(300, 0, shares=(1, 1, 0)), 6 * torch.eye(6)[:3]
    verdict = lp.Guard.fit(model, train, method=method, threshold=0.01)(x)
    assert verdict.score.isfinite().all()
    assert verdict.reason == ["", "", "unseen class"]
    lenient = lp.Guard.fit(model, train, method=method, threshold=0.01, allow_unseen=True)
    assert lenient(x).accepted.all()


def test_a_class_that_is_never_predicted_leaves_scores_finite():
    model = blob_model()
    with torch.no_grad():
        model[-1].bias[2] = -50
    guard = lp.Guard.fit(model, blobs(300, 0)[0], blobs(900, 1))
    assert guard(blobs(100, 2)[0]).score.isfinite().all()


def test_evaluation_agrees_with_a_direct_count(guard):
    x, y = blobs(2000, 4)
    x[0] = torch.nan
    result, verdict, y = guard.evaluate((x, y)), guard(x[1:]), y[1:]
    right, accepted = verdict.prediction == y, verdict.accepted
    msp = verdict.logits.double().softmax(1).amax(1)
    ranked = (~right)[msp.argsort(descending=True)].double()
    assert (result.rows, result.skipped) == (1999, 1)
    assert result.guard.auroc == pytest.approx(roc_auc_score(right, verdict.score), abs=1e-4)
    assert result.guard.coverage == pytest.approx(accepted.double().mean())
    assert result.guard.error == pytest.approx((~right)[accepted].double().mean())
    assert result.msp.error == pytest.approx(ranked[: accepted.sum()].mean())
    risks = ranked.cumsum(0) / torch.arange(1, 2000)
    assert result.msp.aurc == pytest.approx(risks.mean().item(), rel=1e-3)
    assert [(c.rows, c.accepted, c.missed) for c in result.classes] == [
        ((y == at).sum(), accepted[y == at].sum(), (accepted & ~right)[y == at].sum())
        for at in range(3)
    ]
    assert result.warnings == ()


def frame(x, order="abcdef", **others):
    return pa.table({**others, **{name: x[:, "abcdef".index(name)].numpy() for name in order}})


def test_a_data_frames_columns_are_found_by_name(model):
    (x, y), (held_out, labels) = blobs(300, 0), blobs(500, 1)
    guard = lp.Guard.fit(
        model,
        frame(x, id=range(300)),
        frame(held_out, "fedcba", target=labels.numpy()),
        columns=lp.Columns(label="target"),
    )
    shuffled = frame(x, "bacdfe", note=["?"] * 300)
    assert torch.equal(guard(shuffled).score, guard(x).score)
    assert guard.evaluate((shuffled, y)) == guard.evaluate((x, y))
    with pytest.raises(lp.LayerproofError, match="no column 'f'"):
        guard(frame(x, "abcde"))
