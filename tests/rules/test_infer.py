import numpy as np
import pytest
import torch
from small import TOY, TOY_ROWS, module_of, random_module, run, uniform
from torch import nn

import layerproof as lp
from layerproof.data import Feature
from layerproof.rules import grow_leaves

QUICK = {"max_rules": 4, "budget": 60, "workers": 1}


def contradicted(rules, module, x):
    proved = rules.only("proved")
    found = proved.match(x)
    conclusions = np.array([rule.conclusion for rule in proved])
    return int((conclusions[found] != run(module, x).argmax(1))[found >= 0].sum())


def test_the_toy_network_gives_the_papers_table_tree_and_pattern():
    module = module_of(TOY)
    on, y = run(module[:2], TOY_ROWS) > 0, run(module, TOY_ROWS)
    assert on.tolist() == [[1, 0], [1, 1], [0, 1], [1, 1], [1, 0]]
    assert (y[:, 0] > y[:, 1]).tolist() == [True, True, False, False, True]
    leaves = {
        (*leaf.lower, *leaf.upper): (leaf.support, leaf.hits)
        for leaf in grow_leaves(on, y[:, 0] > y[:, 1])
    }
    assert leaves[-np.inf, -np.inf, np.inf, 0] == (2, 2)
    rules = lp.infer_rules(
        module, TOY_ROWS[[0, 2, 3, 4]], layer=1, post="y[0] > y[1]", tree="patterns", **QUICK
    )
    assert (rules[0].status, rules.match(TOY_ROWS[[0, 2, 3, 4]]).tolist()) == (
        "proved",
        [0, -1, -1, 0],
    )
    assert rules.precondition_text(rules[0]).endswith("and n1 off")
    assert 0 < rules[0].conditions[0].bound < 0.01


def test_proved_rules_cover_every_class_and_are_never_contradicted(inferred, module):
    assert [rule.status for rule in inferred] == ["proved"] * 6
    assert {rule.conclusion for rule in inferred} == {0, 1, 2}
    assert max(len(c.neurons) for rule in inferred for c in rule.conditions) <= 3
    x = uniform(100_000, 3, seed=1)
    assert (inferred.match(x) >= 0).mean() == pytest.approx(inferred.record.coverage, abs=0.1)
    assert inferred.record.proved_coverage > 0.3
    assert contradicted(inferred, module, np.vstack([x, (1.5 * x).clip(-1, 1)])) == 0


def test_points_bisected_onto_a_boundary_contradict_no_proved_rule(inferred, module):
    network, (a, b) = inferred.subject.network, uniform(8000, 3, seed=2).reshape(2, -1, 3)
    first = network(a).argmax(1)
    a, b, first = (part[first != network(b).argmax(1)] for part in (a, b, first))
    for _ in range(45):
        same = (network(middle := (a + b) / 2).argmax(1) == first)[:, None]
        a, b = np.where(same, middle, a), np.where(same, b, middle)
    assert (run(module, a).argmax(1) != first).any()
    assert contradicted(inferred, module, np.vstack([a, b])) == 0


def test_inputs_outside_the_region_or_not_finite_match_nothing(inferred):
    x = uniform(500, 3)
    good = x[inferred.match(x) >= 0][0]
    odd = [[np.nan, *good[1:]], [*good[:2], np.inf], [1.0001, *good[1:]], good]
    assert (inferred.match(np.array(odd)) >= 0).tolist() == [False, False, False, True]


def test_rules_are_proved_again_from_scratch(inferred):
    assert [rule.status for rule in inferred.prove(workers=1)] == ["proved"] * 6


def test_two_workers_prove_rules_too(module):
    rules = lp.infer_rules(
        module, sample=2000, region="-1 <= x <= 1", layer=3, **{**QUICK, "workers": 2}
    )
    assert len(rules.only("proved")) == 4
    assert contradicted(rules, module, uniform(50_000, 3, seed=1)) == 0


def test_the_lowest_output_can_be_the_class(module):
    rules = lp.infer_rules(module, uniform(1000, 3), argmin=True, **QUICK).only("proved")
    x = uniform(5000, 3, seed=1)
    found = rules.match(x)
    assert (found >= 0).mean() > 0.2
    assert [rules[at].conclusion for at in found[found >= 0]] == run(module, x).argmin(1)[
        found >= 0
    ].tolist()


