from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from verify.nets import clipping

import layerproof as lp
from layerproof.verify import Query
from layerproof.verify._expand import expand
from layerproof.verify._witness import WitnessCheck


def confirm(query, network, *candidate):
    query = Query.parse(query, network) if isinstance(query, str) else query
    return WitnessCheck(query, network, expand(query, network))(np.array(candidate, dtype=float))


def test_a_corner_is_nudged_into_the_box(identity):
    witness = confirm("0.7 <= x <= 1.1 and x[2] < 1", identity, 0.7, 1.1, 1)
    assert witness.inputs.dtype == np.float32
    assert all(Fraction("0.7") <= x <= Fraction("1.1") for x in witness.inputs.tolist())
    assert witness.inputs == pytest.approx([0.7, 1.1, 1])
    assert (witness.inputs[2] < 1, witness.rounded) == (True, ())


def test_only_an_input_that_the_dtype_cannot_hold_gets_a_tolerance(identity):
    witness = confirm("0 <= x <= 1 and x[0] = 0.1 and x[0] + x[1] = 0.6", identity, 0.1, 0.5, 0)
    assert (witness.inputs[0], witness.rounded) == (np.float32(0.1), (0,))
    assert confirm(lp.inputs(identity) == [0.1, 0.5, 0], identity, 0, 0, 0).rounded == (0,)
    assert confirm("0 <= x <= 1 and x[0] + x[1] = 0.6", identity, 0.1, 0.5, 0) is None


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("y[0] >= 0.5", True),
        ("y[0] > 0.5", False),
        ("y[0] >= 0.5 + 1e-300", False),
        ("y[2] <= -5e-324", False),
        ("post[1][3] <= 0 and pre[1][3] < 0", True),
        ("post[1][3] < 0", False),
        ("(y[0] > 0 and y[2] > 0 or y[0] < 0 and y[1] > 0)", False),
    ],
)
def test_the_formula_is_evaluated_exactly(identity, text, found):
    assert (confirm(f"0 <= x <= 1 and {text}", identity, 0.5, 1, 0) is not None) == found


def test_the_users_own_model_has_the_last_word(identity):
    for original in (lambda x: x - 1, lambda x: x * np.nan, lambda x: x + np.inf):
        other = replace(identity, original=original)
        assert confirm("0 <= x <= 1 and y[0] >= 0.5", other, 1, 1, 1) is None
    assert confirm("0 <= x <= 1", identity, np.nan, 0, 0) is None
    assert confirm("1e50 <= x <= 1e51", identity, 1e50, 1e50, 1e50) is None


def test_each_box_that_holds_the_candidate_is_tried(identity):
    text = "0 <= x <= 1 and (x[0] < 0.5 and y[1] > 2 or x[0] >= 0.5 and y[0] >= 0.5)"
    assert confirm(text, identity, 0.5, 0, 0).inputs[0] == 0.5


def test_whole_inputs_are_rounded_and_groups_checked(identity):
    x = lp.inputs(identity)
    query = Query.all([]).with_one_hot(x)
    assert confirm(query, identity, 0.2, 0.7, 0.1).inputs.tolist() == [0, 1, 0]
    assert confirm(query, identity, 0.4, 0.3, 0.3) is None


def test_a_clipped_candidate_is_lifted_back_into_the_query(tmp_path):
    witness = confirm("2 <= x[0] <= 3 and y[0] = 1 and pre[1][0] = 11", clipping(tmp_path), 1, 0)
    assert witness.values == {"x[0]": 2, "x[1]": 0, "y[0]": 1, "y[1]": 0}


@pytest.mark.parametrize(
    ("bound", "holds"),
    [
        ("<= X_0 0.5", True),
        (">= X_0 0.5", True),
        ("< X_0 0.5", False),
        ("> X_0 0.5", False),
        ("<= X_0 0.49999999999999999999", False),
        (">= X_0 0.50000000000000000001", False),
        ("> X_0 0.49999999999999999999", True),
    ],
)
def test_a_replay_checks_plain_bounds_exactly(identity, tmp_path, bound, holds):
    lines = [f"(declare-const X_{at} Real) (assert (<= 0 X_{at} 1))" for at in range(3)]
    (tmp_path / "q.vnnlib").write_text("\n".join([*lines, f"(assert ({bound}))"]))
    query = Query.load(tmp_path / "q.vnnlib")
    check = WitnessCheck(query, identity, expand(query, identity))
    assert (check.replay(np.float32([0.5, 0, 0]), {}) is not None) == holds
