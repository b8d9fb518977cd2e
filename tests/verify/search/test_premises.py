"""Linear programs under the constraints that all cases share."""

import itertools
import math
import time

import numpy as np
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from torch import nn
from verify.reference import answer, atom, least_worst, network_of, random_layers

from layerproof.network import Network
from layerproof.verify._formula import Box, Case
from layerproof.verify._search import Clock, Settings, compile_cases, program, relaxation, search
from layerproof.verify._search.context import Context
from layerproof.verify._search.premises import use_premises
from layerproof.verify._search.settings import OutOfTime

UNSHRUNK = settings(phases=[Phase.generate])
"""A smaller seed is no simpler."""
SEEDS = st.integers(0, 10_000)
INPUTS = 14
LOWER, UPPER = -np.ones(INPUTS), np.ones(INPUTS)
GAPS = [(-1e-5, "unsat"), (1e-5, "sat")]


def polytope_around(random, point, count, room):
    normals = random.normal(size=(count, len(point)))
    heights = normals @ point + room * random.uniform(0.1, 1, count)
    atoms = [atom(*face, kind="input") for face in zip(normals, heights, strict=True)]
    return (normals, heights), atoms


def pattern_at(random, network, point, share, kind):
    """Some neurons' states at a point, the first neuron's among them, and atoms that say so."""
    fixed, atoms = [], []
    for layer, values in enumerate(network.sources(point[None])[1:], 1):
        for at, value in enumerate(values[0]):
            if not fixed or random.random() < share:
                on = bool(value > 0)
                fixed.append((layer, at, on))
                atoms.append(atom([0] * at + [-1 if on else 1], 0, on, kind, layer))
    return fixed, atoms


def program_of(matrix, ceiling, clock=None):
    linear = program.Program(clock or Clock(math.inf))
    linear.add_columns(-np.ones(matrix.shape[1]), np.ones(matrix.shape[1]))
    linear.add_rows(matrix, -np.inf, ceiling)
    return linear


@pytest.mark.parametrize("scale", [1e-30, 1e-10, 1, 1e14, 1e16, 1e25])
def test_a_minimum_is_a_bound_whatever_highs_makes_of_the_numbers(scale):
    linear = program_of(scale * np.array([[-1.0, -1]]), -scale)
    assert linear.minimise(np.ones(2)).bound <= 1
    assert linear.minimise(scale * np.ones(2)).bound <= scale


def test_a_program_follows_its_changes():
    linear = program_of(np.array([[-1.0, -1]]), -1.0)
    assert 1 - 1e-9 < linear.minimise(np.ones(2)).bound <= 1
    linear.bound_column(0, -1, -0.5)
    assert linear.minimise().bound == np.inf
    linear.cap_row(0, np.inf)
    assert -2 - 1e-9 < linear.minimise().bound <= -2


def test_a_long_program_keeps_to_the_time_limit():
    random, start = np.random.default_rng(0), time.monotonic()
    linear = program_of(random.normal(size=(700, 700)), 1.0, Clock(start + 0.3))
    with pytest.raises(OutOfTime):  # noqa: PT012
        while True:
            linear.minimise(random.normal(size=700))
    assert time.monotonic() - start < 1.5


@settings(UNSHRUNK, max_examples=8)
@given(SEEDS, st.integers(1, 2), st.booleans())
def test_verdicts_in_a_polytope_equal_those_from_enumerating(seed, count, attack):
    random = np.random.default_rng(seed)
    layers, rows = random_layers(random, [INPUTS, 3, 3, 2]), random.normal(size=(count, 2))
    polytope, premises = polytope_around(random, random.uniform(LOWER, UPPER), 20, 1)
    optimum = least_worst(layers, LOWER, UPPER, rows, polytope)
    for gap, expected in GAPS:
        cases = [[*premises, *(atom(row, optimum + gap - d) for row in rows)] for d in (1, 0, 0.1)]
        assert answer(network_of(*layers), LOWER, UPPER, *cases, attack=attack).status == expected


