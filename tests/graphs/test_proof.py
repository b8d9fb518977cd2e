import pytest
import torch
from graphs import planted, zoo
from torch import nn, relu
from torch_geometric import nn as gnn
from torch_geometric.utils import add_self_loops, degree, scatter

import layerproof as lp
from layerproof.graphs._proof.attack import Attack

SPREADS = "any(neighbour.on = 1) => class = 1"
STAYS = "self.on = 0 and all(neighbour.on = 0) => class = 0"


@pytest.fixture(autouse=True)
def without_luck(monkeypatch):
    """No sampled graph may refute a property, so that the proof alone must notice."""
    search = Attack.search
    monkeypatch.setattr(
        Attack, "search", lambda self, f, d, among=None: among and search(self, f, d, among)
    )
    monkeypatch.setattr("layerproof.graphs._sampling.CELLS", 3000)


def prove(model, text, schema=zoo.FLAG, **options):
    found = lp.prove_graph_property(model, text, schema=schema, timeout=20, **options)
    assert (found.status == "refuted") == (found.counterexample is not None)
    if witness := found.counterexample:
        graph, at = witness.graph, witness.node or 0
        assert found.match(graph).any() if witness.node is None else found.match(graph)[at]
        assert not found.holds(graph, zoo.run(model, graph))[at]
    return found


def leading(function, *layers):
    def scores(x, edge_index, *own):
        lead = function(x, edge_index, *own)
        return torch.cat([0 * lead, lead], -1)

    return zoo.Function(scores, *layers)


@pytest.mark.parametrize("seed", range(7))
def test_no_planted_graph_is_missed(seed):
    for question, decision in planted.trials(seed, 2, 0.15):
        assert decision.answer != "none", question


@pytest.mark.parametrize("aggr", ["max", "sum"])
@pytest.mark.parametrize("text", [SPREADS, STAYS])
def test_maxima_and_signs_need_no_degree(aggr, text):
    found = prove(zoo.spreading(aggr), text)
    assert (found.status, found.domain.max_degree, found.domain.directed) == ("proved", None, True)


def test_a_mean_fails_from_the_degree_that_dilutes_it():
    model = zoo.gathering("mean", lambda x, near: near - 0.13)
    assert prove(model, SPREADS, max_degree=7).status == "proved"
    assert len(prove(model, SPREADS, max_degree=8).counterexample.x) == 9
    assert prove(model, SPREADS).status == "refuted"
    assert prove(model, STAYS).status == "proved"


def test_a_sum_that_fails_at_one_count_only():
    model = zoo.gathering(
        "sum", lambda x, near: near.clamp(max=1) - 0.5 - relu(1 - (near - 37).abs())
    )
    assert prove(model, SPREADS, max_degree=36).status == "proved"
    assert len(prove(model, SPREADS).counterexample.x) == 38


def test_a_sum_that_fails_beyond_all_that_is_tried_is_not_proved():
    found = prove(
        zoo.gathering("sum", lambda x, near: near.clamp(max=1) - 0.5 - relu(near - 1e5)), SPREADS
    )
    assert found.status == "unknown"
    assert "--max-degree" in found.reason


def test_a_node_with_no_neighbours_gets_zero_under_max():
    model = leading(lambda x, e, layer: layer(x + 1, e) - 0.5, gnn.SimpleConv("max"))
    assert prove(model, "true => class = 1").counterexample.edges == ()
    assert prove(model, "degree >= 1 => class = 1").status == "proved"


def test_a_narrow_window_of_a_real_feature_is_found():
    def lead(x, edge_index, layer):
        return 0.5 - layer(relu(1 - 1e4 * (x[:, 1:] - 0.777).abs()), edge_index)

    model, schema = leading(lead, gnn.SimpleConv("max")), lp.Schema(zoo.MIXED.inputs[:2])
    assert prove(model, "true => class = 1", schema).status == "refuted"
    assert prove(model, "all(neighbour.size < 0.77) => class = 1", schema).status == "proved"


def test_undirected_graphs_allow_more_and_the_domain_says_so():
    """Two steps from a node lead back to it, but only if edges go both ways."""
    model = leading(lambda x, e, layer: layer(layer(x, e), e) - 0.5, gnn.SimpleConv("max"))
    text = "self.on = 1 and degree >= 1 => class = 1"
    assert prove(model, text).status == "refuted"
    found = prove(model, text, directed=False)
    assert (found.status, found.domain.directed) == ("proved", False)
    assert not found.match(zoo.graph([1, 0], [(1, 0)])).any()
    assert prove(model, "all(all(neighbour.on = 0)) => class = 0").status == "proved"


def test_counts_are_of_distinct_edges():
    model = zoo.gathering("sum", lambda x, near: near - 1.5)
    assert prove(model, "count(neighbour.on = 1) >= 2 => class = 1").status == "proved"
    assert prove(model, "count(neighbour.on = 1) <= 1 => class = 0").status == "proved"
    assert (
        prove(model, "any(neighbour.on = 1) and any(neighbour.on > 0) => class = 1").status
        == "refuted"
    )


