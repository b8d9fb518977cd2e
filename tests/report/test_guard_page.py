import base64
import warnings
from dataclasses import replace

import matplotlib
import pytest
from PIL import Image
from report.pages import HOSTILE, Page

import layerproof as lp
from layerproof.guard._compare import Candidate, Comparison, InUse
from layerproof.guard._curves import Histogram, Support
from layerproof.guard._evaluation import ClassResult
from layerproof.guard._examples import Example
from layerproof.guard._suitability import Suitability
from layerproof.guard._threats import Threat
from layerproof.report import comparison_page, guard_page

EXAMPLE = Example("7", "3", "8", -1.5, "low score", None, "text")


@pytest.fixture(scope="module")
def guard(digits, digits_model):
    return lp.Guard.fit(digits_model, digits["train"], digits["calibration"], max_error=0.02)


@pytest.fixture(scope="module")
def evaluation(guard, digits):
    return guard.evaluate(digits["test"])


@pytest.fixture(scope="module")
def chartless(evaluation):
    """As a guard from an older release holds it."""
    return changed(evaluation, curve=(), histogram=Histogram(), support=(), reasons={})


def changed(record, **fields):
    return record.model_copy(update=fields)


def with_counts(evaluation, accepted, missed):
    own = ClassResult(index=0, name="0", rows=evaluation.rows, accepted=accepted, missed=missed)
    figures = {"coverage": accepted / evaluation.rows, "error": missed / accepted}
    return changed(evaluation, classes=(own,), guard=changed(evaluation.guard, **figures))


def test_the_conclusion_has_the_figures_and_the_whole_promise(guard, evaluation):
    page = Page(guard_page(guard, evaluation, (), "Digits"))
    assert page.conclusion.startswith(f"The guard accepted {evaluation.guard.coverage:.1%} of 497")
    assert (
        "with 95% confidence, at most 2% of accepted inputs are wrong, "
        "on data like the calibration set"
    ) in page.conclusion
    assert f"{sum(own.missed for own in evaluation.classes)} accepted but wrong" in page.conclusion
    assert len(page.find("svg", "chart")) == 4


def test_a_missed_class_comes_first(guard, chartless):
    warned = changed(chartless, warnings=("Class <b> is missed.",))
    assert Page(guard_page(guard, warned, (), "")).conclusion.startswith("Class <b> is missed.")


def test_an_error_above_the_promise_is_told_from_chance(guard, chartless):
    slight, gross = (
        Page(guard_page(guard, with_counts(chartless, 400, n), (), "")) for n in (9, 20)
    )
    assert "no more than chance explains" in slight.conclusion
    assert gross.conclusion.startswith("The promise does not hold on this data")


def test_an_older_evaluation_has_no_charts(guard, chartless):
    page = Page(guard_page(guard, chartless, (), ""))
    assert not page.find("svg")
    assert "no charts" in page.text


def test_figures_from_fitting_say_where_they_come_from(guard):
    page = Page(guard_page(guard, guard.summary.evaluation, (), ""))
    assert "come from the calibration rows" in page.conclusion


def test_nothing_accepted_and_nothing_promised(digits, digits_model):
    strict = lp.Guard.fit(digits_model, digits["train"], method="msp", threshold=1e6)
    page = Page(guard_page(strict, strict.summary.evaluation, (), ""))
    assert page.conclusion.startswith("The guard accepted none of 300 training inputs")
    assert "No error rate is promised" in page.conclusion
    assert "flatter" in page.conclusion


@pytest.mark.parametrize("rows", [1, 100])
def test_no_mistakes(guard, digits, rows):
    x = digits["test"][0][guard(digits["test"][0]).accepted.numpy()][:rows]
    with warnings.catch_warnings(action="error"):
        page = Page(guard_page(guard, guard.evaluate((x, guard(x).prediction)), (), ""))
    assert "no mistakes" in page.conclusion


def test_a_thousand_classes_start_with_the_most_missed(guard, chartless):
    classes = tuple(
        ClassResult(index=at, name=f"c{at}", rows=5, accepted=4, missed=3 * (at == 700))
        for at in range(1000)
    )
    page = Page(guard_page(guard, changed(chartless, rows=5000, classes=classes), (), ""))
    assert "the 20 most missed of 1,000" in page.text
    assert page.text.index("c700") < page.text.index("c0") < page.text.index("c999")


def test_names_stay_text_whatever_matplotlib_is_set_to(guard, evaluation):
    layers = ("<script>", "</svg>&amp;", "$\\frac{1}{$", "$x$", "猫 قطة", "a\0b")
    picture = Image.new("RGB", (4, 4))
    picture.info["icc_profile"] = b"private"
    figures = dict.fromkeys(("rejected", "check_auroc", "score_auroc", "msp_auroc"))
    hostile = changed(
        evaluation,
        support=tuple(Support(layer=name, right=0.9, wrong=None) for name in layers),
        classes=tuple(
            changed(own, name=HOSTILE[own.index % len(HOSTILE)]) for own in evaluation.classes
        ),
        threats=tuple(Threat(name=n, kind="attacked", tried=3, rows=0, **figures) for n in HOSTILE),
    )
    examples = [replace(EXAMPLE, id=n, label=n, prediction=n, text=n) for n in HOSTILE]
    examples.append(replace(examples[1], picture=picture, text=None, label=None))
    settings = {"text.usetex": True, "svg.fonttype": "path"}
    with matplotlib.rc_context(settings), warnings.catch_warnings(action="error"):
        page = Page(guard_page(guard, hostile, examples, HOSTILE[0]))
        assert matplotlib.rcParams["text.usetex"]
    assert all(name in page.drawn for name in (*layers[:-1], r"a\x00b"))
    assert all(page.text.count(name) >= 6 for name in HOSTILE)
    (image,) = page.find("img")
    assert image["alt"] == f"Input {HOSTILE[1]}"
    assert b"iCCP" not in base64.b64decode(image["src"].partition(",")[2])


def test_a_page_is_the_same_every_time(guard, evaluation):
    assert guard_page(guard, evaluation, (), "") == guard_page(guard, evaluation, (), "")


def labelled(name, level):
    figures = {"accuracy_in_use": level, "accuracy_at_common_coverage": level}
    own = InUse(accuracy=0.9, coverage=0.8 if level else 0, warnings=(), **figures)
    return Candidate(name=name, labelled=own, deployment=None)


def deployed(name, estimate):
    figures = {"estimated_accuracy": estimate, "estimated_accuracy_in_use": estimate}
    own = Suitability(rows=10, accepted=0.5, reasons={"low score": 5}, **figures)
    return Candidate(name=name, labelled=None, deployment=own)


@pytest.mark.parametrize(
    ("candidates", "start"),
    [
        ([labelled(HOSTILE[0], 0.99), labelled("b", None)], f"{HOSTILE[0]} is the most accurate"),
        ([labelled("a", 0.99), labelled("b", 0.99), labelled("c", 0.9)], "a and b tie"),
        ([labelled("a", 0.99)], "a is the only model"),
        ([labelled("a", None), labelled("b", None)], "The models cannot be ranked"),
        ([deployed("a", 0.99), deployed("b", 0.9)], "a is estimated to suit"),
        ([deployed("a", 0.99), deployed("b", None)], "The models cannot be ranked"),
    ],
)
def test_a_comparison_names_a_winner_only_where_there_is_one(candidates, start):
    comparison = Comparison(common_coverage=0.8, candidates=candidates)
    assert Page(comparison_page(comparison, "")).conclusion.startswith(start)
