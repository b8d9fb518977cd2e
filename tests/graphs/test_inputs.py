import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
import torch
from graphs import zoo
from torch import nn
from torch_geometric import nn as gnn
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.datasets import TUDataset
from torch_geometric.loader import DataLoader

from layerproof.data import Feature, Schema
from layerproof.errors import DataError, LayerproofError, ModelError
from layerproof.graphs._read import read_graphs
from layerproof.graphs._subject import open_subject

GRAPHS = [zoo.tangle(np.random.default_rng(seed), mixed=True) for seed in range(5)]
BATCH = Batch.from_data_list(GRAPHS)
EDGE_PTR = np.cumsum([0, *(graph.num_edges for graph in GRAPHS)])
LOCAL = torch.cat([graph.edge_index for graph in GRAPHS], 1)


def same(graphs, batch):
    pairs = (
        (graphs.x, batch.x),
        (graphs.edge_index, batch.edge_index),
        (graphs.batch, batch.batch),
    )
    return all(np.array_equal(*pair) for pair in pairs)


@pytest.mark.parametrize("source", [GRAPHS, BATCH, DataLoader(GRAPHS, 2)], ids=type)
def test_pyg_objects(source):
    (graphs,) = read_graphs(source)
    assert same(graphs, BATCH)
    assert np.array_equal(graphs.edge_attr, BATCH.edge_attr)


@pytest.mark.parametrize(
    "arrays",
    [
        {"edge_index": BATCH.edge_index, "batch": BATCH.batch},
        {"edge_index": BATCH.edge_index, "ptr": BATCH.ptr, "edge_ptr": EDGE_PTR},
        {"edge_index": LOCAL.numpy().astype(np.int16), "node_ptr": BATCH.ptr, "edge_ptr": EDGE_PTR},
    ],
)
def test_npz(arrays, tmp_path):
    np.savez(tmp_path / "graphs.npz", x=BATCH.x, **arrays)
    assert same(read_graphs(tmp_path / "graphs.npz")[0], BATCH)


