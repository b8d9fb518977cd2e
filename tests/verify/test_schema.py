from fractions import Fraction

import pytest
from verify.nets import schema_file

import layerproof as lp


def test_a_schema_is_read_exactly(tmp_path):
    text = """\ufeffone_hot = [["a", "b"]]
    inputs = [
        { name = "a" },
        { name = "speed", range = [0.1, inf], std = 0.3 },
        { name = "b" },
        { name = "colour", type = "one-hot", count = 2 },
    ]"""
    schema = lp.Schema.load(schema_file(tmp_path, text))
    assert [x.name for x in schema.inputs] == ["a", "speed", "b", "colour[0]", "colour[1]"]
    speed = schema.inputs[1]
    assert (speed.lower, speed.upper, speed.std) == (Fraction("0.1"), None, Fraction("0.3"))
    assert set(schema.one_hot) == {frozenset({0, 2}), frozenset({3, 4})}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[inputs]\n", "line 1"),
        ('inputs = [{ name = "a", rnage = [0, 1] }]', "inputs 1 rnage"),
        ('inputs = [{ name = "a", range = [1, 0] }]', "range of a"),
        ('inputs = [{ name = "a", range = [inf, inf] }]', "range of a"),
        ('inputs = [{ name = "a", range = [nan, 1] }]', "inputs 1 range"),
        ('inputs = [{ name = "a", std = 0 }]', "std of a"),
        ('inputs = [{ name = "a", mean = 1e999999999 }]', "inputs 1 mean"),
        ('inputs = [{ name = "a" }, { name = "a" }]', "used 2 times"),
        ('inputs = [{ name = "a", type = "one-hot" }]', "needs a count"),
        ('one_hot = [["a"]]', "not an input"),
    ],
)
def test_a_fault_names_the_file_and_the_entry(tmp_path, text, message):
    with pytest.raises(lp.LayerproofError, match=rf"schema\.toml: .*{message}"):
        lp.Schema.load(schema_file(tmp_path, text))


def test_a_schema_must_fit_the_network(identity, tmp_path):
    with pytest.raises(lp.LayerproofError, match="lists 1 inputs"):
        lp.inputs(identity, schema_file(tmp_path, 'inputs = [{ name = "a" }]'))
