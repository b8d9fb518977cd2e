import numpy as np
import pytest
import torch
from small import random_module, run, uniform
from torch import nn

import layerproof as lp
from layerproof.rules import grow_leaves


@pytest.fixture(scope="module")
def smooth():
    module = random_module([4, 12, 3], seed=0)
    module[1] = nn.Tanh()
    return module


def test_a_model_that_cannot_be_imported_gets_likely_rules_whose_bounds_hold(smooth):
    fresh, broken = uniform(10_000, 4, seed=99), 0
    truth = run(smooth, fresh).argmax(1)
    for seed in range(6):
        rules = lp.infer_rules(
            smooth, uniform(1500, 4, seed), layer="input", precision=0.9, region=(-1, 1)
        )
        assert "Nothing can be proved" in rules.notes[0]
        assert rules[0].status == "likely"
        for at, rule in enumerate(rules):
            alone = lp.Rules(rules.subject, rules.record.model_copy(update={"rules": (rules[at],)}))
            broken += (truth[alone.match(fresh) == 0] == rule.conclusion).mean() < (
                rule.precision_bound or 0
            )
    assert broken <= 1


def test_right_and_wrong_predictions_get_likely_rules(smooth):
    x = uniform(4000, 4)
    labels = np.where(x[:, 0] > 0.6, (run(smooth, x).argmax(1) + 1) % 3, run(smooth, x).argmax(1))
    rules = lp.infer_rules(smooth, (x, labels), post="correct")
    assert {(r.conclusion, r.status) for r in rules[:2]} == {
        ("right", "likely"),
        ("wrong", "likely"),
    }
    assert min(rule.precision_bound for rule in rules[:2]) > 0.9


def test_a_model_and_its_network_name_a_neuron_alike(digits_model, digits, monkeypatch):
    x = digits["test"][0]
    by_network = lp.infer_rules(digits_model, x, layer=2, prove=False, precision=0.8)
    monkeypatch.setattr("layerproof.rules._open.QUICK", 0)
    by_model = lp.infer_rules(digits_model, x, layer=2, prove=False, precision=0.8)
    assert (by_network.subject.by_model, by_model.subject.by_model) == (False, True)
    values = (rules.subject.read(torch.tensor(x[:20])).values for rules in (by_network, by_model))
    np.testing.assert_allclose(*values, atol=1e-4)


class Text(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.mix, self.head = nn.Embedding(20, 8), nn.Linear(8, 8), nn.Linear(8, 2)

    def forward(self, input_ids, attention_mask):
        mask = attention_mask[..., None]
        return self.head((self.mix(self.embed(input_ids)) * mask).sum(1) / mask.sum(1))


def test_a_sentences_rule_does_not_depend_on_its_padding():
    torch.manual_seed(0)
    model, ids = Text(), torch.randint(20, (1500, 4))
    batch = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    rules = lp.infer_rules(model, batch, layer="mix", precision=0.9)
    padded = {name: nn.functional.pad(values, (0, 3)) for name, values in batch.items()}
    assert (rules.match(batch) >= 0).mean() > 0.3
    assert (rules.match(batch) == rules.match(padded)).all()


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_leaves_part_the_rows_at_any_scale(scale):
    values = (uniform(2000, 3) + 5) * scale
    targets = (values[:, 0] > 5.2 * scale) * 1 + (values[:, 2] > 4.5 * scale)
    leaves = grow_leaves(values, targets)
    assert (sum(leaf.holds(values) * 1 for leaf in leaves) == 1).all()
    assert sum((targets[leaf.holds(values)] == leaf.target).sum() for leaf in leaves) > 1980


def test_a_class_that_needs_many_bounds_is_mined_as_one_large_box():
    class Ball(nn.Module):
        def forward(self, x):
            return torch.stack([0.98 - x.abs().amax(1), 0 * x[:, 0]], 1)

    rules = lp.infer_rules(Ball(), uniform(8000, 25), layer="input", post=0, precision=0.98)
    assert (rules[0].status, rules[0].recall > 0.5, rules[0].precision > 0.96) == (
        "likely",
        True,
        True,
    )
