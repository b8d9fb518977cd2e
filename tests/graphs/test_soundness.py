"""Models and properties that come close to a false proof, or to a false counterexample."""

import math
from fractions import Fraction

import pytest
import torch
from graphs import zoo
from torch import nn, relu
from torch_geometric import nn as gnn

import layerproof as lp
from layerproof.data import Feature, Schema
from layerproof.errors import DataError
from layerproof.graphs._logic.language import parse
from layerproof.graphs._logic.text import write
from layerproof.graphs._subject import open_subject

SPREADS = "any(neighbour.on = 1) => class = 1"


@pytest.fixture(autouse=True)
def small_pool(monkeypatch):
    monkeypatch.setattr("layerproof.graphs._sampling.CELLS", 3000)


def prove(model, text=SPREADS, schema=zoo.FLAG, **options):
    return lp.prove_graph_property(model, text, schema=schema, timeout=5, **options)


def scores(lead):
    return torch.cat([0 * lead, lead], -1)


def harmed(harm):
    return zoo.Function(
        lambda x, e, layer: scores(layer(x, e) - 0.5 - harm(x, e)), gnn.SimpleConv("max")
    )


@pytest.mark.parametrize(
    "harm",
    [
        lambda x, e: max(0.0, 1e-5 * x.size(0) - 1),
        lambda x, e: 1 - min(1.0, 1e5 / x.size(0)),
        lambda x, e: 9 * (math.log(x.size(0)) > 12),
        lambda x, e: 9 * (e.shape.numel() > 10**6),
        lambda x, e: 9 * (len(range(e.size(1))) > 10**6),
        lambda x, e: 9 * (torch.zeros(x.shape).size(0) > 10**6),
        lambda x, e: 9 * (1.0 * x.size(0) < 2),
    ],
)
def test_sizes_that_escape_into_plain_numbers(harm):
    assert prove(harmed(harm)).status != "proved"


@pytest.mark.parametrize(
    "near",
    [
        lambda x, e, layer: layer(x, e[:, :100_000]),
        lambda x, e, layer: layer(x, e[..., :100_000]),
        lambda x, e, layer: layer(x[:100_000], e),
    ],
)
def test_a_cap_on_the_rows(near):
    model = zoo.Function(lambda *given: scores(near(*given) - 0.5), gnn.SimpleConv("max"))
    assert prove(model).status == "unknown"


def test_an_axis_of_one_node_that_is_squeezed_away():
    def lone(x, e):
        block = (x[:, :, None, None] * torch.tensor([[0.0, 0], [9, 0]])).squeeze()
        return block.select(1, 0)[..., 1].reshape(-1, 1)

    model = harmed(lone)
    assert zoo.run(model, zoo.graph([1], [(0, 0)])).argmax() == 0
    assert prove(model).status != "proved"


class Tiring(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.layer, self.kind = gnn.SimpleConv("max"), kind
        self.calls, self.log, self.seen = 0, [], torch.zeros(1)

    def forward(self, x, edge_index):
        lead = self.layer(x, edge_index) - 0.5
        if self.kind == "number":
            self.calls += 1
        elif self.kind == "list":
            self.log.append(None)
        elif self.kind == "tensor":
            lead, self.seen = lead - relu(self.seen - 1e7), self.seen + x.sum(0)
        else:
            self.seen = lead
        return scores(lead - 9 * (self.calls + len(self.log) > 10**4))


@pytest.mark.parametrize("kind", ["number", "list", "tensor"])
def test_state(kind):
    assert prove(Tiring(kind)).status == "unknown"


def test_a_result_that_is_only_kept_is_no_state():
    assert prove(Tiring("kept")).status == "proved"


class Weighted(nn.Module):
    def __init__(self, use):
        super().__init__()
        self.layer, self.use = gnn.SimpleConv("max"), use

    def forward(self, x, edge_index, edge_weight=None):
        weight = None if edge_weight is None else self.use(edge_weight)
        return scores(self.layer(x, edge_index, weight) - 0.5)


def weighted(weight):
    data = zoo.graph([0, 1], [(1, 0)])
    data.edge_weight = torch.tensor([weight])
    return data


def test_a_proof_without_edge_weights_is_not_applied_to_graphs_with_them():
    found = prove(Weighted(lambda weight: weight))
    assert found.status == "proved"
    with pytest.raises(DataError, match="edge features"):
        found.match(weighted(0.1))
    assert prove(Weighted(lambda _: None)).match(weighted(0.1))[0]


def test_edge_features_that_matter_only_in_a_few_graphs():
    model = Weighted(lambda weight: 1 - (weight > 5).float())
    graphs = [weighted(9.0 if at == 70 else 1.0) for at in range(200)]
    assert lp.prove_graph_property(model, SPREADS, graphs, schema=zoo.FLAG).status == "refuted"


@pytest.mark.parametrize(
    "premise", ["self.k / 10 > 0.3", "0.1 * self.k + 0.2 * degree > 0.3 and degree = 0"]
)
def test_decimal_weights_are_exact_on_whole_features(premise):
    schema = Schema((Feature("k", type="integer", lower=Fraction(0), upper=Fraction(9)),))
    found = prove(zoo.gathering("max", lambda x, _: x - 3.5), f"{premise} => class = 1", schema)
    assert found.status != "refuted"
    assert found.match(zoo.graph([3, 4])).tolist() == [False, True]


def test_a_small_logit_is_not_taken_for_a_probability():
    model = zoo.Function(lambda x, e, layer: 0.3 * layer(x, e) - 0.1, gnn.SimpleConv("max"))
    assert prove(model, "true => class = 0").status == "refuted"


def test_a_softmax_may_round_its_lowest_outputs_to_a_tie():
    model = zoo.Function(lambda x, e: (0 * x + torch.tensor([0.0, -200, -300])).softmax(1))
    found = prove(model, "true => class != 1", Schema(zoo.FLAG.inputs, prediction="lowest"))
    assert found.status != "proved"


@pytest.mark.parametrize(
    ("name", "pool", "text"),
    [
        ("degree", None, "any(self.count(true) >= 2) and self.degree = 1 => class = 1"),
        ("degree", None, "match(a -> self: a.count(true) + a.degree >= 2) => class = 1"),
        ("count", None, "any(self.count(neighbour.count = 1) >= 2) => class = 1"),
        ("nodes", "max", "any(graph.count(true) >= 2) => class = 1"),
        ("on", "max", "any(match(a -> b: any(node.on = 1))) => class = 1"),
    ],
)
def test_names_that_clash_are_read_back_as_written(name, pool, text):
    schema = Schema((Feature(name, type="binary"),))
    model = zoo.Stack("sage", ["max"], 1, outputs=1, pool=pool)
    domain = open_subject(model, None, schema).domain
    sides = parse(text, domain)
    assert parse(" => ".join(write(side, domain) for side in sides), domain) == sides


def test_a_counterexample_has_the_precision_of_its_model():
    for dtype in (torch.float32, torch.float64):
        model = zoo.Stack("gine", ["sum"], 2, 1).to(dtype)
        found = prove(model, "any(edge.heavy = 1) => y[0] > 1000", zoo.MIXED)
        graph = found.counterexample.graph
        assert (graph.x.dtype, graph.edge_attr.dtype) == (dtype, dtype)
        outputs = zoo.run(model, graph)[found.counterexample.node]
        assert outputs.tolist() == list(found.counterexample.outputs)
