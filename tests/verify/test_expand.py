import math
import time
from decimal import Decimal, localcontext
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from verify.nets import clipping, dense, schema_file
from verify.test_language import holds

import layerproof as lp
from layerproof.verify import Query, QueryError
from layerproof.verify._endings import before_ending
from layerproof.verify._expand import expand
from layerproof.verify._formula import Atom, Variable


def cases(text, network, schema=None):
    return expand(Query.parse(text, network, schema), network).cases


def corners(case):
    return case.box.lower.tolist(), case.box.upper.tolist()


def test_decimals_are_rounded_outward(identity):
    (case,) = cases("0.1 <= x <= 0.3", identity)
    lower, upper = case.box.lower[0], case.box.upper[0]
    assert lower < Fraction("0.1") < math.nextafter(lower, 1)
    assert upper > Fraction("0.3") > math.nextafter(upper, 0)


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("0.1 <= x[0] <= 0.1", 1),
        ("0.1 < x[0] <= 0.1", 0),
        ("0.5 < x[0] <= 0.5", 0),
        ("0.1 < x[0] < 0.1 + 1e-40", 1),
        ("0.1 + 1e-40 <= x[0] <= 0.1", 0),
        ("x[0] > 1", 0),
        ("x[0] - x[0] < 0", 0),
        ("x[0] - x[0] <= 0", 1),
        ("x[0] != 0.5 and class != 0", 4),
    ],
)
def test_exactly_empty_boxes_are_dropped(identity, text, count):
    assert len(cases(f"0 <= x <= 1 and {text}", identity)) == count


def test_equal_boxes_and_atoms_are_shared(identity):
    text = "0 <= x <= 1 and y[0] > 0 and y[1] > 0 or 0 <= x <= 1 and y[0] > 0 and y[2] > 0"
    first, second = cases(text, identity)
    assert first.box is second.box
    assert first.atoms[0] is second.atoms[0]


COMPARISON = st.builds(
    "{} {} {}".format,
    st.sampled_from(["x[0]", "-2 * x[1]", "y[0]", "x[0] + y[1]", "y[1] - y[2]"]),
    st.sampled_from(["<", "<=", ">", ">=", "=", "!="]),
    st.integers(-1, 1),
)
FORMULA = st.recursive(
    COMPARISON,
    lambda part: st.builds(
        str.format, st.sampled_from(["({} and {})", "({} or {})", "not ({} and {})"]), part, part
    ),
    max_leaves=6,
)


@settings(max_examples=60)
@given(FORMULA)
def test_the_cases_hold_exactly_where_the_query_does(identity, text):
    query = Query.parse(f"-1 <= x <= 1 and {text}", identity)
    expanded = Query.any(
        Query.all(map(Query, (*case.box.atoms, *case.atoms)))
        & lp.inputs(identity).between(case.box.lower, case.box.upper)
        for case in expand(query, identity).cases
    )
    for x in np.random.default_rng(0).integers(-2, 3, (20, 3)) / 2:
        assert holds(query, identity, *x) == holds(expanded, identity, *x)


def test_forty_disjunctions_are_refused_at_once(identity):
    text = " and ".join(f"(y[0] < {k} or y[1] > {k})" for k in range(40))
    start = time.monotonic()
    with pytest.raises(QueryError, match="more than 100,000 cases"):
        cases(f"0 <= x <= 1 and {text}", identity)
    assert cases(f"{text} and 1 < 0", identity) == []
    assert time.monotonic() - start < 2


@pytest.mark.parametrize("more", ["", " and x[0] + x[1] >= 0"])
def test_an_unbounded_input_is_named(identity, more):
    with pytest.raises(QueryError, match=r"no upper bound on x\[1\];"):
        cases(f"x >= 0 and x[0] <= 1 and x[2] <= 1{more}", identity)


def test_bounds_follow_from_other_constraints(identity):
    (simplex,) = cases("x >= 0 and x[0] + x[1] + 3 * x[2] <= 1", identity)
    assert simplex.box.upper == pytest.approx([1, 1, 1 / 3])
    assert simplex.box.upper[2] >= Fraction(1, 3)
    text = "x[2] = 0 and -1 <= 0.1 * x[0] + 0.3 * x[1] <= 1 and -1 <= 0.1 * x[0] - 0.3 * x[1] <= 1"
    (diamond,) = cases(text, identity)
    assert diamond.box.upper == pytest.approx([10, 10 / 3, 0])
    assert diamond.box.lower[0] <= -10
    assert diamond.box.upper[1] >= Fraction(10, 3)


