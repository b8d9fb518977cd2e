"""What is printed, what is proved and what is matched are one thing."""

import numpy as np
import pytest
import torch
from small import module_of, random_module, run, uniform, write_nnet
from torch import nn

import layerproof as lp
from layerproof.data import Feature, Schema
from layerproof.errors import DataError, StoreError
from layerproof.rules import Condition, Region, Rule
from layerproof.rules._region import sample, within

UNIT = np.linspace(0, 1, 50)[:, None]
KINDS = Schema(
    (Feature("n", type="integer"), *(Feature(name, type="binary") for name in "abc")),
    one_hot=(frozenset({1, 2, 3}),),
)


@pytest.mark.parametrize(("slope", "status"), [(20, "proved"), (200, "refuted")])
@pytest.mark.parametrize(("conclusion", "argmin"), [("y[1] > y[2]", False), (2, True)])
def test_outputs_that_a_softmax_rounds_to_zero_tie(claim, slope, status, conclusion, argmin):
    logits = module_of([[[1]], [[slope], [0], [0]]], [[0], [2, 1, 0]])
    model = nn.Sequential(*logits, nn.Softmax(1))
    assert claim(model, Rule((), conclusion), data=UNIT, argmin=argmin)[0].status == status


def test_a_tie_that_float32_might_make_does_not_refute_an_explanation():
    model = nn.Sequential(*module_of([[[1]], [[5], [5]]], [[1], [1, 0]]), nn.Sigmoid())
    assert run(model, UNIT).argmax(1).max() == 0
    assert lp.explain(model, [0.5], region=(0, 1), workers=1).status != "refuted"


def test_the_region_says_which_inputs_are_whole_or_one_hot():
    assert Region((0, 0, 0, 0), (9, 1, 1, 1)).describe(KINDS) == [
        "0 <= n <= 9 (whole)",
        *(f"0 <= {name} <= 1 (whole)" for name in "abc"),
        "exactly one of a, b, c is 1",
    ]


@pytest.mark.parametrize(
    "ends",
    [[[0, 0, 0, 0], [9, 0, 1, 1]], [[0, 0, 0, 0], [9, 0.5, 1, 1]], [[0, 0, 0.5, 0], [9, 1, 1, 1]]],
)
def test_one_hot_samples_stay_in_their_box(ends):
    ends = np.array(ends, float)
    assert within(sample(ends, KINDS, 200, np.random.default_rng(0), 0.4), ends, KINDS).all()


def test_a_neuron_at_zero_is_off_where_tiny_numbers_are_flushed(claim):
    model = module_of([[[1], [1e6]], [[0, 0], [0, 0]]], [[-0.5, 0], [1, 0]])
    rules = claim(model, Rule((Condition.on(0, ">", 0),), 0), data=UNIT, layer=1)
    torch.set_flush_denormal(True)
    try:
        assert rules.match(np.array([[0.2], [0.7]])).tolist() == [-1, 0]
    finally:
        torch.set_flush_denormal(False)


def test_rules_that_are_proved_later_notice_other_code_too(claim, tmp_path):
    model = module_of([[[1]], [[1], [0]]], [[-0.9], [0.1, 0]])
    claim(model, Rule((), 0), data=UNIT).save(tmp_path / "rules.json")
    with pytest.raises(StoreError, match="computes something else"):
        lp.Rules.load(tmp_path / "rules.json", nn.Sequential(model[0], nn.Identity(), model[2]))


def test_rules_are_not_matched_once_their_module_has_been_trained(claim):
    model = module_of([[[1]], [[0], [0]]], [[0], [1, 0]])
    rules = claim(model, Rule((), 0), data=UNIT)
    explanation = lp.explain(model, [0.5], workers=1)
    with torch.no_grad():
        model[2].bias.neg_()
    for use in (rules.match, rules.distill(), explanation.match, lambda _: rules.prove(1)):
        with pytest.raises(lp.LayerproofError, match="changed"):
            use(UNIT)


def test_bytes_are_not_scaled_for_a_network_that_takes_them_as_they_are(claim, tmp_path):
    path = write_nnet(
        tmp_path / "a.nnet", module_of([[[1] * 16], [[1], [0]]], [[0], [0, 20]]), 0, 255
    )
    images = np.full((3, 4, 4), 200, np.uint8)
    rules = claim(path, Rule((Condition.on(0, "<=", 19),), 1), data=images / 1.0, layer=1)
    assert (rules[0].status, rules.match(images / 1.0).max()) == ("proved", -1)
    for use in (rules.match, rules.attack, lambda x: lp.infer_rules(path, x, prove=False)):
        with pytest.raises(DataError, match="divided by 255"):
            use(images)
    with pytest.raises(DataError, match="divided by 255"):
        lp.explain(path, images, row=0)


class Reordered(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.relu, self.pool = nn.Conv2d(1, 2, 3), nn.ReLU(inplace=True), nn.MaxPool2d(2)
        self.hidden, self.last = nn.Linear(8, 8), nn.Linear(8, 2)

    def forward(self, x):
        x = self.pool(self.relu(self.conv(x).transpose(2, 3))).flatten(1)
        x = self.relu(self.hidden(x))
        x += 1
        return self.last(self.relu(self.hidden(x)))


@pytest.mark.parametrize("layer", [1, 2, 3])
def test_a_model_and_its_network_number_neurons_alike(monkeypatch, layer):
    monkeypatch.setattr("layerproof.rules._open.QUICK", 0)
    torch.manual_seed(0)
    x = torch.rand(5, 1, 6, 6)
    subject = lp.infer_rules(Reordered().eval(), x, layer=layer, prove=False).subject
    exact = subject.network.sources(x.numpy())[subject.depth]
    np.testing.assert_allclose(subject.read(x).values, exact, atol=1e-5)


def test_held_out_rows_do_not_place_the_bands(monkeypatch):
    seen = []
    monkeypatch.setattr(
        "layerproof.rules._goal.Outputs._bands", lambda _, y: seen.append(len(y)) or ["y[0] >= 0"]
    )
    rules = lp.infer_rules(random_module([3, 4, 1], 0), uniform(100, 3), prove=False)
    assert seen == [100 - rules.record.held_out]


@pytest.mark.parametrize("ending", [nn.Softmax(1), nn.Sigmoid()])
def test_a_saturated_ending_does_not_hide_the_models_own_rounding(claim, ending):
    # The two layers fold into one, 1024 * x, but in float32 the first loses x's last digits.
    width = 2 if isinstance(ending, nn.Softmax) else 1
    first, _, second = module_of([[[1]], [[0], [1024]][-width:]], [[4096], [0, -(2**22)][-width:]])
    model = nn.Sequential(first, second, ending)
    assert run(model, [[1e-4]])[0, -1] == 0.5
    rule = Rule((Condition.on(0, ">=", 1e-4),), 1)
    assert claim(model, rule, data=UNIT, region=(-3, 4))[0].status != "proved"
