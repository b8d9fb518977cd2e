from fractions import Fraction

import numpy as np
import pytest
from network.rationals import assert_encloses

from layerproof.errors import ModelError
from layerproof.network import Network

LINES = [
    "// A comment",
    "2,2,1,2,",
    "2,2,1,",
    "0,",
    "-10,0,",
    "10,5,",
    "1,2,100,",
    "3,4,10,",
    "1,-1,",
    "0.5,2,",
    "0.25,",
    "-1,",
    "1,-2,",
    "0.5,",
]


def load(folder, changes=None, newline="\n", start=""):
    lines = dict(enumerate(LINES, 1)) | (changes or {})
    text = start + "".join(line + newline for line in lines.values() if line is not None)
    (folder / "net.nnet").write_bytes(text.encode())
    return Network.load(folder / "net.nnet")


@pytest.mark.parametrize(("newline", "start"), [("\n", ""), ("\r\n", "\ufeff"), (" // x\n\n", "")])
def test_inputs_and_outputs_are_in_real_units(tmp_path, newline, start):
    network = load(tmp_path, newline=newline, start=start)
    assert network([[7, 4]]) == pytest.approx(np.array([[102.5]]))
    assert network.replay([7, 4]) == pytest.approx([102.5])
    assert np.array(network.input_range).tolist() == [[-10, 0], [10, 5]]
    assert network.input_dtype == np.float64


def test_only_replay_clips(tmp_path):
    network = load(tmp_path)
    assert network.replay([7, 50]) == pytest.approx(network([[7, 5]])[0])
    assert network([[7, 50]]) != pytest.approx(network([[7, 5]]))


def test_scaling_is_folded_within_its_error(tmp_path):
    real = np.array([[4, -3, 5], [2, 6, -26]]) * Fraction(1, 12)
    assert_encloses(load(tmp_path).layers[0].pre, real, [2])


def test_without_scaling_it_is_exact(tmp_path):
    network = load(tmp_path, {7: "0,0,0", 8: "1,1,1", 9: "0.1,0.3", 11: "0.7", 13: "0.1,0.2"})
    assert network.layers[0].pre.exact
    assert network.output.exact


@pytest.mark.parametrize(
    ("line", "text"),
    [
        (2, "2,2,1"),
        (2, "2.5,2,1,2"),
        (3, "3,2,1"),
        (3, "2,0,1"),
        (5, "nan,0"),
        (6, "-11,5"),
        (8, "0,4,10"),
        (9, "1,x"),
        (9, "1,,2"),
        (10, "1,2,3"),
        (10, "1,1e999"),
        (14, "// cut short"),
        (15, "1,"),
    ],
)
def test_a_fault_is_reported_with_its_line(tmp_path, line, text):
    with pytest.raises(ModelError, match=f"net.nnet: line {line}: "):
        load(tmp_path, {line: text})


def test_weights_that_overflow_are_refused(tmp_path):
    with pytest.raises(ModelError, match="overflow"):
        load(tmp_path, {8: "1e-200,1,1", 9: "1e200,1"})
