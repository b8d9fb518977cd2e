from pathlib import Path

import pytest
from graphs import zoo
from typer.testing import CliRunner

import layerproof as lp
from layerproof.cli._graphs import app

MODEL, DATA = "graphs.zoo:spreading", "data.py:graphs"
COMMANDS = {
    "infer": ["infer", MODEL, "--data", DATA],
    "prove": ["prove", MODEL, "any(neighbour.x[0] = 1) => class = 1"],
}
GRAPHS = """
import numpy as np
from graphs import zoo

def graphs():
    return [zoo.tangle(np.random.default_rng(seed)) for seed in range(60)]
"""


@pytest.fixture(params=COMMANDS)
def run(request, tmp_path, monkeypatch):
    monkeypatch.setattr("layerproof.graphs._sampling.CELLS", 3000)
    monkeypatch.chdir(tmp_path)
    Path("data.py").write_text(GRAPHS)
    command = COMMANDS[request.param]
    return lambda *more: CliRunner().invoke(app, [*command, *more], catch_exceptions=False)


def test_a_report_on_a_named_device(run):
    assert "Saved page.html" in run("--report", "page.html", "--device", "cpu").output
    assert "proved" in Path("page.html").read_text(encoding="utf-8").lower()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--report", "absent/page.html"], "its folder does not exist"),
        (["--report", "same", "--draw", "./same"], "two outputs"),
        (["--device", "cuda:99"], "no device 'cuda:99'"),
    ],
)
def test_bad_options_are_refused_before_the_model_is_run(run, monkeypatch, options, message):
    monkeypatch.setattr(zoo.Function, "forward", lambda self, x, edge_index: pytest.fail("ran"))
    with pytest.raises(lp.LayerproofError, match=message):
        run(*options)
