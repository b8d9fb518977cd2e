import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom, binomtest
from sklearn.metrics import roc_auc_score

from layerproof import stats

rates = st.floats(0.002, 0.6)
rows = st.lists(st.tuples(st.integers(-3, 3), st.booleans()), min_size=1, max_size=40)


def test_no_mistakes_in_149_trials_show_two_percent():
    assert stats.trials_needed(0.02, 0.05) == 149


@given(rates, st.integers(0, 30))
def test_trials_needed_is_the_least_that_does(rate, events):
    trials = stats.trials_needed(rate, 0.05, events)
    assert binom.cdf(events, trials, rate) <= 0.05 < binom.cdf(events, trials - 1, rate)


@given(st.integers(0, 3000), rates)
def test_events_allowed_is_the_most_that_does(trials, rate):
    events = stats.events_allowed(trials, rate, 0.05)
    assert binom.cdf(events, trials, rate) <= 0.05 < binom.cdf(events + 1, trials, rate)


@given(st.integers(0, 40), st.integers(1, 200))
def test_bounds_equal_scipys_exact_interval(events, others):
    interval = binomtest(events, events + others).proportion_ci(0.9)
    assert stats.lower_bound(events, events + others, 0.05) == pytest.approx(interval.low, abs=1e-9)
    assert stats.upper_bound(events, events + others, 0.05) == pytest.approx(interval.high)


@given(rows)
def test_auroc_equals_scikit_learns(pairs):
    scores, right = map(np.array, zip(*pairs, strict=True))
    expected = None if right.all() or not right.any() else roc_auc_score(right, scores)
    assert stats.auroc(scores.astype(float), right) == pytest.approx(expected)


def test_risk_curve_shares_mistakes_among_ties():
    scores, right = np.array([1.0, 3.0, 2.0, 2.0]), np.array([False, True, True, False])
    assert stats.risk_curve(scores, right) == pytest.approx([0, 0.25, 1 / 3, 0.5])