@pytest.mark.parametrize(
    ("pool", "expected"), [("max", "proved"), ("sum", "proved"), ("mean", "refuted")]
)
def test_pooling(pool, expected):
    model = leading(
        lambda x, e, layer: zoo.POOLS[pool](relu(x + layer(x, e) - 1), None) - 0.1,
        gnn.SimpleConv("max"),
    )
    assert prove(model, "match(a -> b: a.on and b.on) => class = 1").status == expected
    assert prove(model, "all(node.on = 0) => class = 0").status == "proved"


@pytest.mark.parametrize(
    "reached",
    [
        lambda x, e: gnn.SimpleConv("max")(x, add_self_loops(e, num_nodes=x.size(0))[0]),
        lambda x, e: x + scatter(x[e[0]], e[1], 0, x.size(0), "max"),
        lambda x, e: x.index_add(0, e[1], x[e[0]]),
        lambda x, e: x.scatter_reduce(0, e[1][:, None], x[e[0]], "amax"),
    ],
)
def test_other_ways_to_pass_messages(reached):
    model = leading(lambda x, e: reached(x, e) - 0.5)
    assert prove(model, "self.on = 1 or any(neighbour.on = 1) => class = 1").status == "proved"
    assert prove(model, "self.on = 0 => class = 0").status == "refuted"


@pytest.mark.parametrize(
    ("harm", "reason"),
    [
        (lambda x, e: 9 * (x.size(0) > 10**6), "number of nodes"),
        (lambda x, e: 9 * (e.shape[1] == 4321), "number of nodes"),
        (lambda x, e: 9 * (len(x) > 10**6), "len"),
        (lambda x, e: relu(torch.ones(1, x.size(0)).sum() - 1e6), "number of nodes"),
        (lambda x, e: relu(torch.ones_like(e).sum() - 1e6), "number of nodes"),
        (lambda x, e: relu(x.sum(0) - 1e6), "pooled"),
        (lambda x, e: relu(x.cumsum(0) - 1e6), "cumsum"),
        (lambda x, e: relu(x.flip(0) - 2), "mixes nodes"),
        (lambda x, e: relu(torch.arange(x.size(0))[:, None] - 1e6), "uses the edges"),
        (lambda x, e: 9 * bool((e[0] == e[1]).sum() > 10**6), "no proof"),
        (lambda x, e: 9 * (len(e.tolist()[0]) > 10**6), "tolist"),
        (lambda x, e: 9 * bool(x.sum() > 10**6), "depends on the input"),
        (lambda x, e: relu(degree(e[0], x.size(0))[:, None] - 1e6), "uses the edges"),
        (lambda x, e: relu(degree(e[1], x.size(0))[:, None] - 1e6), "--max-degree"),
    ],
)
def test_a_model_that_only_looks_right_is_never_proved(harm, reason):
    model = leading(lambda x, e, layer: layer(x, e) - 0.5 - harm(x, e), gnn.SimpleConv("max"))
    found = prove(model, SPREADS)
    assert found.status == "unknown"
    assert reason in found.reason


def test_gcn_is_not_proved_but_is_searched_on_small_graphs():
    layer = gnn.GCNConv(1, 1, bias=False)
    nn.init.ones_(layer.lin.weight)
    model = leading(lambda x, e, own: own(x, e) - 0.6, layer)
    found = prove(model, STAYS)
    assert (found.status, found.substructure.nodes) == ("unknown", 1)
    assert "GCN" in found.reason
    assert prove(model, "any(neighbour.on = 0) and self.on = 1 => class = 1").status == "refuted"


def test_ties_and_comparisons_without_a_tolerance_are_not_proved():
    assert prove(zoo.gathering("max", lambda x, near: near), STAYS).status == "unknown"
    model = zoo.Function(lambda x, e, layer: layer(x, e) / 3, gnn.SimpleConv("max"))
    assert "tolerance" in prove(model, "true => y >= 0").reason
    assert prove(model, "true => y >= -0.001").status == "proved"


def test_a_premise_that_nothing_satisfies_is_empty():
    text = "any(neighbour.on = 1) and all(neighbour.on = 0) => class = 1"
    assert prove(zoo.spreading(), text).status == "empty"


@pytest.mark.parametrize("ending", [lambda y: y.log_softmax(1), lambda y: y[:, 1].sigmoid()])
def test_endings(ending):
    model = zoo.Function(lambda x, e, inner: ending(inner(x, e)), zoo.spreading())
    assert prove(model, SPREADS).status == "proved"
    assert prove(model, "any(neighbour.on = 1) => class = 0").status == "refuted"


def test_without_a_schema_a_lone_feature_takes_the_name_and_the_type_that_it_is_given():
    found = prove(zoo.spreading(), "self.seen = 0 and all(neighbour.seen = 0) => class = 0", None)
    assert (found.status, str(found.domain.nodes)) == ("proved", "seen 0 or 1")
    assert prove(zoo.spreading(), "self.seen > 0 => class = 1", None).status == "refuted"
