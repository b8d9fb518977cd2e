"""Queries from end to end."""

import itertools
import time

import numpy as np
import pytest
from verify.nets import clipping, dense, schema_file

import layerproof as lp
from layerproof.verify import Query, QueryError


@pytest.mark.parametrize("attack", [True, False])
@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("post[1][0] < 0", "unsat"),
        ("post[1][0] <= 0", "sat"),
        ("x[0] = 0.5 and y[0] > 0.5", "unsat"),
        ("x[0] = 0.1 and y[0] + y[1] > 1", "sat"),
        ("x = 0.25 and y[0] >= 0.25", "sat"),
        ("x = 0.25 and y[0] > 0.25", "unsat"),
        ("(y[0] > 0.5 and y[0] < 0 or y[1] > 0.5 and y[2] < -0.5)", "sat"),
        ("(y[0] > 0.5 and y[0] < 0 or y[1] > 0.5 and y[1] < -0.5)", "unsat"),
        ("(x[0] <= -0.5 or x[0] >= 0.5) and -0.4 < y[0] < 0.4", "unsat"),
        ("(x[0] <= -0.5 or x[0] >= 0.5) and y[0] > 0.9", "sat"),
        ("x[0] + x[1] <= 1 and y[0] + y[1] > 1.01", "unsat"),
        ("x[0] + x[1] <= 1 and y[0] + y[1] > 0.99", "sat"),
        ("x[0] > 2", "unsat"),
        ("true", "sat"),
    ],
)
def test_verdicts(identity, text, status, attack):
    result = lp.verify(identity, f"-1 <= x <= 1 and {text}", 8, attack=attack)
    assert result.status == status
    assert (result.witness is not None) == (status == "sat")


def test_extreme_numbers_give_the_right_verdict_or_none(identity, tmp_path):
    tiny = "0 <= x <= 1 and y[0] {} -5e-324"
    assert lp.verify(identity, tiny.format("<="), 2).status != "sat"
    assert lp.verify(identity, tiny.format(">="), 2).status == "sat"
    assert lp.verify(identity, "-1 <= x <= 0 and -1e-400 <= y[0] < 0", 1).status != "unsat"
    large = dense(tmp_path, [[[1e4]], [[1e4]]])
    assert lp.verify(large, "0 <= x <= 1 and y[0] >= 1e8", 2).status != "unsat"
    assert lp.verify(large, "0 <= x <= 1 and y[0] > 1e8", 2).status != "sat"


def test_the_toy_pattern_implies_its_class(toy_network):
    x, y = lp.inputs(toy_network), lp.outputs(toy_network)
    first, box = lp.before_relu(toy_network, 1), x.between(-10, 10)
    queries = [box & (first[0] > 0) & more & ~(y[0] > y[1]) for more in (first[1] <= 0, box)]
    assert [result.status for result in lp.verify(toy_network, queries)] == ["unsat", "sat"]


def test_robustness(identity):
    def status(epsilon, **options):
        query = Query.robustness(identity, [0.75, 0.25, 0], epsilon, **options)
        return lp.verify(identity, query).status

    assert [status(0.24), status(0.25), status(0.3, clip=(0, 1))] == ["unsat", "sat", "sat"]
    assert [status(0, label=1), status(0.1, argmin=True)] == ["sat", "unsat"]
    assert status([0, 0.4, 0.7]) == "unsat"


@pytest.mark.parametrize("seed", range(4))
def test_whole_inputs_agree_with_enumeration(tmp_path, seed):
    random = np.random.default_rng(seed)
    network = dense(tmp_path, [random.normal(size=(6, 5)), random.normal(size=(1, 6))])
    x, y = lp.inputs(network), lp.outputs(network)
    points = [[*e, b, n] for e, b, n in itertools.product(np.eye(3), (0, 1), range(-2, 3))]
    domain = x[4].between(-2.5, 2).with_one_hot(x[:3]).with_binary(x[3]).with_integers(x[4])
    best = network(points).max()
    assert lp.verify(network, domain & (y[0] >= best + 1e-3)).status == "unsat"
    assert lp.verify(network, domain & (y[0] >= best - 1e-3)).witness.inputs.tolist() in points


def test_a_witness_is_shown_in_the_schemas_units(identity, tmp_path):
    text = """
    inputs = [
        { name = "age", unit = "years", type = "integer", range = [18, 90], mean = 40, std = 7 },
        { name = "smokes", type = "binary", mean = 0.3, std = 0.46 },
        { name = "mass", unit = "kg", range = [64, 64] },
    ]
    outputs = [{ name = "cost", unit = "EUR", mean = 400, std = 70 }, { name = "rest", count = 2 }]
    """
    schema = schema_file(tmp_path, text)
    witness = lp.verify(identity, "325 < cost < 335 and rest[0] > 0", schema=schema).witness
    assert str(witness).startswith("age = 33 years\nsmokes = 1\nmass = 64.0 kg\ncost = 3")
    assert witness["cost"] == pytest.approx(330)
    assert lp.verify(identity, "331 < cost < 339", schema=schema).status == "unsat"


@pytest.mark.parametrize(
    ("ending", "text", "status"),
    [
        ("Tanh", "y[0] >= 0.76", "sat"),
        ("Tanh", "y[0] >= 0.762", "unsat"),
        ("Tanh", "y[0] >= -1", "sat"),
        ("Sigmoid", "y[0] <= 0.27", "sat"),
        ("Sigmoid", "y[0] <= 0.268", "unsat"),
        ("Sigmoid", "y[0] > 1", "unsat"),
        ("Softmax", "x[0] > x[1] + 0.1 and class != 0", "unsat"),
        ("LogSoftmax", "class = 1", "sat"),
    ],
)
def test_endings(tmp_path, ending, text, status):
    network = dense(tmp_path, [np.eye(2)], ending=ending)
    assert lp.verify(network, f"-1 <= x <= 1 and {text}", 20).status == status


def test_a_box_outside_a_nnet_range_is_not_empty(tmp_path):
    network = clipping(tmp_path)
    result = lp.verify(network, "2 < x[0] < 3 and y[0] > 0.5")
    assert (result.status, 2 < result.witness["x[0]"] < 3) == ("sat", True)
    result = lp.verify(network, "0 <= x <= 3 and y[0] > 1.5")
    assert (result.status, "clips" in result.notes[0]) == ("unsat", True)


def test_the_time_limit_covers_the_expansion(identity):
    x = lp.inputs(identity)
    sides = (Query.any(x[at] == k for k in range(45)) for at in range(3))
    query, start = Query.all(sides) & (lp.outputs(identity)[0] < -1), time.monotonic()
    assert lp.verify(identity, query, 0.1).status == "timed-out"
    assert time.monotonic() - start < 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sead": 1}, "no setting sead"),
        ({"strategy": "x"}, "no strategy"),
        ({"timeout": -1}, "limit"),
    ],
)
def test_bad_settings_are_refused(identity, options, message):
    with pytest.raises(QueryError, match=message):
        lp.verify(identity, "0 <= x <= 1", **options)
