"""Bounds are tested by what they promise: they enclose every sampled value."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import layerproof as lp
from layerproof.network import Network
from layerproof.verify._formula import Atom, Box, Case, Variable
from layerproof.verify._search import maps
from layerproof.verify._search.compile import compile_cases
from layerproof.verify._search.dual import Dual
from layerproof.verify._search.envelope import Envelope
from layerproof.verify._search.exact import _simplex
from layerproof.verify._search.problem import minimum
from layerproof.verify._search.reduce import without_stable
from layerproof.verify._search.refine import refine_layer
from layerproof.verify._search.root import optimise_neurons
from layerproof.verify._search.settings import Clock

CLOCK = Clock(math.inf)


class Around(nn.Module):
    """An operator between two convolutions, with a residual connection past it."""

    def __init__(self, operator):
        super().__init__()
        self.first, self.operator = nn.Conv2d(1, 2, 3, padding=1), operator
        self.second, self.skip = nn.LazyLinear(8), nn.Linear(72, 8)
        self.last = nn.Linear(8, 2)

    def forward(self, x):
        hidden = self.first(x).relu() - 0.2
        mixed = self.second(self.operator(hidden).flatten(1)) + self.skip(hidden.flatten(1))
        return self.last(mixed.relu())


OPERATORS = {
    "convolution": lambda: nn.Sequential(nn.Conv2d(2, 4, 2, 2, 1, 2, groups=2), nn.ReLU()),
    "average pooling": lambda: nn.AvgPool2d(2),
    "max pooling": lambda: nn.MaxPool2d(3, 2, 1),
    "batch norm": lambda: nn.BatchNorm2d(2),
    "leaky relu": lambda: nn.LeakyReLU(0.2),
    "clip": lambda: nn.Hardtanh(-0.1, 0.1),
    "abs": lambda: torch.abs,
    "min": lambda: lambda h: torch.minimum(h[:, :1], h[:, 1:]),
}


@pytest.mark.parametrize("operator", OPERATORS)
@settings(max_examples=4)
@given(seed=st.integers(0, 1000), radius=st.sampled_from([0.02, 0.5]), sparse=st.booleans())
def test_bounds_enclose_sampled_values(operator, seed, radius, sparse):
    torch.manual_seed(seed)
    module, centre = Around(OPERATORS[operator]()).eval(), torch.rand(1, 1, 6, 6)
    module(centre)
    network, centre = Network.from_torch(module, centre), centre.flatten().double().numpy()
    atoms = (Atom({Variable("output", 0): Fraction(1)}, Fraction(0)),)
    cases = [Case(Box(centre - radius, centre + radius, ()), atoms)]
    x = centre + radius * torch.randn(2000, 36).double().mul(3).clamp(-1, 1).numpy()
    sources = network.sources(x)
    values = torch.tensor(np.hstack([x, *(layer.pre(sources) for layer in network.layers)]))
    with pytest.MonkeyPatch.context() as patch:
        if sparse:
            patch.setattr(maps, "SMALL", 0)
            patch.setattr(maps, "SPARSE_COST", 1)
        problem, lower, upper, _ = compile_cases(network, cases, [], "cpu", CLOCK)
        assert ((lower <= values) & (values <= upper)).all()
        problem, kept = without_stable(problem, lower, upper)
    lower, upper = lower[:, kept], upper[:, kept]
    optimise_neurons(problem, lower, upper, CLOCK)
    assert ((lower <= values[:, kept]) & (values[:, kept] <= upper)).all()
    for at in range(2, problem.last):
        refine_layer(problem, at, lower, upper, 300, CLOCK)
    assert ((lower <= values[:, kept]) & (values[:, kept] <= upper)).all()
    dual = Dual(problem, problem.last, lower, upper, torch.zeros_like(lower))
    slopes, constant = dual.certify(torch.ones(1, 1).double(), torch.randn(1, dual.size))
    assert (x @ slopes[0, 0].numpy() + constant.item() <= network(x)[:, 0]).all()


def compiled(module, shape, bound=0.0):
    """Whether the first output is at most `bound`, for inputs in [-1, 1]."""
    network = Network.from_torch(module.double().eval(), torch.zeros(1, *shape).double())
    ones = np.ones(network.input_size)
    atoms = (Atom({Variable("output", 0): Fraction(1)}, Fraction(bound)),)
    return compile_cases(network, [Case(Box(-ones, ones, ()), atoms)], [], "cpu", CLOCK)[:3]


def dense(*sizes):
    layers = [(nn.Linear(n, m), nn.ReLU()) for n, m in itertools.pairwise(sizes)]
    return nn.Sequential(*itertools.chain(*layers))[:-1]


@settings(max_examples=20)
@given(st.integers(0, 10_000), st.sampled_from([3, 40, 2000]))
def test_refined_bounds_enclose_a_fine_grid(seed, splits):
    """With two inputs the grid nears every extreme, so a bound that cuts too deep shows."""
    torch.manual_seed(seed)
    problem, lower, upper = compiled(dense(2, 10, 10, 10, 1), [2])
    grid = torch.linspace(-1, 1, 151).double()
    values = torch.cat(problem.variables(torch.cartesian_prod(grid, grid))[:-1], 1)
    for at in (2, 3):
        refine_layer(problem, at, lower, upper, splits, CLOCK)
    assert ((lower <= values) & (values <= upper)).all()


@settings(max_examples=10)
@given(st.integers(0, 10_000))
def test_a_split_dual_is_that_of_the_split_bounds(seed):
    torch.manual_seed(seed)
    problem, lower, upper = compiled(dense(3, 8, 8, 1), [3])
    whole = Dual(problem, problem.last, lower, upper, torch.zeros_like(lower))
    side = torch.randint(-1, 2, (20, whole.size)) * whole.unstable
    padded = nn.functional.pad(side, (3, 0))
    bounds = torch.where(padded > 0, 0, lower), torch.where(padded < 0, 0, upper)
    arguments = torch.ones(20, 1).double(), torch.rand(20, whole.size).double()
    linear = whole.split(side).certify(*arguments)
    expected = Dual(problem, problem.last, *bounds, side).certify(*arguments)
    assert all(map(torch.equal, linear, expected))
    least = minimum(*linear, lower[:, :3], upper[:, :3])[:, 0]
    torch.testing.assert_close(whole.split(side).estimate(*arguments), least)


def test_refining_closes_most_of_the_gap_to_the_values_reached():
    torch.manual_seed(0)
    problem, lower, upper = compiled(dense(12, 10, 10, 1), [12])
    optimise_neurons(problem, lower, upper, CLOCK)
    corners = torch.cartesian_prod(*[torch.tensor([-1.0, 1]).double()] * 12)
    least, most = problem.variables(corners)[2].aminmax(dim=0)
    unstable = (least < 0) & (most > 0)
    gaps = []
    for splits in (0, 2000):
        refine_layer(problem, 2, lower, upper, splits, CLOCK)
        gaps.append(((upper - lower)[0, problem.spans[2]] - (most - least))[unstable].sum())
    assert 0 <= gaps[1] < gaps[0] / 3


def pooled(kernel, padding, channels=8):
    return nn.Sequential(
        nn.Conv1d(1, channels, kernel, padding=padding), nn.ReLU(), nn.Flatten(), nn.LazyLinear(1)
    )


@settings(max_examples=25)
@given(st.integers(0, 10_000), st.integers(1, 3), st.integers(0, 1), st.booleans())
def test_an_envelope_lies_below_a_fine_grid(seed, kernel, padding, reducing):
    torch.manual_seed(seed)
    module = pooled(kernel, padding)
    module(torch.zeros(1, 1, 4))
    # So far from holding that the bound is optimised to the end.
    problem, lower, upper = compiled(module, [1, 4], 100)
    least = problem.variables(torch.cartesian_prod(*[torch.linspace(-1, 1, 11).double()] * 4))[2]
    if reducing:
        problem, kept = without_stable(problem, lower, upper)
        lower, upper = lower[:, kept], upper[:, kept]
    envelope = Envelope.of(problem, lower, upper)
    assert envelope or reducing
    if envelope:
        assert envelope.bound(torch.ones(1, 1).double(), CLOCK) <= least.min()


def test_an_envelope_of_concave_terms_is_exact_but_for_its_allowance():
    torch.manual_seed(0)
    module = pooled(1, 0)
    module(torch.zeros(1, 1, 4))
    module[-1].weight.data.abs_().neg_()
    problem, lower, upper = compiled(module, [1, 4], 100)
    corners = torch.cartesian_prod(*[torch.tensor([-1.0, 1]).double()] * 4)
    bound = Envelope.of(problem, lower, upper).bound(torch.ones(1, 1).double(), CLOCK)
    assert 1e-14 < problem.variables(corners)[2].min() - bound < 1e-9


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("count", [1, 5])
@pytest.mark.parametrize("density", [0, 0.02, 1])
def test_a_map_multiplies_as_its_matrix_does(dtype, count, density):
    torch.manual_seed(0)
    matrix = torch.randn(200, 300).double() * (torch.rand(200, 300) < density)
    matrix[::7] = 0
    product, matrix = maps.Map(matrix.numpy()), matrix.to(dtype)
    x, c = torch.randn(2, count, 300).to(dtype), torch.randn(count, 200).to(dtype)
    pairs = [(product.forward(x), x @ matrix.T), (product.spread(x), x @ matrix.abs().T)]
    pairs += [(product.backward(c, by_columns=flag), c @ matrix) for flag in (False, True)]
    for found, expected in pairs:
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@given(
    st.lists(
        st.tuples(st.lists(st.integers(-2, 2), min_size=3, max_size=3), st.booleans()),
        min_size=1,
        max_size=6,
    )
)
def test_the_rational_simplex_agrees_with_fourier_motzkin_elimination(system):
    forms = np.array([[Fraction(value) for value in form] for form, _ in system])
    point = _simplex(forms, [strict for _, strict in system], CLOCK)
    rows = [
        (np.array(f), strict) for f, strict in [*system, ([0, -1, 0], False), ([0, 0, -1], False)]
    ]
    for at in (1, 2):
        rows = [row for row in rows if row[0][at] == 0] + [
            (a * -b[at] + b * a[at], s or t) for a, s in rows for b, t in rows if a[at] > 0 > b[at]
        ]
    assert (point is not None) == all(form[0] < 0 if s else form[0] <= 0 for form, s in rows)
    if point is not None:
        values = forms[:, 0] + forms[:, 1:] @ point
        assert all(
            v < 0 if strict else v <= 0 for v, (_, strict) in zip(values, system, strict=True)
        )
        assert (point >= 0).all()


@pytest.mark.parametrize("operator", OPERATORS)
def test_an_output_that_one_input_reaches_is_never_unsat(operator):
    torch.manual_seed(0)
    module, centre = Around(OPERATORS[operator]()).eval(), torch.rand(1, 1, 6, 6)
    module(centre)
    network = Network.from_torch(module, centre)
    corners = (
        centre.flatten().double().numpy() + 0.01 * torch.randn(500, 36).sign().double().numpy()
    )
    reached = network(corners)[:, 0].max() - 1e-6
    query = lp.inputs(network).near(centre.flatten().numpy(), 0.0101) & (
        lp.outputs(network)[0] >= reached
    )
    assert lp.verify(network, query, attack=False).status == "sat"
