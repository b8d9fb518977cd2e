from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from verify.nets import schema_file

import layerproof as lp
from layerproof.verify import Query, QueryError
from layerproof.verify._witness import _Point

SCHEMA = """
prediction = "lowest"
inputs = [
    { name = "range", unit = "ft", mean = 100, std = 10 },
    { name = "wind speed" },
    { name = "θ" },
]
outputs = [{ name = "COC" }, { name = "turn", count = 2 }]
"""


def holds(query, network, *x):
    x = np.array(x, dtype=float)
    return _Point(network, x, network.replay(x), {}).satisfies(query.formula)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0 < x[0] <= 1 < x[1]", True),
        ("0 < x[0] < 1", False),
        ("x[0] = 1 or x[0] = 2 and x[1] = 0", True),
        ("(x[0] = 1 or x[0] = 2) and x[1] = 0", False),
        ("not x[0] = 2 and not not x[1] == 2", True),
        ("x[2] - x[1] - x[0] = 0", True),
        ("-2 * (x[0] + 1) / 4 / 2 = - 0.5", True),
        ("0.1 * x[0] + 0.1 * x[1] = 0.3", True),
        ("x[0] != 1 => false", True),
        ("x[0] ≤ 1 => y[2] ≥ 4  # a comment", False),
        ("1 <= x <= 3 and 2 * y - x > 0", True),
        ("x < 3", False),
        ("pre[1][3] = -1 and post[1, 3] = 0", True),
        ("class = 2 and argmin = 0 and argmax != 1", True),
        ("1 < 1", False),
    ],
)
def test_meaning_at_1_2_3(identity, text, expected):
    query = Query.parse(text, identity)
    assert holds(query, identity, 1, 2, 3) == expected
    assert holds(~query, identity, 1, 2, 3) != expected


def test_names_and_units_come_from_the_schema(identity, tmp_path):
    text = "range = 110 and 'wind speed' = 2 and θ = turn[1] and turn > 1 and class = COC"
    assert holds(Query.parse(text, identity, schema_file(tmp_path, SCHEMA)), identity, 1, 2, 3)
    atom = Query.parse("range <= 100.1", identity, tmp_path / "schema.toml").formula
    assert atom.bound / sum(atom.coefficients.values()) == Fraction(1, 100)
    with pytest.raises(QueryError, match=r"column 11: .*did you mean 'range'"):
        Query.parse("θ < 1 and rnage < 1", identity, tmp_path / "schema.toml")


def test_a_tie_satisfies_a_class_and_its_negation(identity):
    wins = Query.parse("class = 0", identity)
    for query in (wins, ~wins, ~~wins, Query.parse("class != 0", identity)):
        assert holds(query, identity, 1, 1, 0)
    assert not holds(~wins, identity, 2, 1, 0)
    assert not holds(Query.parse("class = 0", identity, argmin=True), identity, 2, 1, 0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "column 1: expected a number or a name, not the end"),
        ("x[0]", "expected a comparison"),
        ("x[0] <= 1 x[1] <= 1", "column 11: expected `and`"),
        ("x[0] <= 1,000", "column 10"),
        ("x[3] <= 1", "no element 3"),
        ("x[0] * x[1] <= 1", "not linear"),
        ("(x[0] <= 1", "expected '\\)'"),
        ("x[0] <= 1 and\n  pre[9][0] > 0", "line 2, column 3: .*no ReLU layer 9"),
        ("class = 3", "no class 3"),
        ("class < 1", "expected = or !="),
        ("x[0] <= 1e99999999999", "exponent"),
        ("(" * 5000 + "x[0] <= 1" + ")" * 5000, "nest more than"),
    ],
    ids=lambda text: text[:20],
)
def test_a_fault_is_reported_with_its_place(identity, text, message):
    with pytest.raises(QueryError, match=message):
        Query.parse(text, identity)


WORDS = 'x y x[0] y[1] pre[1] class true 0 1.5 ( ) [ ] + - * / <= > = != => and or not \' ""'


@settings(max_examples=500)
@given(st.lists(st.sampled_from(WORDS.split()), max_size=7))
def test_any_words_give_a_query_or_a_message(identity, words):
    try:
        assert isinstance(Query.parse(" ".join(words), identity), Query)
    except lp.LayerproofError as error:
        assert "column" in str(error)  # noqa: PT017
