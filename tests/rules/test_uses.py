"""attack, distill and decompose."""

import numpy as np
import pytest
import torch
from small import module_of, run, uniform
from torch import nn

import layerproof as lp
from layerproof.rules import Rule


def test_adversarial_examples_are_near_fool_the_model_and_leave_their_proved_rule(inferred, module):
    x = uniform(200, 3, seed=5)
    found = inferred.attack(x, 0.1)
    assert {each.source for each in found} == {"edge", "uncovered"}
    for each in found:
        assert (each.original == x[int(each.id)]).all()
        assert abs(each.x - each.original).max() <= 0.2 + 1e-9
        assert run(module, np.array([each.original, each.x])).argmax(1).tolist() == [
            each.conclusion,
            each.prediction,
        ]
        assert each.prediction != each.conclusion
        assert each.rule is None or inferred.match(each.x[None])[0] != each.rule
    # No fewer than blind sampling finds.
    nearby = (x[:, None] + 0.2 * uniform(300, 3)).clip(-1, 1).reshape(-1, 3)
    changed = run(module, nearby).argmax(1).reshape(200, -1) != run(module, x).argmax(1)[:, None]
    assert len(found) >= 0.95 * changed.any(1).sum()


def test_a_refuted_rules_witness_gives_an_adversarial_example(claim):
    module, x = module_of([[[1]], [[0], [1]]], [[0], [0.9, 0]]), np.array([[0.0], [0.1]])
    (found,) = claim(module, Rule((), 0), data=x, region=(0, 1)).attack(x, 0.01)
    assert (found.source, found.rule, found.prediction) == ("counterexample", 0, 1)
    assert found.original[0] < 0.9 < found.x[0] <= found.original[0] + 0.01


def test_with_proved_rules_the_distilled_model_is_the_original(inferred, module):
    x = 1.2 * uniform(20_000, 3, seed=6)
    assert (inferred.distill()(x) == run(module, x).argmax(1)).all()
    result = inferred.distill().compare((x, run(module, x).argmax(1)))
    assert (result.agreement, result.accuracy) == (1, 1)
    assert result.early == (inferred.match(x) >= 0).mean() > 0.1


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("kind", ["torch", "onnx"])
def test_matched_inputs_skip_the_later_layers(digits_model, digits, monkeypatch, tmp_path, kind):
    monkeypatch.setattr("layerproof.rules._open.QUICK", 0)
    x, model, sizes = digits["calibration"][0], digits_model, []
    if kind == "onnx":
        model, axes = tmp_path / "m.onnx", {"x": {0: "n"}}
        torch.onnx.export(
            digits_model,
            torch.zeros(2, 1, 8, 8),
            model,
            input_names=["x"],
            dynamic_axes=axes,
            dynamo=False,
        )
    rules = lp.infer_rules(model, x, layer=2, prove=False, precision=0.9)
    distilled, found = rules.distill(likely=True), rules.only("likely").match(x)
    distilled(x[:3])
    with digits_model[-1].register_forward_hook(lambda _, given, y: sizes.append(len(y))):
        predictions = distilled(x)
    assert sizes == [(found < 0).sum()] * (kind == "torch")
    assert (found >= 0).mean() > 0.3
    assert (predictions == run(digits_model, x[:, None] / 255).argmax(1))[found < 0].all()
    assert predictions[found >= 0].tolist() == [
        distilled.rules[at].conclusion for at in found[found >= 0]
    ]


class Bypass(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.middle, self.last = nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 2)

    def forward(self, x):
        return self.last(self.middle(self.first(x)) + x)


def test_a_layer_that_is_bypassed_cannot_be_stopped_at():
    rules = lp.infer_rules(Bypass(), uniform(500, 3), layer="middle")
    with pytest.raises(lp.LayerproofError, match="bypasses"):
        rules.distill(likely=True)(uniform(9, 3))


def test_decompose_agrees_with_the_direct_proof(module):
    network, statuses, shares = lp.Network.from_torch(module, torch.zeros(1, 3)), [], []
    for centre, radius in zip(uniform(5, 3, seed=7), (0.05, 0.1, 0.1, 0.3, 0.9), strict=True):
        given, winner = lp.inputs(network).near(centre, radius), int(network(centre[None]).argmax())
        found = lp.decompose(network, given, winner, timeout=60, workers=1)
        direct = lp.verify(network, given & (lp.outputs(network).argmax() != winner))
        assert found.status == {"sat": "refuted", "unsat": "proved"}[direct.status]
        assert found.witness is None or run(module, found.witness.inputs[None]).argmax() != winner
        assert sum(piece.share for piece in found.pieces) == pytest.approx(1)
        statuses.append(found.status)
        shares.append(found.by_rules)
    assert set(statuses) == {"proved", "refuted"}
    assert max(shares) == 1


def test_decompose_keeps_to_a_premise_that_is_not_a_box():
    module = module_of([[[1, 1]], [[1]], [[0], [1]]], [[0], [0], [1.1, 0]])
    given = "0 <= x <= 1 and x[0] + x[1] <= 1"
    assert lp.decompose(module, given, 0, timeout=60, workers=1).status == "proved"
    assert lp.decompose(module, "0 <= x <= 1", 0, timeout=60, workers=1).status == "refuted"
