import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import layerproof as lp


@pytest.mark.parametrize("command", ["", "guard", "guard fit", "layers", "demo", "rules infer"])
def test_help_does_not_import_torch(command):
    line = [sys.executable, "-X", "importtime", "-m", "layerproof", *command.split(), "--help"]
    result = subprocess.run(line, capture_output=True, text=True, check=True)
    imported = {row.rpartition("|")[2].strip() for row in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "numpy"}


def test_version(run):
    assert run("--version").out.strip() == lp.__version__


def test_the_demo_rejects_mistakes_and_its_suggested_command_runs(run, monkeypatch):
    out, _, report = run("demo -o demo").out.partition("Open the report in a browser: ")
    assert Path(report.strip()) == Path("demo/digits_report.html")
    assert "at most 2% of accepted inputs are wrong" in out
    assert Path("demo/digits_scores.csv").read_text().count("low score") > 10
    monkeypatch.chdir("demo")
    suggested, proving = map(shlex.split, out.replace("\\\n", "").split("  layerproof ")[1:])
    assert re.search(r"Proved [1-9]\d* rules", out)
    assert " proved" in run(shlex.join(proving)).out
    result = json.loads(run(f"{shlex.join(suggested)} --json").out)
    assert result["guard"]["error"] < (1 - result["accuracy"]) / 2
    assert f"{result['guard']['auroc']:.4f}" in out
