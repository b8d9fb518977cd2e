import numpy as np
import pytest
from small import uniform

import layerproof as lp

X = uniform(100, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_rules": 2.5}, "whole numbers"),
        ({"seed": 1.5}, "--seed"),
        ({"layer": 1.0}, "a layer is"),
        ({"columns": ["a"]}, "Columns"),
        ({"classes": ["a"]}, "3 classes"),
        ({"region": (-1e308, 1e308)}, "smaller --region"),
    ],
)
def test_a_bad_option_is_named(module, options, message):
    with pytest.raises(lp.LayerproofError, match=message):
        lp.infer_rules(module, X, prove=False, **options)


def test_numpy_values_serve_as_options(module):
    rules = lp.infer_rules(module, X, prove=False, layer=np.int64(1), classes=np.array([*"abc"]))
    assert (rules.layer, rules.conclusion_text(1)) == (1, "class = b")


def test_an_empty_list_says_why_and_the_other_calls_check_their_options(module):
    rules = lp.infer_rules(module, X, prove=False)
    assert (len(rules), "--precision" in rules.notes[0]) == (0, True)
    for call in (
        lambda: rules.only("provd"),
        lambda: rules.prove(workers=-1),
        lambda: rules.attack(seed=-1),
        lambda: lp.explain(module, X[0], seed=-1),
        lambda: lp.decompose(module, "x[0] <= 1", 0, timeout=None),
    ):
        with pytest.raises(lp.LayerproofError):
            call()
