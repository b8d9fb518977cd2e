import numpy as np
import pytest
from small import module_of, run, uniform

import layerproof as lp
from layerproof.rules import Condition, Rule

UNIT = np.linspace(0, 1, 50)[:, None]


def test_every_rival_is_checked(claim):
    module = module_of([[[1]], [[0], [0], [1]]], [[0], [0.5, 0, 0]])
    (rule,) = claim(module, Rule((), 0), data=UNIT)
    assert rule.status == "refuted"
    assert run(module, np.array([rule.witness])).argmax() == 2


@pytest.mark.parametrize(
    ("gap", "proved"), [(-1e-4, False), (0, False), (1e-7, False), (1e-2, True)]
)
@pytest.mark.parametrize("layer", ["input", 1])
def test_a_rival_that_just_wins_or_ties_stops_the_proof(claim, gap, proved, layer):
    module = module_of([[[1]], [[0], [1]]], [[0], [1 + gap, 0]])
    (rule,) = claim(module, Rule((), 0), data=UNIT, layer=layer)
    assert (rule.status == "proved") == proved


def test_a_pattern_that_no_input_has_is_empty(claim):
    module = module_of([[[1], [-1]], [[1, 1], [0, 0]]], [[-0.6, 0.4], [1, 0]])
    both = Rule((Condition.on(0, ">", 0), Condition.on(1, ">", 0)), 0)
    rules = claim(module, both, Rule(both.conditions[:1], 0), data=UNIT, layer=1)
    assert [rule.status for rule in rules] == ["empty", "proved"]


def test_values_that_no_input_reaches_do_not_refute(claim):
    # The two neurons are always equal, and class 1 needs them to differ.
    module = module_of([[[1], [1]], [[0, 0], [1, -1]]], [[0, 0], [0.1, 0]])
    assert claim(module, Rule((), 0), data=UNIT, layer=1)[0].status == "proved"


def test_a_rule_that_needs_its_supports_range_says_so():
    module = module_of([[[1]], [[0], [1]]], [[0.1], [0.7, 0]])
    rules = lp.infer_rules(module, UNIT / 2, layer=1, region=(0, 1), budget=60, workers=1)
    assert rules[0].status == "proved"
    assert "<=" in rules.precondition_text(rules[0])
    assert rules.match(np.array([[0.3], [0.61], [1]])).tolist() == [0, -1, -1]


@pytest.mark.parametrize(
    ("band", "status"),
    [
        ("-0.1 <= y[0] <= 1.1", "proved"),
        ("0.1 <= y[0] <= 1.1", "refuted"),
        ("-0.1 <= y[0] <= 0.9", "refuted"),
    ],
)
def test_both_sides_of_a_band_are_checked(claim, band, status):
    assert claim(module_of([[[1]], [[1]]]), Rule((), band), data=UNIT)[0].status == status


def test_a_tiny_failing_region_refutes_a_box(claim):
    spike = module_of(
        [[[1, 0], [1, 0], [1, 0]], [[0, 0, 0], [1e4, -2e4, 1e4]]],
        [[-0.3, -0.3001, -0.3002], [0.5, 0]],
    )
    rules = claim(spike, Rule((), 0), Rule((Condition.on(0, "<=", 0.29),), 0), data=uniform(50, 2))
    assert [rule.status for rule in rules] == ["refuted", "proved"]
    assert rules.match(np.array([[0.5, 0], [0, 0]])).tolist() == [-1, 1]


@pytest.mark.parametrize("tail", [False, True])
def test_exported_queries_are_unsat_and_a_false_rules_is_sat(inferred, tmp_path, tail):
    if tail and inferred.layer == "input":
        with pytest.raises(lp.LayerproofError, match="hidden layer"):
            inferred.save_vnnlib(tmp_path, tail)
        return
    false = Rule(inferred[0].conditions, (inferred[0].conclusion + 1) % 3)
    record = inferred.record.model_copy(update={"rules": (*inferred[:2], false)})
    lp.Rules(inferred.subject, record).save_vnnlib(tmp_path, tail)
    outcomes = lp.verify.verify_instances(tmp_path / "rules.csv", tmp_path / "out.csv", 20, 1)
    assert [outcome.verdict for outcome in outcomes] == ["unsat", "unsat", "sat"]
