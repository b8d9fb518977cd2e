import json
from pathlib import Path

import numpy as np
import pytest
import torch
from graphs import zoo
from torch_geometric.data import Batch

MODELS = """
from graphs.zoo import Stack, gathering, spreading

def diluted():
    return gathering("mean", lambda x, near: near - 0.3)

def other():
    return Stack("sage", ["max"], 1)
"""


@pytest.fixture
def batch(run, monkeypatch):
    monkeypatch.setattr("layerproof.graphs._sampling.CELLS", 12_000)
    random = np.random.default_rng(0)
    found = Batch.from_data_list([zoo.tangle(random) for _ in range(60)])
    np.savez("graphs.npz", x=found.x, edge_index=found.edge_index, batch=found.batch)
    Path("models.py").write_text(MODELS)
    Path("schema.toml").write_text('inputs = [{ name = "visited", type = "binary" }]')
    return found


def test_infer_and_match(run, batch, scores):
    out = run(
        "graphs infer models.py:spreading --data graphs.npz --schema schema.toml -o p.json"
        " --draw p.svg"
    ).out
    assert "proved: self.visited = 0 and all(neighbour.visited = 0) => class = 0" in out
    assert Path("p.svg").read_text().startswith("<svg")
    assert [each["status"] for each in json.loads(Path("p.json").read_text())["properties"]] == [
        "proved"
    ] * 3
    run("graphs match models.py:spreading graphs.npz --properties p.json -o matches.csv")
    rows = scores("matches.csv")
    assert [int(row["conclusion"]) for row in rows] == zoo.run(zoo.spreading(), batch).argmax(
        1
    ).tolist()
    assert [int(row["graph"]) for row in rows] == batch.batch.tolist()
    assert (
        "other weights"
        in run("graphs match models.py:other graphs.npz --properties p.json -o m.csv", 2).err
    )


def test_prove(run, batch):
    line = "graphs prove models.py:diluted 'any(neighbour.visited = 1) => class = 1'"
    out = run(f"{line} --max-degree 3").out
    assert out.startswith("proved\n")
    assert "degree at most 3. Nodes: visited 0 or 1" in out
    assert run(line).out.startswith("refuted\n")
    found = json.loads(run(f"{line} --json").out)["counterexample"]
    model = zoo.gathering("mean", lambda x, near: near - 0.3)
    outputs = model(torch.tensor(found["x"]), torch.tensor(found["edge_index"]))[found["node"]]
    assert outputs.tolist() == found["outputs"]
    assert outputs.argmax() == 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("infer models.py:spreading --data absent.npz", "no such file"),
        ("infer models.py:spreading --data schema.toml", "a TU folder"),
        ("infer models.py:spreading --data graphs.npz -o graphs.npz", "one of the inputs"),
        ("infer models.py:spreading --data graphs.npz --task link", "link prediction"),
        (
            "prove models.py:spreading 'self.visted = 1 => class = 1' --schema schema.toml",
            "'visited'",
        ),
        ("prove models.py:spreading 'true => class = 1' --max-nodes 3", "graph-level"),
        ("prove models.py:spreading 'true => class = 1' --timeout 0", "more than zero"),
    ],
)
def test_bad_input(run, batch, line, message):
    assert message in run(f"graphs {line}", 2).err
