"""Bounds are tested by what they promise: they enclose every sampled value."""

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
from layerproof.verify._search.exact import _simplex
from layerproof.verify._search.reduce import without_stable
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
    dual = Dual(problem, problem.last, lower, upper, torch.zeros_like(lower))
    slopes, constant = dual.certify(torch.ones(1, 1).double(), torch.randn(1, dual.size))
    assert (x @ slopes[0, 0].numpy() + constant.item() <= network(x)[:, 0]).all()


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
