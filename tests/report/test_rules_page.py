import base64
import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from report.pages import HOSTILE, Page
from small import random_module, uniform
from torch import nn

import layerproof as lp
from layerproof.data import Feature, Schema
from layerproof.report import explanation_page, rules_page
from layerproof.report._coverage import coverage_ranges
from layerproof.rules import Condition, Rule

SCHEMA = Schema(
    tuple(Feature(name, unit=HOSTILE[0]) for name in HOSTILE[:3]),
    (Feature(HOSTILE[3]), Feature(HOSTILE[4]), Feature("third")),
)
HALF = (Condition.on(0, ">=", 0.5), Condition.on(1, "<=", 0))


def inferred(module, x, **options):
    return lp.infer_rules(module, x, prove=False, max_rules=3, workers=1, **options)


def stating(found, *rules, **fields):
    return lp.Rules(found.subject, found.record.model_copy(update={"rules": rules, **fields}))


@pytest.fixture(scope="module")
def module():
    return random_module([3, 8, 6, 3], seed=3)


@pytest.fixture(scope="module")
def found(module):
    return inferred(module, uniform(3000, 3), region=(-1, 1), schema=SCHEMA)


def test_likely_rules_are_not_called_proved(found):
    page = Page(rules_page(found, HOSTILE[0]))
    assert "likely. None is proved." in page.conclusion
    assert not page.find("span", "proved")
    assert "With 95% confidence" in page.text
    assert all(name in page.text for name in HOSTILE)
    assert not page.find("img")


def test_a_box_is_drawn_against_the_region(found):
    page = Page(rules_page(stating(found, Rule(HALF, 0, "proved"), proved_coverage=0.125), ""))
    assert "1 rule about the model is proved, and covers 12.5%" in page.conclusion
    assert [bar["style"] for bar in page.find("i")] == [
        "left:75.00%;width:25.00%",
        "left:0.00%;width:50.00%",
        "left:0.00%;width:100.00%",
    ]
    assert f"0.5 to 1 {HOSTILE[0]}" in page.text
    assert "2 classes have no rule in use" in page.text


def test_a_refuted_rule_comes_first_with_its_witness(found):
    wrong = Rule(HALF, 1, "refuted", witness=(0.75, -0.5, 0.125))
    others = [Rule(HALF, 0, "proved")] * 30
    page = Page(rules_page(stating(found, *others, wrong, proved_coverage=None), ""))
    assert page.conclusion.startswith("1 rule is false")
    assert "%" not in page.conclusion
    assert f"{HOSTILE[2]} = 0.125" in page.text


@pytest.mark.parametrize("status", ["unknown", "empty"])
def test_rules_that_say_nothing(found, status):
    rule = Rule((*HALF, Condition.on(0, "<=", 0)), 0, status)
    assert "No rule about the model is proved" in Page(rules_page(stating(found, rule), "")).text


def test_no_rules(found):
    assert "No rule about the model was found" in Page(rules_page(stating(found), "")).conclusion


def test_a_thousand_long_rules_for_a_thousand_classes():
    wide = inferred(random_module([3, 40, 1000], seed=0), uniform(100, 3), layer=1, post=0)
    long = tuple(
        Condition.on(at, *side) for at in range(40) for side in ((">=", 1), ("<=", 2 + at))
    )
    rules = [Rule(long, at, "proved", 1, 1.0, 0.5) for at in range(1000)]
    html = rules_page(stating(wide, *rules, coverage=None, proved_coverage=None), "")
    page = Page(html)
    assert len(page.find("article")) == 20
    assert page.text.count("1 <= n39 <= 41") == 1000
    assert len(html) < 2_500_000


def test_a_box_of_images_is_two_pictures():
    x = uniform(100, 36).reshape(-1, 1, 6, 6).astype(np.float32)
    model = nn.Sequential(nn.Flatten(), random_module([36, 4, 2], seed=0))
    rules = stating(inferred(model, x, layer="input", region=(-1, 1)), Rule(HALF, 0))
    low, high = (
        np.array(Image.open(io.BytesIO(base64.b64decode(image["src"].partition(",")[2]))))
        for image in Page(rules_page(rules, "")).find("img")
    )
    assert low.shape == (6, 6)
    assert (low[0, :3].tolist(), high[0, :3].tolist()) == ([191, 0, 0], [255, 128, 255])


@pytest.mark.parametrize("seed", range(40))
def test_coverage_ranges_enclose_the_truth(seed):
    random = np.random.default_rng(seed)
    has = random.random((3, 200)) < 0.4 if seed % 2 else np.eye(3, dtype=bool).repeat(70, 1)
    rules, met = [], np.zeros_like(has)
    for conclusion in random.integers(3, size=1 + seed % 9).tolist():
        own = has[conclusion]
        rows = random.random(len(own)) < np.where(own, random.uniform(0.3, 1), seed % 3 * 0.02)
        hits, support = int((rows & own).sum()), int(rows.sum())
        rules.append(Rule((), conclusion, "likely", support, hits / support, hits / own.sum()))
        met[conclusion] |= rows
    for conclusion, (low, high) in coverage_ranges(rules, met.any(0).sum()).items():
        assert low <= met[conclusion, has[conclusion]].mean() <= high


def test_an_explanation_says_only_what_was_proved(module):
    why = lp.explain(module, np.array([0.2, 0.5, 0.1]), region=(-1, 1), schema=SCHEMA, workers=1)
    page = Page(explanation_page(why, ""))
    assert "proved to imply" in page.conclusion
    assert len(page.find("i", "mark")) == 3
    assert all(name in page.text for name in HOSTILE[:3])
    unsure = Page(explanation_page(replace(why, minimal=False), ""))
    assert "not known to be minimal" in unsure.conclusion
    for fallback, status in ((True, "refuted"), (False, "unknown")):
        nothing = replace(why, status=status, fallback=fallback, box=None)
        page = Page(explanation_page(nothing, ""))
        assert page.conclusion.startswith("No pattern")
        assert "No box around the input was proved" in page.conclusion
