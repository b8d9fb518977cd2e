"""The search against an independent reference: one linear program for each activation pattern."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from verify.reference import answer, atom, least_worst, network_of, random_layers

from layerproof.verify._search import branch, search

STRATEGIES = ["inputs", "neurons"]


@settings(max_examples=25)
@given(st.integers(0, 10_000), st.integers(1, 4), st.integers(1, 3), st.sampled_from([0.35, 1]))
def test_verdicts_equal_those_from_enumerating_patterns(seed, inputs, count, density):
    random = np.random.default_rng(seed)
    layers, rows = random_layers(random, [inputs, 3, 3, 3], density), random.normal(size=(count, 3))
    network, lower, upper = (
        network_of(*layers),
        -random.random(inputs) * 2,
        random.random(inputs) * 2,
    )
    optimum = least_worst(layers, lower, upper, rows)
    for strategy, (gap, expected) in itertools.product(
        STRATEGIES, [(-1e-5, "unsat"), (1e-5, "sat")]
    ):
        atoms = [atom(row, optimum + gap) for row in rows]
        assert (
            answer(network, lower, upper, atoms, strategy=strategy, attack=False).status == expected
        )


def refine_at_once(patch, restarting):
    patch.setattr(search, "FIRST_REFINEMENT", 1)
    patch.setattr(search, "FIRST_SPLITS", 4)
    patch.setattr(search, "WORTH_RESTART", 2 if restarting else 0)


@settings(max_examples=12)
@given(st.integers(0, 10_000), st.integers(1, 2), st.booleans())
def test_verdicts_with_refined_bounds_equal_those_from_enumerating(seed, count, restarting):
    random = np.random.default_rng(seed)
    layers, rows = random_layers(random, [4, 3, 3, 2, 3]), random.normal(size=(count, 3))
    network, lower, upper = network_of(*layers), [-2] * 4, [2] * 4
    optimum = least_worst(layers, lower, upper, rows)
    with pytest.MonkeyPatch.context() as patch:
        refine_at_once(patch, restarting)
        for gap, expected in [(-1e-5, "unsat"), (1e-5, "sat")]:
            atoms = [atom(row, optimum + gap) for row in rows]
            result = answer(network, lower, upper, atoms, strategy="neurons", attack=False)
            assert result.status == expected


@settings(max_examples=12)
@given(st.integers(0, 10_000), st.integers(0, 11), st.booleans(), st.booleans())
def test_refining_loses_no_case(seed, planted, restarting, reducing):
    """One case just has a solution, among more than fit in a batch."""
    random = np.random.default_rng(seed)
    network = network_of(*random_layers(random, [3, 8, 8, 8, 1]))
    least = network(np.array(list(itertools.product(np.linspace(-0.5, 0.5, 21), repeat=3)))).min()
    cases = [[atom([1], least + 1e-9 - 0.3 * abs(at - planted))] for at in range(12)]
    with pytest.MonkeyPatch.context() as patch:
        refine_at_once(patch, restarting)
        patch.setattr(search, "ROUNDS", dict.fromkeys(search.ROUNDS, (1e8, 8)))
        patch.setattr(search, "LARGE", 0 if reducing else 10**9)
        options = {"strategy": "neurons", "attack": False, "seconds": 10}
        result = answer(network, [-0.5] * 3, [0.5] * 3, *cases, **options)
    assert result.status == "sat"


@settings(max_examples=12)
@given(st.integers(0, 10_000), st.integers(1, 2))
def test_verdicts_with_envelopes_equal_those_from_enumerating(seed, count):
    """Two groups of neurons, each of which reads two of the three inputs."""
    random = np.random.default_rng(seed)
    layers, rows = random_layers(random, [3, 6, 3]), random.normal(size=(count, 3))
    layers[0][0][:3, 0] = layers[0][0][3:, 2] = 0
    network, lower, upper = network_of(*layers), [-2] * 3, [2] * 3
    optimum = least_worst(layers, lower, upper, rows)
    for gap, expected in [(-0.1, "unsat"), (-1e-5, "unsat"), (1e-5, "sat")]:
        atoms = [atom(row, optimum + gap) for row in rows]
        result = answer(network, lower, upper, atoms, strategy="neurons", attack=False)
        assert result.status == expected


@settings(max_examples=20)
@given(st.integers(0, 10_000), st.sampled_from(STRATEGIES), st.booleans())
def test_a_planted_counterexample_is_never_missed(seed, strategy, reducing):
    """The outputs must all lie within 1e-6 of those at one point."""
    random = np.random.default_rng(seed)
    network = network_of(*random_layers(random, [3, 8, 8, 8, 3]))
    y = network(random.uniform(-0.5, 0.5, (1, 3)))[0]
    atoms = [atom(s * np.eye(3)[at], s * y[at] + 1e-6) for at in range(3) for s in (1, -1)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(search, "LARGE", 0 if reducing else 10**9)
        assert (
            answer(network, [-0.5] * 3, [0.5] * 3, atoms, strategy=strategy, attack=False).status
            == "sat"
        )


@settings(max_examples=20)
@given(st.integers(0, 10_000), st.sampled_from(STRATEGIES), st.sampled_from([0.3, 1]))
def test_integer_verdicts_equal_those_from_trying_every_point(seed, strategy, density):
    network = network_of(*random_layers(np.random.default_rng(seed), [4, 6, 5, 1], density))
    least = network(np.array(list(itertools.product([-1.0, 0, 1], repeat=4)))).min()
    for gap, expected in [(-1e-6, "unsat"), (1e-6, "sat")]:
        atoms, options = [atom([1], least + gap)], {"strategy": strategy, "attack": False}
        assert (
            answer(network, [-1.5] * 4, [1.9] * 4, atoms, integers=range(4), **options).status
            == expected
        )


@settings(max_examples=15)
@given(st.integers(0, 10_000), st.integers(0, 3))
def test_cases_that_share_bounds_keep_their_own_solutions(seed, planted):
    """All cases ask for outputs near those at one point, and all but one contradict themselves."""
    random = np.random.default_rng(seed)
    network = network_of(*random_layers(random, [2, 12, 12, 4]))
    y = network(random.uniform(-1, 1, (1, 2)))[0]
    near = [atom(s * np.eye(4)[at], s * y[at] + 1e-6) for at in range(4) for s in (1, -1)]
    cases = [
        near if at == planted else [*near[2:], atom([1, 1], y[0] + y[1] - 0.01), atom([-1], -y[0])]
        for at in range(4)
    ]
    assert answer(network, [-1, -1], [1, 1], *cases, attack=False).status == "sat"
    del cases[planted]
    assert answer(network, [-1, -1], [1, 1], *cases, attack=False).status == "unsat"


@settings(max_examples=15)
@given(st.integers(0, 10_000))
def test_a_network_that_encodes_clauses_is_decided_as_they_are(seed):
    random, count = np.random.default_rng(seed), 13
    clauses = np.array(
        [random.permutation([*random.choice([-1, 1], 3), *[0] * 10]) for _ in range(58)]
    )
    points = np.array(list(itertools.product([-1, 1], repeat=count)))
    expected = "sat" if ((points @ clauses.T) > -3).all(1).any() else "unsat"
    hidden = np.vstack([-clauses, np.eye(count), 2 * np.eye(count)])
    bias = np.concatenate([1 - (clauses < 0).sum(1), np.zeros(count), -np.ones(count)])
    outputs = [np.repeat([1, 0, 0], [58, count, count]), np.repeat([0, 1, -1], [58, count, count])]
    network, atoms = network_of((hidden, bias), (outputs, [0, 0])), [atom([1], 0), atom([0, 1], 0)]
    assert answer(network, [0] * count, [1] * count, atoms, attack=False).status == expected


@pytest.mark.parametrize("strategy", STRATEGIES)
class TestAtTheBoundary:
    relu = staticmethod(lambda: network_of(([[1]], [0]), ([[1]], [0])))
    toy = staticmethod(
        lambda: network_of(
            ([[1, -1], [1, 1]], [0, 0]),
            ([[0.5, -0.2], [-0.5, 0.1]], [0, 0]),
            ([[1, -1], [-1, 1]], [0, 0]),
        )
    )

    @pytest.mark.parametrize(
        ("bound", "strict", "expected"),
        [(0, True, "unsat"), (0, False, "sat"), (-5e-324, False, "unsat")],
    )
    def test_a_relu_against_zero(self, strategy, bound, strict, expected):
        atoms = [atom([1], bound, strict)]
        assert (
            answer(self.relu(), [-1], [1], atoms, strategy=strategy, attack=False).status
            == expected
        )

    @pytest.mark.parametrize(("strict", "expected"), [(True, "unsat"), (False, "sat")])
    def test_a_pattern_whose_optimum_is_exactly_zero(self, strategy, strict, expected):
        on, off = atom([-1], 0, strict, "pre", 1), atom([0, 1], 0, False, "pre", 1)
        atoms = [on, off, atom([1, -1], 0)]
        assert answer(self.toy(), [-9, -9], [9, 9], atoms, strategy=strategy).status == expected

    def test_every_input_fixed(self, strategy):
        for bound, expected in [(0.25, "sat"), (np.nextafter(0.25, 0), "unsat")]:
            result = answer(self.relu(), [0.25], [0.25], [atom([1], bound)], strategy=strategy)
            assert result.status == expected

    def test_a_real_solution_that_no_float_holds_is_unknown(self, strategy):
        atoms = [atom([3], 1), atom([-3], -1)]
        result = answer(self.relu(), [-1], [1], atoms, strategy=strategy)
        assert (result.status, "real arithmetic" in result.reason) == ("unknown", True)

    @pytest.mark.parametrize("scale", [1e8, 1e16])
    def test_cancellation_never_gives_unsat(self, strategy, scale):
        """In real arithmetic the output is x, but in floats the large bias absorbs it."""
        network = network_of(([[1], [0]], [scale, scale]), ([[1, -1]], [0]))
        result = answer(network, [0], [1e-9], [atom([-1], -5e-10)], strategy=strategy)
        assert result.status == "unknown"


@pytest.mark.parametrize(
    ("gap", "strict", "tilt", "expected"),
    [
        (-1e-3, False, 0, "unsat"),
        (0, True, 0, "unsat"),
        (1e-3, True, 0, "sat"),
        (-1e-3, False, 1, "sat"),
    ],
)
def test_a_sum_that_is_bounded_from_both_sides(gap, strict, tilt, expected):
    network = network_of(*random_layers(np.random.default_rng(0), [3, 8, 8, 8, 4]))
    y = network(np.zeros((1, 3)))[0]
    other = atom([-2, -2, -2, -2 - tilt * np.sign(y[3])], -2 * y.sum())
    atoms = [atom([1] * 4, y.sum() + gap, strict), other]
    result = answer(network, [-1] * 3, [1] * 3, atoms, strategy="neurons")
    assert result.status == expected
    assert expected == "sat" or result.subproblems == 1


def hard():
    network = network_of(*random_layers(np.random.default_rng(0), [30, 60, 60, 60, 1]))
    return network, [-1] * 30, [1] * 30, [atom([1], -9000)]


def test_a_query_that_is_out_of_time_says_so():
    assert answer(*hard(), seconds=0.3).status == "timed-out"


def test_a_query_that_is_out_of_memory_says_so():
    result = answer(*hard(), memory=100_000)
    assert (result.status, "memory" in result.reason) == ("unknown", True)


def test_values_too_large_to_bound_give_unknown():
    network = network_of(([[1e60]], [0]), ([[1e60]], [0]))
    assert answer(network, [-1], [1], [atom([1], -1)]).status == "unknown"


@settings(max_examples=10)
@given(st.integers(0, 10_000))
def test_verdicts_with_an_early_attack_equal_those_from_enumerating(seed):
    random = np.random.default_rng(seed)
    layers, rows = random_layers(random, [4, 3, 3, 3]), random.normal(size=(1, 3))
    network, lower, upper = network_of(*layers), [-2] * 4, [2] * 4
    optimum = least_worst(layers, lower, upper, rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("layerproof.verify._search.compile._is_costly", lambda *_: True)
        for gap, expected in [(-1e-5, "unsat"), (1e-5, "sat")]:
            assert answer(network, lower, upper, [atom(rows[0], optimum + gap)]).status == expected


@pytest.mark.parametrize("attack", [True, False])
def test_an_easy_witness_spares_a_large_network_its_bounds(monkeypatch, attack):
    network = network_of(*random_layers(np.random.default_rng(0), [400, 300, 300, 1]))
    calls = []
    monkeypatch.setattr(
        "layerproof.verify._search.compile.tighten_layer", lambda *_: calls.append(1)
    )
    atoms = [atom([1], network(np.zeros((1, 400)))[0, 0] - 1)]
    assert answer(network, [-0.1] * 400, [0.1] * 400, atoms, attack=attack).status == "sat"
    assert bool(calls) != attack


@settings(max_examples=8)
@given(st.integers(0, 10_000))
def test_trials_in_one_pass_choose_as_those_in_turn(seed):
    random = np.random.default_rng(seed)
    network, original = network_of(*random_layers(random, [14, 12, 12, 1])), branch._trials
    least = network(random.choice([-1.0, 1], (5000, 14))).min()

    def both_ways(*arguments):
        together = original(*arguments)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(branch, "TOGETHER", 0)
            torch.testing.assert_close(together, original(*arguments), rtol=1e-3, atol=1e-3)
        return together

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(branch, "_trials", both_ways)
        answer(network, [-1] * 14, [1] * 14, [atom([1], least)], attack=False, seconds=2)
