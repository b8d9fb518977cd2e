from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from layerproof.verify import Query, QueryError
from layerproof.verify._expand import expand
from layerproof.verify._formula import Variable

HEAD = "".join(f"(declare-const {name} Real)\n" for name in ("X_0", "X_1", "Y_0", "Y_1"))
BOX = "(assert (and (<= -1 X_0 1) (>= X_1 -1) (<= X_1 1)))\n"
NETWORK = """(vnnlib-version <2.0>)
(declare-network f
    (declare-input X real [1, 2])
    (declare-hidden H real [1,2] "h0") ; after the first ReLU
    (declare-output Y real [2]))
"""
X0, X1, Y0 = Variable("input", 0), Variable("input", 1), Variable("output", 0)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("vnnlib") / "q.vnnlib"

    def load(text):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return Query.load(path)

    return load


@pytest.mark.parametrize(
    ("text", "weights", "bound", "strict"),
    [
        ("(<= X_0 0.1)", {X0: 1}, Fraction(1, 10), False),
        ("(> X_0 (- 0.5))", {X0: -1}, Fraction(1, 2), True),
        ("(>= 1.5E+2 Y_0)", {Y0: 1}, 150, False),
        ("(< Y_0 -5e-324)", {Y0: 1}, Fraction(-5, 10**324), True),
        ("(not (<= X_0 -.5))", {X0: -1}, Fraction(1, 2), True),
        ("(<= (- X_0 X_1 1) (* 2 (/ Y_0 3) 2.))", {X0: 1, X1: -1, Y0: Fraction(-4, 3)}, 1, False),
        ("(<= (+ X_0 X_1) (+ X_1 1))", {X0: 1}, 1, False),
    ],
)
def test_numbers_and_sums_are_exact(read, text, weights, bound, strict):
    atom = read(f"{HEAD}(assert {text})").formula
    assert (atom.coefficients, atom.bound, atom.strict) == (weights, bound, strict)


def test_a_bom_windows_line_ends_and_comments_change_nothing(read, toy_network):
    text = f"; a (comment\n{HEAD}{BOX}(assert ; here too)\n\t(>= Y_0 Y_1));end"
    data = b"\xef\xbb\xbf; caf\xe9\r\n" + text.replace("\n", "\r\n").encode()
    (case,) = expand(read(data), toy_network).cases
    assert (case.box.lower.tolist(), case.box.upper.tolist()) == ([-1, -1], [1, 1])
    assert len(case.atoms) == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("(assert (<= X_0 1)", "never closed"),
        ("(assert (<= X_0 1)\n(assert (<= X_1 1))", "not closed"),
        ("(assert (<= X_0 1)))", "expected '\\('"),
        ("(assert (<= X_7 1))", "X_7"),
        ("(assert (<= X_0 1,5))", "1,5"),
        ("(assert (<= X_0 nan))", "nan"),
        ("(assert (<= X_0 1e999999999))", "exponent"),
        ("(assert (<= X_0 1e400))", "beyond the range"),
        ("(assert (<= (* X_0 X_1) 1))", "not linear"),
        ("(assert (<= (/ X_0 0) 1))", "divisor"),
        ("(assert (<= X_0))", "1 operands"),
        ("(assert (or))", "0 operands"),
        ("(assert X_0)", "expected a comparison"),
        ("(assert (<= (<= X_0 1) 1))", "expected a number"),
        ("(assert (<= X_0 1) (<= X_1 1))", "wrong arguments"),
        ("(assert ())", "expected an operator"),
        ("(declare-const X_0 Real)", "twice"),
        ("(declare-const speed Real)", "speed"),
        ("(maximize X_0)", "maximize"),
    ],
)
def test_a_fault_is_reported_with_its_line(read, line, message):
    with pytest.raises(QueryError, match=rf"q\.vnnlib, line 6: .*{message}"):
        read(f"{HEAD}{BOX}{line}\n")


@settings(max_examples=300)
@given(st.sampled_from([HEAD + BOX, NETWORK + "(assert (<= H[0, 1] (- Y[1])))"]), st.data())
def test_a_damaged_file_is_read_or_refused_by_line(read, text, data):
    at, cut = data.draw(st.integers(0, len(text))), data.draw(st.integers(0, 9))
    try:
        read(text[:at] + data.draw(st.text('()[]",; -.e1X_\n', max_size=3)) + text[at + cut :])
    except QueryError as error:
        assert ", line " in str(error)  # noqa: PT017


def test_deep_nesting_needs_no_recursion(read):
    deep = "(and (not " * 5000 + "(<= " + "(- " * 5000 + "X_0" + ")" * 5000 + " 1)" + "))" * 5000
    assert read(f"{HEAD}(assert {deep})").formula.coefficients == {X0: 1}
    mixed = "(and (<= X_0 1) (or (<= X_1 1) " * 500 + "(<= Y_0 1)" + "))" * 500
    with pytest.raises(QueryError, match=r"line 5: .*100 levels"):
        read(f"{HEAD}(assert {mixed})")


def test_version_2_indexes_tensors_row_by_row(read):
    query = read(NETWORK.replace("[1, 2]", "[2,3]") + "(assert (<= X[1, 1] (+ H [0,1] Y[0])))")
    assert query.network_name == "f"
    assert set(query.formula.coefficients) == {
        Variable("input", 4),
        Variable("tensor", 1, "h0"),
        Y0,
    }


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("X real", "X float32", "line 3: .*declare it as real"),
        ("<2.0>", "<3.0>", "line 1: .*version"),
        ("[1, 2]", "[1, 3]", r"line 3: X is declared with shape \[1, 3\]"),
        ('"h0"', '"nowhere"', "line 4: .*nowhere"),
        (' "h0"', "", "line 4: .*name in the ONNX file"),
        ("Y[0]", "Y[2]", "line 6: Y.2. is not an element"),
        ("Y[0]", "X[0]", "line 6: X.0. is not an element"),
        ("(assert", "(declare-network g (equal-to f)) (assert", "line 6: only one network"),
    ],
)
def test_what_version_2_cannot_ask(read, toy_network, old, new, message):
    with pytest.raises(QueryError, match=message):
        expand(read((NETWORK + "(assert (<= Y[0] 0))").replace(old, new)), toy_network)


def test_a_file_for_another_network_is_refused(read, identity):
    with pytest.raises(QueryError, match=r"X is declared with shape \[2\]"):
        expand(read(HEAD + BOX), identity)


@settings(max_examples=100)
@given(
    st.sampled_from(["<=", "<", ">=", ">"]),
    st.sampled_from(["X_0", "X_1", "X_2", "X_01"]),
    st.sampled_from(["0.1", "-0.1", "1e-3", "+2", ".", "1e", "1-1", "1e400"]),
)
def test_spacing_changes_nothing(read, head, name, number):
    """Without extra spaces, a bound or a declaration is read in one piece."""

    def outcome(text):
        try:
            parts = read(text).formula.parts
        except QueryError as error:
            return str(error)
        return [(atom.coefficients, atom.bound, atom.strict) for atom in parts]

    text = f"{HEAD}(assert (<= X_0 0.1))\n; (assert (< X_0 0))\n(assert ({head} {name} {number}))"
    assert outcome(text) == outcome(text.replace("(", "( "))