def test_bands_are_proved_in_the_users_units():
    module, units = random_module([2, 6, 1], seed=1), Feature("speed", "m/s", mean=1000, std=50)
    schema = lp.Schema((units, Feature("angle")), (Feature("noise", "dB", mean=120, std=7),))
    raw = uniform(3000, 2) * [50, 1] + [1000, 0]
    rules = lp.infer_rules(module, raw[:1000], schema=schema, **QUICK).only("proved")
    assert rules.region_text()[0] == "950.2 <= speed <= 1050 m/s"
    noise, found = run(module, uniform(3000, 2))[:, 0] * 7 + 120, rules.match(raw)
    assert len({rule.conclusion for rule in rules}) > 2
    for at, rule in enumerate(rules):
        low, name, high = rule.conclusion.split(" <= ")
        assert name == "noise"
        assert float(low) <= noise[found == at].min() <= noise[found == at].max() <= float(high)


def test_whole_and_one_hot_inputs_are_proved_and_matched_as_such():
    # Class 1 only where the first input is between two whole values.
    module = module_of(
        [[[1, 0, 0], [1, 0, 0], [1, 0, 0]], [[0, 0, 0], [4, -8, 4]]], [[-1, -1.5, -2], [1, 0]]
    )
    features = (Feature("n", lower=0, upper=4, type="integer"), Feature("a"), Feature("b"))
    schema = lp.Schema(features, one_hot=(frozenset({1, 2}),))
    rules = lp.infer_rules(module, sample=200, schema=schema, **QUICK)
    assert [(rule.conditions, rule.conclusion, rule.status) for rule in rules] == [
        ((), 0, "proved")
    ]
    assert rules.match(np.array([[2, 0, 1], [1.5, 0, 1], [2, 1, 1]])).tolist() == [0, -1, -1]


@pytest.mark.parametrize("ending", [nn.Softmax(1), nn.Sigmoid()])
def test_outputs_that_float32_squashes_into_a_tie_are_not_covered(ending):
    module = nn.Sequential(*module_of([[[1.0]], [[30.0], [31.0]]], [[0], [0, 0.1]]), ending)
    x = np.linspace(0, 1, 2000)[:, None]
    rules = lp.infer_rules(module, x, **QUICK)
    assert len(rules.only("proved"))
    assert contradicted(rules, module, x) == 0


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = random_module([2, 4, 2], seed=2)

    def forward(self, x):
        return self.body(x) + x / 10


def test_a_layer_that_is_bypassed_is_proved_on_the_whole_network():
    module = Residual()
    rules = lp.infer_rules(module, uniform(2000, 2), layer=1, region=(-1, 1), **QUICK)
    assert rules.record.proved_coverage > 0.1
    assert contradicted(rules, module, uniform(100_000, 2, seed=1)) == 0


def test_an_interruption_keeps_what_was_proved(module):
    def interrupt(stage, done, total):
        if stage == "Proving rules" and done:
            raise KeyboardInterrupt

    rules = lp.infer_rules(module, uniform(2000, 3), max_rules=50, workers=1, progress=interrupt)
    assert 0 < len(rules.only("proved")) < 10
    assert "Interrupted" in rules.notes[0]
    again = rules.prove(workers=1)
    assert all(
        new.status == "proved"
        for old, new in zip(rules, again, strict=True)
        if old.status == "proved"
    )


def test_without_time_nothing_is_called_proved(module):
    rules = lp.infer_rules(module, uniform(2000, 3), layer=2, budget=0)
    assert len(rules)
    assert {rule.status for rule in rules} <= {"likely", "unknown"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layer": 9}, "no ReLU layer 9"),
        ({"layer": "nowhere"}, "no layer 'nowhere'"),
        ({"post": 7}, "no class 7"),
        ({"post": "x[0] > 0"}, "only speak of the outputs"),
        ({"post": "correct"}, "no labels"),
        ({"region": "x[0] <= 0 or x[0] >= 0.5"}, "one box"),
        ({"region": "x[0] >= 5"}, "no row is readable, finite and within the region"),
        ({"region": "y[0] >= 5"}, "goes in --post"),
        ({"region": {"speed": (0, 1)}}, "names no input"),
        ({"sample": 10}, "either --data or --sample"),
        ({"max_rules": 0}, "at least 1"),
        ({"colour": 1}, "unknown"),
    ],
)
def test_bad_options_name_their_cause(module, options, message):
    with pytest.raises(lp.LayerproofError, match=message):
        lp.infer_rules(module, torch.rand(50, 3), **options)
