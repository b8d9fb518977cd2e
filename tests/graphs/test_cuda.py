"""The same results on a GPU as on the CPU."""

import numpy as np
import pytest
import torch
from graphs import zoo
from torch import nn
from torch_geometric import nn as gnn

import layerproof as lp
from layerproof.errors import ModelError
from layerproof.graphs._mining.explain import explain
from layerproof.graphs._subject import open_subject

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")

DEVICES = ("cpu", "cuda")
SPREADS = "any(neighbour.on = 1) => class = 1"


@pytest.fixture(autouse=True)
def small_pool_and_tf32(monkeypatch):
    monkeypatch.setattr("layerproof.graphs._sampling.CELLS", 12_000)
    matmul = torch.backends.cuda.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    yield
    matmul.fp32_precision = before


def tangles(count, mixed=False):
    random = np.random.default_rng(0)
    return [zoo.tangle(random, mixed, most=9) for _ in range(count)]


class Scaled(nn.Module):
    """With a tensor that is a plain attribute, which `to` does not move."""

    def __init__(self):
        super().__init__()
        self.inner, self.scale = zoo.spreading(), torch.ones(1)

    def forward(self, x, edge_index):
        return self.inner(x * self.scale, edge_index)


@pytest.mark.parametrize("pool", [None, "mean"])
def test_outputs_are_exact_despite_tf32_and_autocast(pool):
    model, graphs = zoo.Stack("gine", ["sum", "max"], 2, 1, 256, pool=pool), tangles(60, True)
    with torch.autocast("cuda"):
        ours, theirs = (open_subject(model, graphs, device=name) for name in (None, "cpu"))
        outputs = [each.model.predict(each.graphs) for each in (ours, theirs)]
    assert all(weight.is_cuda for weight in ours.model.module.parameters())
    assert abs(outputs[0] - outputs[1]).max() < 1e-5 * abs(outputs[1]).max()
    assert torch.backends.cuda.matmul.fp32_precision == "tf32"


def test_the_explainer():
    model, masks = zoo.Stack("sage", ["sum", "sum"], 2, width=16, pool="sum"), []
    for device in DEVICES:
        subject = open_subject(model, tangles(40, True), device=device)
        graphs = subject.graphs.keep(edges=np.not_equal(*subject.graphs.edge_index))
        masks.append(explain(subject.model, subject.domain.head, graphs, seed=0))
    assert np.quantile(abs(masks[0] - masks[1]), 0.95) < 1e-3


def test_inference():
    ours, theirs = (
        lp.infer_graph_properties(Scaled(), tangles(60), schema=zoo.FLAG, budget=600, device=name)
        for name in DEVICES
    )
    assert [found.status for found in ours] == ["proved"] * 3
    assert ours.to_json() == theirs.to_json()


def test_inference_of_a_regression():
    model = zoo.Function(lambda x, e, layer: 2 * x + layer(x, e), gnn.SimpleConv("max"))
    ours, theirs = (
        lp.infer_graph_properties(model, tangles(60), schema=zoo.FLAG, budget=600, device=name)
        for name in DEVICES
    )
    assert len(ours)
    assert str(ours) == str(theirs)


@pytest.mark.parametrize("home", DEVICES)
@pytest.mark.parametrize(("claim", "status"), [("y[0] < 1000", "proved"), ("y[0] > 9", "refuted")])
def test_proofs_leave_the_model_where_it_is(home, claim, status):
    model = zoo.Stack("sage", ["max"], 1, width=64).to(home).train()
    ours, theirs = (
        lp.prove_graph_property(model, f"true => {claim}", schema=zoo.FLAG, device=name)
        for name in DEVICES
    )
    assert ours.status == status
    assert ours == theirs
    assert model.training
    assert all(w.device.type == home and w.requires_grad for w in model.parameters())


def test_a_model_that_only_runs_on_the_cpu():
    model = zoo.gathering("max", lambda x, near: near - 0.5 + torch.zeros(x.size(0), 1))
    found = lp.prove_graph_property(model, SPREADS, schema=zoo.FLAG)
    assert found.status == "proved"
    assert any("the CPU was used" in note for note in found.notes)
    with pytest.raises(ModelError, match="does not run on cuda"):
        lp.prove_graph_property(model, SPREADS, schema=zoo.FLAG, device="cuda")
