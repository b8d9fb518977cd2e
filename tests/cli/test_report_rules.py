import json
import subprocess
import sys
from pathlib import Path

import pytest
from report.pages import Page
from small import random_module, write_nnet

INFER = "rules infer net.nnet --sample 2000 --max-rules 2 --workers 1 -o rules.json"
EXPLAIN = "rules explain net.nnet --input 0.2,0.5,0.1 --workers 1"


@pytest.fixture(autouse=True)
def network(run):
    write_nnet(Path("net.nnet"), random_module([3, 8, 6, 3], seed=3))


def conclusion(path):
    return Page(Path(path).read_text("utf-8")).conclusion


def test_infer_show_and_prove(run):
    assert "Saved infer.html" in run(f"{INFER} --layer 2 --report infer.html").out
    json.loads(run("rules show net.nnet --rules rules.json --report show.html --json").out)
    run("rules prove net.nnet --rules rules.json --workers 1 --report prove.html")
    assert "2 rules about the model are proved" in conclusion("infer.html")
    assert conclusion("infer.html") == conclusion("show.html") == conclusion("prove.html")


def test_explain(run):
    json.loads(run(f"{EXPLAIN} --report why.html --json").out)
    assert "proved to imply class" in conclusion("why.html")


@pytest.mark.parametrize(
    ("command", "path", "message"),
    [
        (INFER, "absent/page.html", "its folder does not exist"),
        (INFER, "net.nnet", "is one of the inputs"),
        (INFER, "./rules.json", "is also another output"),
        (f"{EXPLAIN} --picture why.png", "why.png", "is also another output"),
        ("rules show net.nnet --rules old.json", "old.json", "is one of the inputs"),
        ("rules prove net.nnet --rules old.json", "old.json", "is one of the inputs"),
    ],
)
def test_the_path_is_checked_before_any_work(run, command, path, message):
    Path("old.json").write_text("kept")
    assert message in run(f"{command} --report {path}", 2).err
    assert {each.name for each in Path().iterdir()} == {"net.nnet", "old.json"}
    assert Path("old.json").read_text() == "kept"


def test_help_imports_nothing_heavy():
    line = [sys.executable, "-X", "importtime", "-m", "layerproof", "rules", "explain", "--help"]
    result = subprocess.run(line, capture_output=True, text=True, check=True)
    imported = {row.rpartition("|")[2].strip() for row in result.stderr.splitlines()}
    assert "--report" in result.stdout
    assert not imported & {"torch", "matplotlib", "jinja2"}
