"""Bounds from the cut-off hold wherever a witness can be, and verdicts stay right."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from verify.reference import answer, atom, least_worst, network_of, random_layers

from layerproof.verify._formula import Box, Case
from layerproof.verify._search import Clock, compile_cases, cutoff, step

rational = np.vectorize(Fraction, otypes=[object])


def tightened(layers, low, high, slopes, constants):
    """The first layer's bounds (cuts, neurons) within each cut."""
    case = Case(Box(low, high, ()), (atom([1], 0),))
    problem, *bounds, _ = compile_cases(network_of(*layers), [case], [], "cpu", Clock(math.inf))
    bounds = [side.repeat(len(slopes), 1) for side in bounds]
    cutoff.tighten_by_cutoff(problem, torch.tensor(slopes), torch.tensor(constants), *bounds)
    return [side[:, problem.spans[1]].numpy() for side in bounds]


def vertices(low, high, slopes, constant):
    """Of the part of a box where a linear function is at most 0, in rationals."""
    low, high, slopes = rational(low), rational(high), rational(slopes)
    for corner in map(np.array, itertools.product(*zip(low, high, strict=True))):
        if (value := slopes @ corner + Fraction(constant)) <= 0:
            yield corner
        for at in np.flatnonzero(slopes):
            moved = corner.copy()
            moved[at] -= value / slopes[at]
            if low[at] <= moved[at] <= high[at]:
                yield moved


@settings(max_examples=40)
@given(
    st.integers(0, 10_000),
    st.integers(1, 3),
    st.sampled_from([1e-150, 1, 1e40]),
    st.sampled_from([0, 1e8]),
)
def test_bounds_hold_at_every_vertex_in_rationals(seed, inputs, scale, offset):
    """Some cuts are parallel to a neuron, where the bound is attained and rounding shows."""
    random = np.random.default_rng(seed)
    (weights, bias), last = random_layers(random, [inputs, 4, 1])
    low, high = offset - random.random(inputs), offset + random.random(inputs)
    bias -= offset * weights.sum(1)
    slopes = scale * np.vstack([weights, -weights, random.normal(size=(4, inputs))])
    constants = -(slopes * random.uniform(low, high, slopes.shape)).sum(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cutoff, "CHUNK", 40)
        lower, upper = tightened([(weights, bias), last], low, high, slopes, constants)
    for cut, least, most in zip(zip(slopes, constants, strict=True), lower, upper, strict=True):
        for x in vertices(low, high, *cut):
            z = rational(weights) @ x + rational(bias)
            assert ((rational(least) <= z) & (z <= rational(most))).all()


@pytest.mark.parametrize(
    ("slope", "constant"),
    [(0, 0), (1e-320, 0), (1e300, 0), (math.inf, 0), (math.nan, 0), (1, math.nan), (1, -math.inf)],
)
def test_a_degenerate_cut_changes_nothing(slope, constant):
    layers, ones = [([[1, 1]], [0]), ([[1]], [0])], np.ones(2)
    cut = np.array([[slope, -slope]], float), np.array([constant], float)
    lower, upper = tightened(layers, -ones, ones, *cut)
    assert lower <= -2
    assert upper >= 2


@settings(max_examples=20)
@given(st.integers(0, 10_000), st.integers(1, 2), st.sampled_from([[7], [5, 2]]))
def test_verdicts_equal_those_from_enumerating_patterns(seed, count, hidden):
    random = np.random.default_rng(seed)
    layers, rows = random_layers(random, [14, *hidden, 3]), random.normal(size=(count, 3))
    network, lower, upper = network_of(*layers), -random.random(14), random.random(14)
    optimum = least_worst(layers, lower, upper, rows)
    for gap, expected in [(-1e-5, "unsat"), (1e-5, "sat")]:
        atoms = [atom(row, optimum + gap) for row in rows]
        assert answer(network, lower, upper, atoms, attack=False).status == expected


def test_the_cutoff_saves_most_splits(monkeypatch):
    """With only concave terms the least output is at a corner."""
    random = np.random.default_rng(0)
    network = network_of(random_layers(random, [14, 30])[0], (-np.ones((1, 30)), [0]))
    least = network(np.array(list(itertools.product([-1.0, 1], repeat=14)))).min()

    def decided(gap):
        return answer(network, [-1] * 14, [1] * 14, [atom([1], least + gap)], attack=False)

    assert decided(1e-6).status == "sat"
    with_cutoff = decided(-1e-6)
    monkeypatch.setattr(step, "is_dense", lambda _: False)
    without = decided(-1e-6)
    assert with_cutoff.status == without.status == "unsat"
    assert 2 * with_cutoff.subproblems < without.subproblems
