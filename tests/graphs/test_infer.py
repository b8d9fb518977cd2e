import importlib
import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from graphs import zoo
from torch import relu
from torch_geometric import nn as gnn
from torch_geometric.data import Batch
from torch_geometric.explain import Explainer, GNNExplainer

import layerproof as lp
from layerproof.errors import DataError, StoreError
from layerproof.graphs import GraphProperty
from layerproof.graphs._logic.language import parse
from layerproof.graphs._mining.explain import learn_masks
from layerproof.graphs._mining.survey import reach, survey
from layerproof.graphs._subject import open_subject

EXAMPLE = Path(__file__).parents[2] / "examples" / "graph_algorithms"


@pytest.fixture(autouse=True)
def small_pool(monkeypatch):
    monkeypatch.setattr("layerproof.graphs._sampling.CELLS", 12_000)


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    return importlib.import_module("run")


def tangles(count, mixed=False, seed=0):
    random = np.random.default_rng(seed)
    return [zoo.tangle(random, mixed, most=9) for _ in range(count)]


@pytest.fixture(scope="module")
def spreading():
    return lp.infer_graph_properties(zoo.spreading(), tangles(60), schema=zoo.FLAG)


@pytest.mark.parametrize("name", ["bfs", "bellman_ford", "dfs"])
def test_the_example_recovers_and_proves_the_truth(name, example):
    model, data = example.networks.HAND_BUILT[name](), getattr(example.algorithms, name)
    found = lp.infer_graph_properties(model, data(150), schema=example.schema(name), budget=600)
    assert {each.status for each in found} == {"proved"}
    fresh = Batch.from_data_list(data(100, seed=5))
    assert example.networks.score(model, fresh.to_data_list()) == pytest.approx(
        float(name != "bellman_ford"), abs=1e-6
    )
    texts = (text.format(e=example.TOLERANCE) for text in example.TRUTH[name])
    truths = [GraphProperty(*parse(text, found.domain), "likely", found.domain) for text in texts]
    assert {(x.conclusion, x.match(fresh).tobytes()) for x in truths} == {
        (x.conclusion, x.match(fresh).tobytes()) for x in found
    }


def test_a_rule_that_holds_on_the_data_alone_is_refuted_by_a_real_graph():
    model = zoo.gathering("mean", lambda x, near: x + near - 0.04)
    found = lp.infer_graph_properties(model, tangles(60), schema=zoo.FLAG)
    (refuted,) = (each for each in found if each.status == "refuted")
    assert (str(refuted), refuted.precision) == ("any(neighbour.on = 1) => class = 1", 1)
    graph, node = refuted.counterexample.graph, refuted.counterexample.node
    assert refuted.match(graph)[node]
    assert zoo.run(model, graph)[node].argmax() == 0


def test_bounds_count_graphs(spreading):
    for seen in (each.evidence for each in spreading):
        assert seen.hits == seen.matches > seen.graphs
        assert seen.bound == pytest.approx((0.05 / len(spreading)) ** (1 / seen.graphs))


def test_a_file_keeps_everything_and_refuses_edits_and_other_weights(spreading, tmp_path):
    spreading.save(path := tmp_path / "properties.json")
    loaded = lp.GraphProperties.load(path, zoo.spreading())
    assert loaded.to_json() == spreading.to_json()
    assert np.array_equal(loaded.match(tangles(9, seed=1)), spreading.match(tangles(9, seed=1)))
    with pytest.raises(StoreError, match="other weights"):
        lp.GraphProperties.load(path, zoo.Stack("sage", ["max"], 1))
    with pytest.raises(lp.LayerproofError, match="other outputs with the same weights"):
        lp.GraphProperties.load(path, zoo.spreading("mean"))
    text = path.read_text()
    for changed, message in [
        (text.replace("self.on = 1", "self.on = 0"), "edited"),
        (json.dumps({**json.loads(text), "version": 2}), "upgrade"),
        (text[:99], "not a file of graph properties"),
    ]:
        path.write_text(changed)
        with pytest.raises(StoreError, match=message):
            lp.GraphProperties.load(path)


def test_a_drawing_has_a_circle_for_each_node(spreading):
    circles = ElementTree.fromstring(spreading.draw()).findall(".//{*}circle")
    assert sorted(circle.get("class") for circle in circles) == ["", "absent", *["target"] * 3]


@pytest.mark.parametrize(
    ("premise", "kinds", "dashed"),
    [
        ("match(self -- a, a -- b, b -- self)", ["", "", "target"], 0),
        ("not match(self -> a) and any(neighbour.on)", ["", "absent", "target"], 1),
    ],
)
def test_a_drawn_pattern_holds_the_target(premise, kinds, dashed):
    text = f"{premise} => class = 1"
    found = lp.prove_graph_property(zoo.spreading(), text, schema=zoo.FLAG)
    image = ElementTree.fromstring(found.draw())
    circles, lines = image.findall(".//{*}circle"), image.findall(".//{*}line")
    assert sorted(circle.get("class") for circle in circles) == kinds
    assert sum(line.get("class") == "absent" for line in lines) == dashed
    target = next(circle for circle in circles if circle.get("class") == "target")
    assert (target.get("cx"), target.get("cy")) in [(x.get("x1"), x.get("y1")) for x in lines]


def molecules(count):
    """Trees of three kinds of atom."""
    random, graphs = np.random.default_rng(0), []
    for _ in range(count):
        edges = [(node, random.integers(node)) for node in range(1, 9)]
        x = np.eye(3)[random.choice(3, 9, p=[0.3, 0.3, 0.4])]
        graphs.append(zoo.graph(x, edges + [edge[::-1] for edge in edges]))
    return graphs


