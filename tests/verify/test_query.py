import pickle
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
import torch
from verify.nets import dense, schema_file
from verify.test_language import holds

import layerproof as lp
from layerproof.verify import Query, QueryError
from layerproof.verify._expand import expand


def test_operators_mean_what_they_say(identity):
    x, y = lp.inputs(identity), lp.outputs(identity)
    before, after = lp.before_relu(identity, 1), lp.after_relu(identity, 1)
    true = [
        (x[0] + 2 * x[1] == 5) & (y[-1] / 3 - 1 >= 0),
        (x[0] > 1) | ~(1 - y[1] >= 0),
        np.float32(2) * x[0] <= torch.tensor(2.0),
        np.array([1, 2, 3]) <= x,
        x.between(0, torch.tensor([1.0, 2, 3])),
        x[1:] >= 2,
        x[[0, 2]] == [1, 3],
        x != [1, 2, 4],
        x <= [np.inf, 2, Fraction(7, 2)],
        y[0] <= y,
        np.array([[1, 1, 1], [1, -1, 0]]) @ x == [6, -1],
        (x - y).sum() + sum(x) == 6,
        x.near([1.5, 2, 3], 0.5),
        (before[3] == -1) & (after[3] == 0),
        (y.argmax() == 2) & (y.argmin() != 1),
        Query.all([]),
    ]
    for query in true:
        assert holds(query, identity, 1, 2, 3)
        assert not holds(~query, identity, 1, 2, 3)
        assert holds(~~query, identity, 1, 2, 3)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: 0 <= x[0] <= 1, "no truth value"),
        (lambda x: x[0] * x[1], "not linear"),
        (lambda x: x[0] <= float("nan"), "finite"),
        (lambda x: x <= [0, np.nan, 0], "NaN"),
        (lambda x: x <= [0, 1], "does not fit"),
        (lambda x: x[3], "no element"),
        (lambda x: (x <= 1).with_integers(x[0] + x[1]), "only inputs"),
        (lambda x: (x <= 1).with_integers(x[0]) | (x >= 2), "whole query"),
    ],
)
def test_misuse_is_refused(identity, build, message):
    with pytest.raises(QueryError, match=message):
        build(lp.inputs(identity))


def test_whole_inputs_are_whole_in_the_units_that_declared_them(identity, tmp_path):
    schema = schema_file(tmp_path, 'inputs = [{ name = "v", count = 3, std = 2 }]')
    x, v = lp.inputs(identity), lp.inputs(identity, schema)
    assert len(expand(x.between(0, 1).with_integers(v[0]), identity).cases) == 3
    with pytest.raises(QueryError, match="declared whole without it"):
        v.between(0, 1).with_integers(x[0])


def test_a_ball_encloses_the_exact_one(identity):
    centre = np.random.default_rng(0).normal(size=3)
    box = expand(Query.robustness(identity, centre, 0.1), identity).cases[0].box
    for at, lower, upper in zip(centre, box.lower, box.upper, strict=True):
        assert lower <= Fraction(at) - Fraction(0.1) < np.nextafter(lower, np.inf)
        assert upper >= Fraction(at) + Fraction(0.1) > np.nextafter(upper, -np.inf)


def test_a_point_outside_the_clip_range_is_not_called_robust(identity):
    with pytest.raises(QueryError, match="outside the range"):
        Query.robustness(identity, [255, 0, 0], 0.1, clip=(0, 1))


def test_a_query_for_a_larger_network_is_refused(identity, tmp_path):
    x, y, small = lp.inputs(identity), lp.outputs(identity), dense(tmp_path, [np.eye(2)])
    for query in (x.between(0, 1), x[2] <= 1, x[:2].between(0, 1) & (y[2] <= 0)):
        with pytest.raises(QueryError, match="the query"):
            expand(query, small)


def test_verify_is_both_the_package_and_the_function():
    code = (
        "import layerproof as lp; first = lp.verify; import layerproof.verify._search as search;"
        "from layerproof.verify import Query; from layerproof import verify;"
        "assert callable(first) and first is verify is lp.verify and Query is lp.Query"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    assert pickle.loads(pickle.dumps(lp.verify)) is lp.verify