@pytest.mark.parametrize("handing_over", [False, True])
@settings(UNSHRUNK, max_examples=10)
@given(SEEDS, st.sampled_from(["pre", "post"]), st.booleans())
def test_verdicts_under_a_pattern_equal_those_from_enumerating(handing_over, seed, kind, attack):
    """Also where the batched search takes over the bounds, and drops the stable neurons."""
    random = np.random.default_rng(seed)
    layers, rows = random_layers(random, [INPUTS, 4, 3, 2]), random.normal(size=(1, 2))
    network = network_of(*layers)
    fixed, premises = pattern_at(random, network, random.uniform(LOWER, UPPER), 0.5, kind)
    optimum = least_worst(layers, LOWER, UPPER, rows, fixed=fixed)
    with pytest.MonkeyPatch.context() as patch:
        if handing_over:
            patch.setattr(relaxation, "MAX_NODES", 0)
            patch.setattr(search, "LARGE", 0)
            patch.setattr(search, "FIRST_REFINEMENT", 1)
        for gap, expected in [(-1e-3, "unsat"), (1e-3, "sat")]:
            atoms = [*premises, atom(rows[0], optimum + gap)]
            assert answer(network, LOWER, UPPER, atoms, attack=attack).status == expected


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        sizes = [(INPUTS, 6), (6, 6), (6, 6), (6, 2), (INPUTS, 6)]
        self.parts = nn.ModuleList(nn.Linear(*size, dtype=torch.float64) for size in sizes)

    def forward(self, x):
        first = self.parts[0](x).relu()
        second = (self.parts[1](first) + self.parts[4](x)).relu()
        return self.parts[3](self.parts[2](second + first).relu() + first)


def any_network(random, shape):
    """Scaled layers put numbers on both sides of what HiGHS takes."""
    if shape == "residual":
        torch.manual_seed(random.integers(1000))
        return Network.from_torch(Residual(), torch.zeros(1, INPUTS, dtype=torch.float64))
    layers = random_layers(random, [INPUTS, random.choice([3, 8]), 6, 6, 2])
    if shape != "plain":
        (first, bias), (second, later) = layers[:2]
        layers[:2] = (first * shape, bias * shape), (second / shape, later)
    return network_of(*layers)


SHAPES = ["plain", "residual", 1e-22, 1e-10, 1e12, 1e16, 1e22]


@pytest.mark.parametrize("shape", SHAPES)
@settings(UNSHRUNK, max_examples=5)
@given(SEEDS, st.booleans(), st.booleans())
def test_tightened_bounds_enclose_the_points_that_meet_the_premises(shape, seed, few, sparse):
    random = np.random.default_rng(seed)
    point, free = random.uniform(LOWER, UPPER), random.random(INPUTS) < 0.8
    lower, upper = np.where(free, LOWER, point), np.where(free, UPPER, point)
    (normals, heights), faces = polytope_around(random, point, 30, 0.5)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("layerproof.verify._search.maps.SMALL", 0 if sparse else math.inf)
        patch.setattr("layerproof.verify._search.maps.SPARSE_COST", 0.5)
        network = any_network(random, shape)
        fixed, pattern = pattern_at(random, network, point, 0.2, "post")
        cases = [Case(Box(lower, upper, ()), (*faces, *pattern))]
        context = Context(
            network, (), lambda x: None, Settings(), torch.device("cpu"), Clock(math.inf)
        )
        problem, low, high, _ = compile_cases(network, cases, (), "cpu", context.clock)
    assert len(use_premises(context, problem, cases, (low, high), torch.tensor([0]), few))
    steps = random.normal(size=(4000, INPUTS)) * 10 ** random.uniform(-3, 0, (4000, 1))
    x = (point + steps).clip(lower, upper)
    sources, inside = network.sources(x), (x @ normals.T <= heights).all(1)
    for layer, at, on in fixed:
        inside &= (sources[layer][:, at] > 0) == on
    values = torch.cat(problem.variables(torch.from_numpy(x[inside]))[:-1], 1)
    assert len(values)
    assert ((low <= values) & (values <= high)).all()


