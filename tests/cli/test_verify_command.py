import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from verify.nets import TOY, write_onnx

from layerproof.verify import _instances, verify_instances

VERSION_1 = """(declare-const X_0 Real) (declare-const X_1 Real)
(declare-const Y_0 Real) (declare-const Y_1 Real)
(assert (and (<= 0 X_0 1) (<= 0 X_1 1) (>= Y_0 {})))
"""
VERSION_2 = """(vnnlib-version <2.0>)
(declare-network toy
    (declare-input X real [1,2]) (declare-hidden H real [1,2] "h0") (declare-output Y real [1,2]))
(assert (and (== X[0,0] 0.5) (== X[0,1] 0.0) (> H[0,1] 0.25)))
"""


@pytest.fixture(autouse=True)
def files(run):
    write_onnx("toy.onnx", TOY)
    Path("sat.vnnlib").write_text(VERSION_1.format(0.1))
    Path("unsat.vnnlib").write_text(VERSION_1.format(9))
    Path("two.vnnlib").write_text(VERSION_2)


def test_the_first_line_is_the_verdict(run):
    assert run("verify unsat.vnnlib --network toy.onnx --timeout 20").out == "unsat\n"
    assert run("verify sat.vnnlib --network any=toy.onnx").out.startswith("sat\nx[0] = ")
    result = json.loads(run("verify sat.vnnlib --network toy.onnx --json").out)
    assert result["status"] == "sat"
    assert result["witness"]["outputs"][0] == result["witness"]["values"]["y[0]"] >= 0.1


def test_version_2_gets_the_standards_assignment(run):
    lines = run("verify two.vnnlib --network toy=toy.onnx").out.splitlines()
    assert lines[:7] == ["sat", "X real [1,2]", "0.5", "0.0", "H real [1,2]", "0.5", "0.5"]
    assert (lines[7], len(lines)) == ("Y real [1,2]", 10)


def test_an_expression_in_the_schemas_names(run):
    Path("s.toml").write_text('[[inputs]]\nname = "v"\ncount = 2\nunit = "kn"\nrange = [0, 1]')
    result = run("verify '1 <= v[0] <= 2 and class = 0' --network toy.onnx --schema s.toml")
    assert result.out.startswith("sat\nv[0] = 1.0 kn\n")
    assert "declared range of v[0]" in result.err


def test_an_expression_may_start_with_a_minus_sign(run):
    assert run("verify '-1 <= x <= 1 and not y[0] < 9' --network toy.onnx").out == "unsat\n"


def test_robustness(run):
    np.save("x.npy", [[1.0, -1.0]])
    assert run("verify --network toy.onnx --around x.npy --epsilon 0.1").out == "unsat\n"
    assert run("verify --network toy.onnx --around 1,-1 --epsilon 2 --clip -1,1").out[:4] == "sat\n"
    assert run("verify --network toy.onnx --around 1,-1 --epsilon 0 --label 1").out[:4] == "sat\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("verify", "give one of"),
        ("verify sat.vnnlib", "--network"),
        ("verify gone.vnnlib --network toy.onnx", "gone.vnnlib: cannot be read"),
        ("verify toy.onnx --network toy.onnx", "toy.onnx, line 1"),
        ("verify sat.vnnlib --network gone.onnx", "gone.onnx"),
        ("verify two.vnnlib --network other=toy.onnx", "calls its network toy"),
        ("verify 'x[0] <= 1' --network toy.onnx", "no upper bound on x[1]"),
        ("verify sat.vnnlib --network toy.onnx --epsilon 1", "goes with --around"),
        ("verify sat.vnnlib --network toy.onnx --timeout nan", "time limit"),
        ("verify sat.vnnlib --network toy.onnx --device abacus", "abacus"),
        ("verify --network toy.onnx --around 1,2,3 --epsilon 1", "2 finite numbers"),
        ("verify --instances sat.vnnlib", "needs -o"),
        ("verify --instances sat.vnnlib -o sat.vnnlib", "one of the inputs"),
        ("verify --instances sat.vnnlib -o out.csv", "line 1: expected network,query"),
        ("supports --everything", "--onnx-operators"),
    ],
)
def test_bad_input_gets_one_message(run, line, message):
    result = run(line, status=2)
    assert (result.out, result.err.count("\n")) == ("", 1)
    assert message in result.err


def test_the_standards_other_commands(run):
    assert run("--name").out == "layerproof\n"
    assert run("supports --hidden-node-theories").out == "NH\nH\n"
    assert {"Conv", "Gemm", "Relu"} <= set(run("supports --onnx-operators").out.split())


def test_help_does_not_import_torch():
    line = [sys.executable, "-X", "importtime", "-m", "layerproof", "verify", "--help"]
    assert "torch" not in subprocess.run(line, capture_output=True, text=True, check=True).stderr


@pytest.mark.parametrize("workers", [1, 2])
def test_a_bad_row_does_not_end_the_run(run, scores, workers):
    Path("set").mkdir()
    rows = ["sat.vnnlib,20", "gone.vnnlib,20", "sat.vnnlib,soon", "unsat.vnnlib"]
    text = "\ufeffonnx,vnnlib,timeout\r\n\r\n" + "".join(f"../toy.onnx, ../{r}\r\n" for r in rows)
    Path("set/instances.csv").write_bytes(text.encode())
    result = run(f"verify --instances set/instances.csv -o out.csv --workers {workers}", status=2)
    assert "2 of 4 rows could not be run; the first is set/instances.csv, line 4" in result.err
    written = scores("out.csv")
    assert list(written[0]) == ["onnx", "vnnlib", "verdict", "seconds"]
    assert [row["verdict"] for row in written] == ["sat", "error", "error", "unsat"]


def test_timeout_caps_each_rows_limit():
    Path("i.csv").write_text("a.onnx,a.vnnlib,5\na.onnx,a.vnnlib,500\na.onnx,a.vnnlib\n")
    assert [row.limit for row in _instances.read_instances(Path("i.csv"), 100)] == [5, 100, 100]
    assert [row.limit for row in _instances.read_instances(Path("i.csv"), None)] == [5, 500, 60]


@pytest.mark.skipif(sys.platform != "linux", reason="the patch must reach forked workers")
def test_rows_are_saved_as_they_come_and_end_in_order(scores, monkeypatch):
    def hang(network, query, timeout, settings):
        time.sleep(60 if timeout < 1 else 0)
        return decide(network, query, timeout, settings)

    decide, seen = _instances.verify_one, []
    monkeypatch.setattr(_instances, "verify_one", hang)
    monkeypatch.setattr(_instances, "GRACE", 1.5)
    Path("i.csv").write_text("toy.onnx,sat.vnnlib,0.5\ntoy.onnx,unsat.vnnlib,20\n")
    verify_instances("i.csv", "o.csv", None, 2, lambda *_: seen.append(len(scores("o.csv"))))
    assert seen == [1, 2]
    assert [row["verdict"] for row in scores("o.csv")] == ["timed-out", "unsat"]