def test_a_tu_folder_is_read_as_the_model_needs_and_nothing_is_written(tmp_path):
    files = {
        "A": "1, 2\n2, 1\n3, 4\n4, 3\n",
        "graph_indicator": "1\n1\n2\n2\n",
        "graph_labels": "1\n-1\n",
        "node_labels": "0\n1\n2\n1\n",
        "node_attributes": "0.5\n1.5\n2.5\n3.5\n",
    }
    (raw := tmp_path / "TOY" / "raw").mkdir(parents=True)
    for name, text in files.items():
        (raw / f"TOY_{name}.txt").write_text(text)
    found = [open_subject(zoo.Stack("sage", ["sum"], n, pool="sum"), raw.parent) for n in (3, 4)]
    assert [path.name for path in raw.parent.iterdir()] == ["raw"]
    assert [subject.domain.nodes.one_hot for subject in found] == [((0, 1, 2),), ((1, 2, 3),)]
    for subject, attributes in zip(found, (False, True), strict=True):
        dataset = TUDataset(tmp_path, "TOY", use_node_attr=attributes)
        assert same(subject.graphs, Batch.from_data_list(list(dataset)))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([], "no graphs"),
        ("absent.npz", "no such file"),
        ([np.zeros(3)], "found ndarray"),
        (HeteroData(), "heterogeneous"),
        (Data(BATCH.x, BATCH.edge_index, edge_label_index=BATCH.edge_index), "link prediction"),
        (zoo.graph([0, 1], [(0, 2)]), "outside 0 to 1"),
        (Data(torch.ones(3, 1), torch.zeros(3, 2).long()), r"shape \(2, edges\)"),
        ([GRAPHS[0], zoo.graph([0])], "differ in their numbers"),
        (zoo.graph([0, np.inf], [(0, 1)]), "NaN or infinite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_graphs(source, message):
    with pytest.raises(DataError, match=message):
        open_subject(zoo.spreading(), source)


class TakesData(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, data):
        return self.inner(data.x, data.edge_index, data.edge_attr, data.batch)


class Reordered(TakesData):
    def forward(self, x, batch, e, edge_index):
        return self.inner(x, edge_index, e, batch)


class OneAtATime(TakesData):
    def forward(self, x, edge_index, edge_attr):
        return self.inner(x, edge_index, edge_attr)[0]


@pytest.mark.parametrize("wrapper", [TakesData, Reordered, OneAtATime])
def test_ways_to_call_a_model(wrapper):
    inner = zoo.Stack("gine", ["sum"], 2, 1, pool="mean")
    subject = open_subject(wrapper(inner), GRAPHS)
    expected = np.concatenate([zoo.run(inner, graph) for graph in GRAPHS])
    assert np.allclose(subject.model.predict(subject.graphs), expected, atol=1e-6)
    assert (subject.model.task, subject.model.batches) == ("graph", wrapper is not OneAtATime)


def test_edge_features_that_the_model_ignores_are_left_out():
    assert not open_subject(TakesData(zoo.Stack("sage", ["sum"], 2)), GRAPHS).domain.edges.columns


def test_a_schema_scales_features_and_must_fit_the_graphs():
    model = zoo.Function(lambda x, _: x)
    scaled = Feature(
        "metres", lower=Fraction(0), upper=Fraction(9), mean=Fraction(1), std=Fraction(2)
    )
    subject = open_subject(
        model, zoo.graph([5, 9]), Schema((scaled,), (Feature("y", std=Fraction(10)),))
    )
    assert subject.model.predict(subject.graphs).ravel().tolist() == [20, 40]
    with pytest.raises(DataError, match="does not allow"):
        open_subject(model, zoo.graph([5, 10]), Schema((scaled,)))


def test_the_members_of_a_one_hot_group_are_binary_whatever_their_type():
    features = tuple(Feature(name, lower=Fraction(0), upper=Fraction(1)) for name in "ab")
    schema = Schema(features, one_hot=(frozenset([0, 1]),))
    nodes = open_subject(zoo.Function(lambda x, _: x), None, schema).domain.nodes
    assert nodes.contains(np.array([[0, 1], [0.5, 0.5], [1, 1]])).tolist() == [True, False, False]


class Typed(nn.Module):
    def forward(self, x_dict, edge_index_dict):
        return x_dict


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Typed(), "heterogeneous"),
        (gnn.GAE(gnn.GCNConv(2, 2)), "link-prediction"),
        (zoo.Function(lambda x, e: (x[e[0]] * x[e[1]]).sum(1)), "link-prediction"),
        (zoo.Function(lambda x, e: x @ x.T), "link-prediction"),
        (zoo.Function(lambda x, e: (x, x)), "returns a tuple"),
        (zoo.Function(lambda x, e: x + torch.rand(1)), "other outputs each time"),
        (zoo.Stack("sage", ["sum"], 7), "failed on a graph with 2 node features"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_models(model, message):
    with pytest.raises(ModelError, match=message):
        open_subject(model, GRAPHS)


def test_a_task_that_the_outputs_contradict():
    with pytest.raises(LayerproofError, match="a row for each node, not for each graph"):
        open_subject(zoo.spreading(), zoo.graph([0, 1]), task="graph")


def test_without_the_extra_the_message_says_how_to_install_it():
    code = (
        "import sys, layerproof; sys.modules['rustworkx'] = None; layerproof.infer_graph_properties"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install '.[graphs]'" in result.stderr


def test_a_device_that_the_model_fails_on_is_given_up_unless_it_was_named(monkeypatch):
    monkeypatch.setattr("layerproof.graphs._subject.pick_device", lambda _: torch.device("meta"))
    model = zoo.Stack("sage", ["sum"], 2)
    subject = open_subject(model, GRAPHS, device=None)
    assert subject.model.device.type == "cpu"
    assert "the CPU was used" in subject.notes[0]
    with pytest.raises(ModelError, match="does not run on meta"):
        open_subject(model, GRAPHS, device="meta")
    assert all(weight.is_cpu and weight.requires_grad for weight in model.parameters())
