"""The promise itself, by simulation. Scores are uniform, so every true rate has a closed form."""

import numpy as np
import pytest
from scipy.stats import binom

from layerproof.data import Classes
from layerproof.errors import CertificationError
from layerproof.guard._certify import Request, certify
from layerproof.guard._outcomes import Outcomes

TRIALS = 600
ALLOWED = binom.ppf(0.99, TRIALS, 0.05)
GRID = (np.arange(20_000) + 0.5) / 20_000

CHANCE_OF_MISTAKE = {
    "falling": lambda s: 0.4 * (1 - s) ** 3,
    "just too high everywhere": lambda s: 0.051 + 0 * s,
    "confidently wrong": lambda s: np.where(s > 0.9, 0.25, np.where(s > 0.3, 0.01, 0.3)),
    "hovering": lambda s: 0.05 + 0.05 * np.sin(25 * s),
}


def outcomes(score, wrong, label=None):
    label = np.zeros(len(score), int) if label is None else label
    none = np.zeros((len(score), 0))
    return Outcomes(label, label ^ wrong, score, score, np.ones(len(score), bool), none, none)


def threshold(rows, max_error=None, max_miss=None):
    return certify(rows, Request(max_error, max_miss or {}), Classes(2, ("ok", "defect")), 0)


@pytest.mark.parametrize("shape", CHANCE_OF_MISTAKE)
@pytest.mark.parametrize(("rows", "levels"), [(200, None), (2000, None), (2000, 12)])
def test_max_error_is_exceeded_no_more_often_than_allowed(shape, rows, levels):
    def scored(s):
        return np.floor(s * levels) if levels else s

    random, chance, exceeded = np.random.default_rng(0), CHANCE_OF_MISTAKE[shape], 0
    for _ in range(TRIALS):
        s = random.random(rows)
        try:
            cut = threshold(outcomes(scored(s), random.random(rows) < chance(s)), 0.05)
        except CertificationError:
            continue
        exceeded += chance(GRID[scored(GRID) >= cut]).mean() > 0.05
    assert exceeded <= ALLOWED


def test_coverage_comes_close_to_the_best_possible():
    random, chance = np.random.default_rng(0), CHANCE_OF_MISTAKE["falling"]
    s = random.random(20_000)
    best = 0.5 ** (1 / 3)
    assert best - 0.04 < 1 - threshold(outcomes(s, random.random(len(s)) < chance(s)), 0.05) < best


def test_an_early_mistake_does_not_end_the_search():
    wrong = np.arange(2000) >= 1900
    wrong[:3] = True
    assert threshold(outcomes(-np.arange(2000.0), wrong), 0.02) < -1900


def test_the_threshold_never_falls_between_two_roundings_of_one_score():
    score = np.repeat([5.0, 1 + 2e-7, 1.0], [500, 2, 500])
    assert 1.001 < threshold(outcomes(score, np.arange(1002) >= 700), 0.02) < 4.999


def test_both_promises_hold_together_at_fifty_to_one():
    random, broken, refused = np.random.default_rng(0), 0, 0
    for _ in range(TRIALS):
        s, label = random.random(5100), (random.random(5100) < 1 / 51).astype(int)
        wrong = random.random(5100) < np.where(label, 1 - s, 0.1 * (1 - s))
        try:
            cut = threshold(outcomes(s, wrong, label), 0.03, {1: 0.15})
        except CertificationError:
            refused += 1
            continue
        broken += (1 - cut) ** 2 / 2 > 0.15 or (1 - cut) / 2 * (1 + 50 * 0.1) / 51 > 0.03
    assert broken <= ALLOWED
    assert refused < TRIALS / 4


def test_too_few_rows_are_told_how_many():
    def perfect(rows):
        return outcomes(np.arange(float(rows)), np.zeros(rows, bool))

    with pytest.raises(CertificationError, match=r"at least 150"):
        threshold(perfect(100), 0.02)
    assert threshold(perfect(100), 0.03) == pytest.approx(0, abs=1e-3)
    assert threshold(perfect(150), 0.02) == pytest.approx(0, abs=1e-3)


def test_a_near_miss_is_told_roughly_how_many_rows():
    with pytest.raises(CertificationError, match=r"needs roughly \d+00 rows"):
        threshold(outcomes(-np.arange(300.0), np.arange(300) % 100 == 50), 0.02)


def test_a_hopeless_score_is_told_so():
    with pytest.raises(CertificationError, match="more rows may not help"):
        threshold(outcomes(np.arange(3000.0), np.arange(3000) % 5 == 4), 0.02)


def test_a_class_with_too_few_rows_is_named():
    rows = outcomes(np.arange(500.0), np.zeros(500, bool), (np.arange(500) < 10).astype(int))
    with pytest.raises(CertificationError, match=r"defect=0\.05 needs at least 59 .* there are 10"):
        threshold(rows, max_miss={1: 0.05})
