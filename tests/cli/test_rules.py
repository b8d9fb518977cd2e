import json
import signal
from pathlib import Path

import numpy as np
import pytest
from small import random_module, uniform, write_nnet
from small import run as forward

from layerproof.rules import _infer

SCHEMA = """
inputs = [{ name = "speed", unit = "m/s" }, { name = "angle" }, { name = "height" }]
outputs = [{ name = "[red]stay" }, { name = "left" }, { name = "right" }]
"""
INFER = "rules infer net.nnet --max-rules 4 --budget 60 --workers 1 -o rules.json"
X = uniform(300, 3, seed=1)


@pytest.fixture
def module(run):
    module = random_module([3, 8, 6, 3], seed=3)
    write_nnet(Path("net.nnet"), module)
    Path("schema.toml").write_text(SCHEMA)
    rows = [f"=row{at},{c},{a},{b}" for at, (a, b, c) in enumerate(X)]
    Path("x.csv").write_text("\n".join(["id,Height,speed,angle", *rows, "bad,1,,1"]))
    return module


def test_infer_match_prove_and_export(run, module, scores):
    out = run(f"{INFER} --data x.csv --schema schema.toml --region '-0.9 <= speed'").out
    assert "4 proved" in out
    assert "-0.9 <= speed <= 1 m/s" in out
    assert "class = [red]stay" in out
    run("rules match net.nnet x.csv --rules rules.json -o matches.csv")
    rows = scores("matches.csv")
    assert (rows[0]["id"], list(rows[-1].values())) == ("'=row0", ["bad", "", "", ""])
    matched = [at for at, row in enumerate(rows) if row["rule"]]
    assert len(matched) > 60
    assert [int(rows[at]["conclusion"]) for at in matched] == forward(module, X[matched]).argmax(
        1
    ).tolist()
    assert X[matched, 0].min() >= -0.9
    assert "4 proved" in run("rules prove net.nnet --rules rules.json").out
    run("rules export net.nnet --rules rules.json -o queries")
    assert "4 unsat" in run("verify --instances queries/rules.csv -o verdicts.csv").out
    fields = json.loads(Path("rules.json").read_text())
    fields["rules"][0]["conditions"] = []
    Path("rules.json").write_text(json.dumps(fields))
    assert "edited" in run("rules show net.nnet --rules rules.json").out
    checked = json.loads(run("rules prove net.nnet --rules rules.json --json", status=1).out)
    assert checked["rules"][0]["status"] == "refuted"


def test_the_four_applications(run, module, scores):
    np.save("x.npy", X)
    Path("r.vnnlib").write_text(
        "".join(f"(declare-const X_{at} Real)(assert (<= X_{at} 0.95))" for at in range(3))
    )
    fields = json.loads(run(f"{INFER} --sample 2000 --layer 2 --region r.vnnlib --json").out)
    assert fields["region"] == {"lower": [-1, -1, -1], "upper": [0.95, 0.95, 0.95]}
    assert (
        json.loads(run("rules distill net.nnet x.npy --rules rules.json -o p.csv --json").out)[
            "agreement"
        ]
        == 1
    )
    assert [int(row["prediction"]) for row in scores("p.csv")] == forward(module, X).argmax(
        1
    ).tolist()
    assert (
        "adversarial"
        in run("rules attack net.nnet x.npy --rules rules.json --epsilon 0.05 -o a.npz").out
    )
    found = np.load("a.npz")
    assert len(found["x"]) > 10
    assert (
        forward(module, found["x"]).argmax(1) != forward(module, found["original"]).argmax(1)
    ).all()
    out = run("rules explain net.nnet x.csv --row 2 --schema schema.toml --picture box.png").out
    assert "<= speed <=" in out.partition("Proved for this box")[2]
    assert Path("box.png").read_bytes().startswith(b"\x89PNG")
    explained = json.loads(run("rules explain net.nnet --input=-0.5,0.1,0.2 --json").out)
    box = " and ".join(
        f"{a} <= x[{at}] <= {b}"
        for at, (a, b) in enumerate(zip(*explained["box"].values(), strict=True))
    )
    line = f"rules decompose net.nnet --post {explained['conclusion']} --timeout 60 --region"
    assert run(f"{line} '{box}'").out.startswith("proved")
    assert run(f"{line} '-1 <= x <= 1'").out.startswith("refuted")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (INFER, "either --data or --sample"),
        (f"{INFER} --sample 99 --layer 7", "no ReLU layer 7"),
        (f"{INFER} --sample 99 --region 'x[0] >= 2'", "leaves no value for x[0]"),
        (f"{INFER} --sample 99 --post 'y[9] > 0'", "no element"),
        (f"{INFER} --data x.csv --features speed", "takes inputs of shape (3,)"),
        ("rules infer net.nnet --sample 9 -o net.nnet", "is one of the inputs"),
        ("rules match net.nnet x.csv --rules none.json -o m.csv", "cannot be read"),
        ("rules prove net.nnet --rules schema.toml", "not a file of rules"),
        ("rules explain net.nnet x.csv --row 999", "no row 999"),
        ("rules explain net.nnet x.csv --row 300", "finite"),
        ("rules explain net.nnet --input a,b", "takes numbers"),
        ("rules decompose net.nnet --region 'y[0] > 0' --post 0", "cannot speak of the outputs"),
    ],
)
def test_bad_input_exits_with_2(run, module, line, message):
    assert message in run(line, status=2).err


@pytest.mark.parametrize("stage", ["mine", "_best"])
def test_it_saves_when_it_is_asked_to_end_twice(run, module, monkeypatch, stage):
    def signalling(function):
        def call(*arguments):
            signal.raise_signal(signal.SIGTERM)
            return function(*arguments)

        return call

    before = signal.getsignal(signal.SIGTERM), signal.getsignal(signal.SIGINT)
    for name in {stage, "_best"}:
        monkeypatch.setattr(_infer, name, signalling(getattr(_infer, name)))
    assert "Interrupted" in run(f"{INFER} --sample 2000 --no-prove --precision 0.8").out
    assert bool(json.loads(Path("rules.json").read_text())["rules"]) == (stage == "_best")
    assert (signal.getsignal(signal.SIGTERM), signal.getsignal(signal.SIGINT)) == before


def test_a_tables_header_names_the_inputs(run, module):
    line = f"{INFER} --data x.csv --features speed,angle,height --region 'angle <= 0.5' --no-prove"
    assert "-1 <= angle <= 0.5" in run(line).out
