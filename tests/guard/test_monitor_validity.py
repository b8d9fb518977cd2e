"""Each half of the false-alarm promise, where it is tight, and then the whole."""

from dataclasses import replace

import numpy as np
import pytest
from toys import blobs

import layerproof as lp
from layerproof.guard._monitor import ladders as ladders_module
from layerproof.guard._monitor.bets import CHANGES, UNITS, Bets, _gains, _stakes
from layerproof.guard._monitor.ladders import Ladder, Ladders
from layerproof.guard._outcomes import Outcomes
from layerproof.guard._reference import Reference

ROWS = 300
LADDER = Ladder("", 1.0, 0, np.zeros(4), np.array([0.01, 0.1, 0.5, 0.9]))


@pytest.fixture(scope="module")
def small(model):
    return lp.Guard.fit(model, blobs(300, 0), blobs(ROWS, 1))


@pytest.fixture(scope="module", params=["continuous", "tied", "constant"])
def population(request, small):
    x, y = blobs(2000, 2)
    rows = Outcomes.of([(small(x), y)])
    if request.param == "continuous":
        return rows
    keep = request.param == "tied"
    return replace(rows, msp=keep * (rows.msp / 3).round(), alarms=keep * rows.alarms.round())


def draw(rows, count, random):
    return rows[random.integers(len(rows.label), size=count)]


def rounded(rows, error):
    return replace(rows, msp=rows.msp + error, alarms=rows.alarms + error)


def test_no_bet_gains_on_average_while_the_bounds_hold():
    gains, random = _gains([LADDER]), np.random.default_rng(0)
    rungs = np.column_stack([np.ones(5), np.triu(np.ones((5, 4)))])
    factors = np.exp(rungs @ gains / UNITS)
    assert np.diff([0, *LADDER.bounds, 1]) @ factors == pytest.approx(1, abs=1e-4)
    for scale in [1, *random.random((200, 4)) ** 0.2]:
        chances = np.sort(LADDER.bounds * scale)
        assert (np.diff([0, *chances, 1]) @ factors <= 1).all()


def test_the_stakes_and_the_shares_never_exceed_the_capital(small):
    sizes = np.array([10] * 1000 + [2**power for power in range(60)])
    assert 0.9 < np.exp(_stakes(sizes.cumsum() - sizes, sizes) / UNITS).sum() <= 1
    assert 0.9 < np.exp(lp.Monitor(small)._bets._shares).sum() <= 1


def test_the_unrolled_wealth_is_that_of_the_recursion():
    events = np.random.default_rng(0).random((300, 1)) < LADDER.bounds
    bets, gains, wealth = Bets([LADDER], 0.05), _gains([LADDER]), np.full(len(CHANGES), -np.inf)
    bets.follow(events)
    for start in range(0, 300, 10):
        wealth = np.maximum(wealth, _stakes(np.array(start), np.array(10)))
        wealth += [10, *events[start : start + 10].sum(0)] @ gains
    assert np.array_equal(bets.wealth, wealth)


def test_streams_that_meet_every_bound_exactly_rarely_alarm(monkeypatch):
    """With little patience, so that most of the capital is staked in time."""
    monkeypatch.setattr("layerproof.guard._monitor.bets.PATIENCE", 10)
    alarms = [
        Bets([LADDER], 0.2).follow(np.random.default_rng(seed).random((5000, 1)) < LADDER.bounds)
        for seed in range(300)
    ]
    assert 0 < sum(alarm is not None for alarm in alarms) <= 0.2 * 300


@pytest.mark.parametrize(("missing", "sampled"), [(0, ROWS), (30, ROWS), (30, 200)])
def test_the_bounds_hold_together(small, population, missing, sampled, monkeypatch):
    """The rows left out are the least confident, and the stream is rounded another way."""
    monkeypatch.setattr(ladders_module, "MAX_ROWS", sampled)
    monkeypatch.setattr("layerproof.guard._reference.MAX_ROWS", sampled)
    failures, readable = 0, np.ones(len(population.label), bool)
    for seed in range(150):
        rows = draw(population, ROWS, np.random.default_rng(seed))
        reference = Reference.of(rows[rows.msp.argsort()[missing:]], 0, seed)
        found = Ladders(reference, small._judge, small.summary, 0.2)
        chances = found.events(rounded(population, (-1) ** seed * 5e-4), readable).mean(0)
        failures += (chances > np.concatenate([one.bounds for one in found.ladders])).any()
    assert failures <= 0.2 * 150


def test_clean_streams_with_references_of_their_own_rarely_alarm(small, population):
    alarms = 0
    for seed in range(40):
        random = np.random.default_rng(seed)
        reference = Reference.of(draw(population, ROWS, random), 0, seed)
        monitor = lp.Monitor(lp.Guard(replace(small._state, reference=reference)), window=2000)
        monitor._take(rounded(draw(population, 6000, random), 1e-4), np.ones(6000, bool))
        alarms += monitor.drift
    assert alarms <= 0.05 * 40
