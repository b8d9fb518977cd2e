import json
from pathlib import Path

import pytest
import torch
from small import random_module, run, uniform
from torch import nn

import layerproof as lp
from layerproof.errors import StoreError

FIXTURES = Path(__file__).with_name("fixtures")


@pytest.fixture
def saved(inferred, tmp_path):
    inferred.save(tmp_path / "rules.json")
    return tmp_path / "rules.json"


def edit(path, change):
    fields = json.loads(path.read_text())
    change(fields)
    path.write_text(json.dumps(fields, indent=1), "utf-8-sig", newline="\r\n")


def test_rules_come_back_whole_for_the_model_or_its_network(saved, inferred, module):
    edit(saved, lambda fields: None)
    x = uniform(500, 3)
    for model in (module, lp.Network.from_torch(module, torch.zeros(1, 3))):
        loaded = lp.Rules.load(saved, model)
        assert loaded.record == inferred.record
        assert (loaded.match(x) == inferred.match(x)).all()
    assert inferred.to_frame().column("status").to_pylist() == ["proved"] * 6


def test_format_1_keeps_opening():
    rules = lp.Rules.load(FIXTURES / "rules_1.json", FIXTURES / "small.nnet")
    x = uniform(2000, 3)
    found = rules.match(x)
    assert [rule.status for rule in rules] == ["proved"] * 4
    assert (found >= 0).mean() > 0.3
    classes = lp.Network.load(FIXTURES / "small.nnet")(x).argmax(1)
    assert [rules[at].conclusion for at in found[found >= 0]] == classes[found >= 0].tolist()


def test_an_edited_rule_loses_its_proof_and_is_then_refuted(saved, module):
    edit(saved, lambda fields: fields["rules"][1].update(conditions=[]))
    loaded = lp.Rules.load(saved, module)
    assert [rule.status for rule in loaded][:3] == ["proved", "unknown", "proved"]
    rule = loaded.prove(workers=1)[1]
    assert rule.status == "refuted"
    assert run(module, [rule.witness]).argmax() != rule.conclusion


def test_a_wider_region_voids_every_proof(saved, module):
    edit(saved, lambda fields: fields["region"].update(upper=[9, 9, 9]))
    assert {rule.status for rule in lp.Rules.load(saved, module)} == {"unknown"}


def test_other_weights_or_other_code_are_refused(saved, module):
    with pytest.raises(StoreError, match="weights are not these"):
        lp.Rules.load(saved, random_module([3, 8, 6, 6, 3], seed=4))
    changed = nn.Sequential(*module[:5], nn.LeakyReLU(0.5), module[6])
    with pytest.raises(StoreError, match="computes something else"):
        lp.Rules.load(saved, changed)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.update(version=2), "upgrade layerproof"),
        (lambda f: f.update(format="other"), "not a file of rules"),
        (lambda f: f.pop("model"), "damaged at model"),
        (
            lambda f: f["rules"][0]["conditions"][0].update(neurons=[99], weights=[1]),
            "past the layer",
        ),
        (lambda f: f["rules"][0]["conditions"][0].update(bound=float("nan")), "finite"),
        (lambda f: f["rules"][0].update(conclusion=7), "no class 7"),
        (lambda f: f.update(region=None), "no region"),
    ],
)
def test_a_damaged_file_is_refused(saved, module, change, message):
    edit(saved, change)
    with pytest.raises(StoreError, match=message):
        lp.Rules.load(saved, module)


def test_a_file_that_is_cut_short_is_refused(saved, module):
    saved.write_bytes(saved.read_bytes()[:900])
    with pytest.raises(StoreError, match="damaged"):
        lp.Rules.load(saved, module)
