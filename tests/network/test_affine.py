from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from network.rationals import assert_encloses, exactly, table
from scipy.sparse import csr_array

from layerproof.network import Affine, _matrices

SIZE = 3
WIDTHS = (SIZE, SIZE)
EDGES = [0.0, 1.0, -1.0, 0.5, 2.0, 3.0, 0.1, 5e-324, 1.5e-323, 2.0**-537, 2.0**53, 1 + 2.0**-52]
NUMBERS = [
    st.sampled_from([0.0, 0.0, 1.0, -1.0, 0.5]),
    st.sampled_from(EDGES),
    st.integers(-(2**27), 2**27).map(float),
    st.floats(-2, 2, width=32),
    st.floats(-1e30, 1e30),
    st.floats(-1e-160, 1e-160),
]
GRIDS = st.one_of([st.lists(number, min_size=12, max_size=12) for number in NUMBERS])
STEPS = st.tuples(
    st.sampled_from(["map", "inexact", "add", "subtract", "rows", "stack"]),
    GRIDS,
    st.booleans(),
    st.lists(st.integers(0, 5), min_size=SIZE, max_size=SIZE),
)


@pytest.mark.parametrize("small", [0, _matrices.SMALL])
@settings(max_examples=150)
@given(steps=st.lists(STEPS, min_size=2, max_size=5))
def test_errors_enclose_the_real_coefficients(small, steps):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_matrices, "SMALL", small)
        sources = [Affine.source(k, SIZE) for k in range(2)]
        made = [(source, table(source.terms, source.bias, WIDTHS)) for source in sources]
        for kind, numbers, sparse, picks in steps:
            (a, real_a), (b, real_b) = made[-1], made[picks[0] % len(made)]
            grid = np.reshape(numbers, (SIZE, SIZE + 1))
            if kind in ("map", "inexact"):
                meant = exactly(grid)
                if kind == "inexact":
                    ulps = np.where(sparse & (grid == 0), 0, np.spacing(grid))
                    meant = meant + (8 if picks[1] % 2 else -8) * exactly(ulps)
                matrix = csr_array(grid[:, :-1]) if sparse else grid[:, :-1]
                result = a.mapped(matrix, grid[:, -1], inexact=kind == "inexact")
                real = meant[:, :-1] @ real_a
                real[:, -1] += meant[:, -1]
            elif kind == "add":
                result, real = a + b, real_a + real_b
            elif kind == "subtract":
                result, real = a - b, real_a - real_b
            elif kind == "rows":
                result, real = a.rows(np.mod(picks, SIZE)), real_a[np.mod(picks, SIZE)]
            else:
                result, real = Affine.stack([a, b]).rows(picks), np.vstack([real_a, real_b])[picks]
            assert_encloses(result, real, WIDTHS)
            made.append((result, real))


@pytest.mark.parametrize("form", [np.array, csr_array])
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ([1e-200], [1e-200]),
        ([0.5], [5e-324]),
        ([1.0, 1.0], [2.0**53, 1.0]),
        ([2.0**27 + 1], [2.0**27 + 1]),
        ([1.0, 1.0, 1.0], [1e30, 1.0, -1e30]),
        ([0.1] * 1000, [1.0] * 1000),
    ],
)
def test_products_that_round_or_underflow(form, left, right):
    inner = Affine.source(0, 1).mapped(np.array(right)[:, None], right)
    result = inner.mapped(form([left]))
    real = sum(Fraction(a) * Fraction(b) for a, b in zip(left, right, strict=True))
    assert not result.exact
    assert_encloses(result, np.array([[real, real]]), [1])


@pytest.mark.parametrize("size", [4, 300])
def test_folding_that_cannot_round_is_exact(size):
    random = np.random.default_rng(0)
    matrix, bias = random.normal(size=(size, size)), random.normal(size=size)
    layer = Affine.source(0, size).mapped(matrix, bias)
    selection = -np.eye(size)[[2, 0, 0]]
    small = Affine.source(0, size).mapped(np.round(matrix * 8) / 8, np.round(bias))
    for affine in (
        layer,
        layer - layer,
        layer + Affine.source(1, size),
        layer.mapped(selection / 4),
        layer.mapped(csr_array(selection)),
        Affine.stack([layer, Affine.source(1, 2)]).rows([size, 1]),
        small.mapped(np.round(matrix * 4), np.ones(size)) + small,
    ):
        assert affine.exact


def test_errors_are_tight_and_stay_in_their_rows():
    random = np.random.default_rng(0)
    layer = Affine.source(0, 50).mapped(random.normal(size=(50, 50)))
    result = layer.mapped(np.vstack([np.eye(50)[0], random.normal(size=50)]))
    assert 0 < result.term_errors[0].max() < 1e-12
    assert result.rows([0]).exact


def test_values():
    affine = Affine.source(0, 2).mapped(np.array([[1, 2]]), [3]) - Affine.source(1, 1)
    assert affine([np.array([[1.0, 1], [0, 2]]), np.array([[1.0], [0]])]).tolist() == [[5], [7]]
    assert affine.rows([]).size == 0
    with pytest.raises(ValueError, match="cannot add"):
        affine + Affine.source(0, 2)