def test_whole_inputs_have_whole_bounds(identity):
    x = lp.inputs(identity)
    query = (x.between(-1.5, 7.5) & (x[0] > 2) & (2 * x[0] < 9)).with_integers(x[:2])
    assert corners(*expand(query, identity).cases) == ([3, -1, -1.5], [4, 7, 7.5])
    assert not expand(query & (x[0] > 3) & (x[0] < 4), identity).cases
    (case,) = expand(Query.all([]).with_one_hot(x), identity).cases
    assert (corners(case), len(case.atoms)) == (([0, 0, 0], [1, 1, 1]), 2)


def test_the_schema_supplies_ranges_and_a_cut_is_noted(identity, tmp_path):
    text = '[[inputs]]\nname = "v"\ncount = 3\nrange = [10, 30]\nmean = 20\nstd = 5'
    query = Query.parse("15 <= v[0] <= 99", identity, schema_file(tmp_path, text))
    expansion = expand(query, identity)
    assert corners(*expansion.cases) == ([-1, -2, -2], [2, 2, 2])
    assert "range of v[0]," in expansion.notes[0]


@pytest.mark.parametrize(
    ("text", "lower", "upper"),
    [
        ("0.5 < x[0] <= 2", 0.5, 1),
        ("2 < x[0] < 3", 1, 1),
        ("x[0] > 1", 1, 1),
        ("x[0] < 0", 0, 0),
        ("x[0] <= -7", 0, 0),
    ],
)
def test_a_box_past_the_header_is_what_clipping_makes_of_it(tmp_path, text, lower, upper):
    network = clipping(tmp_path)
    expansion = expand(Query.parse(text, network), network)
    assert corners(*expansion.cases) == ([lower, 0], [upper, 1])
    assert len(expansion.cases[0].box.atoms) == (lower == 0.5)
    assert "clips" in expansion.notes[-1]


def test_the_headers_own_decimals_are_not_past_it(tmp_path):
    network = clipping(tmp_path, "-0.3,-0.1", "0.3,0.1")
    text = "-0.3 <= x[0] <= 0.3 and -0.1 <= x[1] <= 0.1 and x[0] + x[1] <= 0"
    assert expand(Query.parse(text, network), network).notes == ()


def test_a_clipped_input_cannot_be_tied_to_others(tmp_path):
    with pytest.raises(QueryError, match=r"past the range of x\[0\]"):
        cases("0 <= x[0] <= 5 and x[0] - y[0] > 1", clipping(tmp_path))


@pytest.mark.parametrize(
    ("ending", "text"),
    [
        ("Softmax", "y[0] >= 0.9"),
        ("Softmax", "y[0] >= 2 * y[1]"),
        ("LogSoftmax", "y[0] >= y[1] + 0.1"),
        ("Tanh", "y[0] + y[1] >= 0.5"),
        ("Sigmoid", "y[0] >= x[0]"),
    ],
)
def test_an_ending_allows_only_what_it_keeps(tmp_path, ending, text):
    network = dense(tmp_path, [np.eye(2)], ending=ending)
    assert len(cases("0 <= x <= 1 and class != 0 and x[0] + x[1] < 1", network)) == 1
    with pytest.raises(QueryError, match="the network ends in"):
        cases(f"0 <= x <= 1 and {text}", network)


@given(
    st.sampled_from(["sigmoid", "tanh"]),
    st.fractions(0, 1) | st.sampled_from([Fraction(1, 10**300), 1 - Fraction(1, 10**30)]),
    st.sampled_from([Fraction(-3), Fraction(1)]),
)
def test_an_inverted_threshold_is_only_slightly_weaker(ending, share, weight):
    threshold = share if ending == "sigmoid" else 2 * share - 1
    atom = before_ending(Atom({Variable("output", 0): weight}, threshold * weight), ending)
    if share in (0, 1):
        assert atom is ((share == 1) == (weight > 0))
        return
    with localcontext(prec=80):
        odds = share / (1 - share)
        exact = Fraction((Decimal(odds.numerator) / odds.denominator).ln())
    exact *= Fraction(1 if weight > 0 else -1, 1 if ending == "sigmoid" else 2)
    assert 0 <= atom.bound - exact < 1e-11