@pytest.mark.parametrize("shape", SHAPES)
@settings(UNSHRUNK, max_examples=4)
@given(SEEDS, st.booleans(), st.integers(0, 2))
def test_a_planted_counterexample_is_never_missed(shape, seed, attack, planted):
    """The cases differ in a neuron's side too, which is therefore no premise."""
    random = np.random.default_rng(seed)
    network, point = any_network(random, shape), random.uniform(LOWER, UPPER)
    y, on = network(point[None])[0], network.sources(point[None])[1][0, 0] > 0
    premises = polytope_around(random, point, 30, 0.05)[1]
    near = [atom(s * np.eye(2)[at], s * y[at] + 1e-5) for at in range(2) for s in (1, -1)]
    own, other = (atom([s], 0, kind="pre", layer=1) for s in ((-1, 1) if on else (1, -1)))
    cases = [[*premises, *near, own if at == planted else other] for at in range(3)]
    if isinstance(shape, str):
        assert answer(network, LOWER, UPPER, *cases, attack=attack).status == "sat"
    else:  # The heuristics may be lost among such numbers.
        assert answer(network, LOWER, UPPER, *cases, attack=attack, seconds=0.15).status != "unsat"


@pytest.mark.parametrize("free", [4, 13])
@settings(UNSHRUNK, max_examples=4)
@given(SEEDS)
def test_integer_verdicts_equal_those_from_trying_every_point(free, seed):
    random = np.random.default_rng(seed)
    network = network_of(*random_layers(random, [free, 4, 3, 1]))
    points = np.array(list(itertools.product([0.0, 1], repeat=free)))
    (normals, heights), premises = polytope_around(random, random.choice(points), 8, 1)
    least = network(points[(points @ normals.T <= heights).all(1)]).min()
    for gap, expected in GAPS:
        atoms, options = [*premises, atom([1], least + gap)], {"integers": range(free)}
        result = answer(network, [0] * free, [1] * free, atoms, attack=False, **options)
        assert result.status == expected


@pytest.mark.parametrize(("strict", "expected"), [(False, "sat"), (True, "unsat")])
def test_premises_that_leave_only_a_corner(strict, expected):
    network = network_of((np.eye(2, INPUTS), [0, 0]), (np.eye(2), [0, 0]), ([[1, 1]], [0]))
    atoms = [atom(-np.ones(INPUTS), -INPUTS, strict, "input"), atom([-1], -2)]
    assert answer(network, LOWER, UPPER, atoms, attack=False).status == expected


@pytest.mark.parametrize("work", [0, 1e4, 1e5])
def test_the_batched_search_takes_over_from_a_spent_program(work, monkeypatch):
    monkeypatch.setattr(program, "MAX_WORK", work)
    random = np.random.default_rng(0)
    layers, rows = random_layers(random, [INPUTS, 3, 3, 1]), np.ones((1, 1))
    polytope, premises = polytope_around(random, np.zeros(INPUTS), 20, 1)
    optimum = least_worst(layers, LOWER, UPPER, rows, polytope)
    for gap, expected in GAPS:
        cases = [[*premises, atom([1], optimum + gap - d)] for d in (1e-3, 0)]
        assert answer(network_of(*layers), LOWER, UPPER, *cases, attack=False).status == expected


def test_a_wide_network_gets_no_program_where_optimised_bounds_suffice():
    random = np.random.default_rng(0)
    layers = random_layers(random, [784, 128, 128, 128, 1])
    network = network_of(*((1.4 * w / w.shape[1] ** 0.5, b / 5) for w, b in layers))
    x = random.random(784)
    atoms = [atom([1, 1], x[0] + x[1], kind="input"), atom([1], network(x[None])[0, 0] - 0.726)]
    result = answer(network, x - 0.008, x + 0.008, atoms)
    assert (result.status, result.linear_programs) == ("unsat", 0)