class Detector(torch.nn.Module):
    """Class 1 if an atom of kind 1 has two neighbours of kind 2."""

    def __init__(self):
        super().__init__()
        self.layer = gnn.SimpleConv("sum")

    def forward(self, x, edge_index, batch=None):
        found = relu(self.layer(x[:, 2:], edge_index).clamp(max=2) + x[:, 1:2] - 2)
        lead = 4 * gnn.global_max_pool(found, batch) - 2
        return torch.cat([-lead, lead], 1)


def test_a_graph_level_model_gives_its_substructure_and_a_proof():
    graphs = molecules(80)
    found = lp.infer_graph_properties(Detector(), graphs)
    group = "any(node.x[1] = 1 and count(neighbour.x[2] = 1) >= 2)"
    assert {str(each) for each in found} == {f"{group} => class = 1", f"not {group} => class = 0"}
    assert next(each for each in found if each.conclusion == 1).status == "proved"
    assert found.held_out.agreement == 1


def test_the_same_seed_gives_the_same_substructures():
    subject = open_subject(zoo.Stack("sage", ["sum"], 3, pool="sum"), molecules(12))
    runs = []
    for state in (1, 2):
        torch.manual_seed(state)
        runs.append(
            survey(
                subject.model, subject.domain, subject.graphs, np.arange(12), np.zeros(12, int), 0
            )
        )
    assert runs[0] == runs[1]
    assert len(runs[0][0]) > 5


def test_each_mask_in_a_batch_is_the_one_that_pyg_learns_alone():
    model, graphs = zoo.Stack("sage", ["sum"] * 2, 3, width=8, pool="sum"), molecules(2)
    config = {"mode": "multiclass_classification", "task_level": "graph", "return_type": "raw"}
    peer, theirs, starts = (
        Explainer(model, GNNExplainer(), "model", config, edge_mask_type="object"),
        [],
        [],
    )
    for seed, graph in enumerate(graphs):
        torch.manual_seed(seed)
        starts.append(torch.randn(graph.num_edges) * (2 / graph.num_nodes) ** 0.5)
        torch.manual_seed(seed)
        theirs.append(peer(graph.x, graph.edge_index).edge_mask)
    subject = open_subject(model, graphs)
    ours = learn_masks(subject.model, subject.domain.head, subject.graphs, np.concatenate(starts))
    assert np.allclose(ours, np.concatenate(theirs), atol=1e-3)


@pytest.mark.parametrize(("kind", "hops"), [("sage", 2), ("gcn", 3)])
def test_normalising_by_degree_looks_one_hop_further(kind, hops):
    subject = open_subject(zoo.Stack(kind, ["sum"] * 2, 3, width=8), molecules(3))
    assert reach(subject.model, subject.graphs, np.arange(27)) == hops


class Weighted(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = gnn.GraphConv(2, 2)

    def forward(self, x, edge_index, edge_weight):
        return self.layer(x, edge_index, edge_weight) / 9 + torch.stack(
            [0.5 - x[:, 0], x[:, 0] - 0.5], 1
        )


@pytest.mark.parametrize("attention", [True, False])
def test_a_model_that_is_not_piecewise_linear_gets_likely_properties(attention):
    torch.manual_seed(0)
    attending = zoo.Function(
        lambda x, e, gat: gat(x, e) / 9 + (x[:, :1] - 0.5) * torch.tensor([-1, 1]),
        gnn.GATConv(2, 2),
    )
    model = attending if attention else Weighted()
    found = lp.infer_graph_properties(model, tangles(40, mixed=True), budget=2)
    assert {each.conclusion for each in found} == {0, 1}
    assert found.held_out.agreement > 0.9
    assert "proved" not in {each.status for each in found}
    proof = lp.prove_graph_property(
        model, "degree = 0 and self.x[0] = 1 => class = 1", tangles(9, mixed=True)
    )
    assert proof.status == "unknown"
    assert "linear" in proof.reason


@pytest.mark.parametrize("pooled", [False, True])
def test_a_regression_gets_a_linear_model_of_the_surroundings(pooled):
    def value(x, edge_index, layer):
        y = 2 * x[:, :1] + 0.5 * (x if pooled else layer(x, edge_index))[:, 1:]
        return y.sum(0) if pooled else y

    model = zoo.Function(value, gnn.SimpleConv("sum"))
    found = lp.infer_graph_properties(model, tangles(150 if pooled else 50, mixed=True), budget=2)
    fresh = tangles(20, mixed=True, seed=1)
    outputs = torch.cat(
        [zoo.run(model, zoo.graph(g.x.numpy(), g.edge_index.T.numpy())) for g in fresh]
    )
    (linear,) = (x for x in found if str(x).startswith("true => y = ") and "0.5 * sum(" in str(x))
    assert linear.claim.tolerance <= 0.001
    assert linear.holds(fresh, outputs).all()


def test_one_graph_is_split_by_nodes_and_has_no_bound():
    batch = Batch.from_data_list(tangles(30))
    found = lp.infer_graph_properties(
        zoo.spreading(), zoo.graph(batch.x.numpy(), batch.edge_index.T.numpy())
    )
    assert [(each.status, each.evidence.bound) for each in found] == [("proved", None)] * 3
    with pytest.raises(DataError, match="at least 10 nodes"):
        lp.infer_graph_properties(zoo.spreading(), zoo.graph([0, 1], [(0, 1)]))
