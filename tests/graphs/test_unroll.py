import numpy as np
import pytest
import torch
from graphs import zoo
from torch_geometric import nn as gnn

import layerproof as lp
from layerproof.errors import ModelError
from layerproof.graphs import unroll

# Node 0 has a duplicate edge and a loop, node 3 no incoming edge, and node 4 no edge at all.
EDGES = [(1, 0), (1, 0), (0, 0), (2, 1), (3, 2), (0, 2)]


def data(seed, edges=EDGES, nodes=5):
    random = np.random.default_rng(seed)
    return zoo.graph(random.normal(size=(nodes, 2)), edges, random.normal(size=len(edges)))


def gap(network, model, graph, row=slice(None)):
    features = np.concatenate([graph.x, graph.edge_attr], None)[: network.input_size]
    return np.abs(network(features[None])[0] - zoo.run(model, graph)[row].numpy().ravel()).max()


@pytest.mark.parametrize("aggr", zoo.POOLS)
@pytest.mark.parametrize("kind", zoo.LAYERS)
def test_it_equals_pyg_on_other_features(kind, aggr):
    model = zoo.Stack(kind, [aggr] * (1 + (aggr == "sum")), 2, 1, width=4)
    assert gap(unroll(model, data(0)), model, data(1)) < 1e-5


@pytest.mark.parametrize("pool", zoo.POOLS)
def test_global_pooling_reads_the_batch_as_a_number(pool):
    model = zoo.Stack("sage", ["max"], 2, pool=pool)
    assert gap(unroll(model, data(0)), model, data(1)) < 1e-5


@pytest.mark.parametrize("kind", ["custom", "gcn"])
def test_a_lone_node(kind):
    model = zoo.Stack(kind, ["max"], 2, 1)
    assert gap(unroll(model, data(0, [], 1)), model, data(1, [], 1)) < 1e-5


def test_a_final_softmax_is_kept_for_one_node():
    model = zoo.Function(lambda x, e, layer: layer(x, e).log_softmax(1), gnn.SAGEConv(2, 3))
    graph = zoo.graph(data(0).x.numpy(), EDGES)
    network = unroll(model, graph, 2)
    assert network.ending == "log_softmax"
    assert np.allclose(network(graph.x.reshape(1, -1))[0], zoo.run(model, graph)[2], atol=1e-5)
    with pytest.raises(ModelError, match="name one node"):
        unroll(model, graph)


def test_the_verifier_takes_it():
    network = unroll(zoo.spreading(), zoo.graph([0, 0], [(1, 0)]), 0)
    x, y = lp.inputs(network), lp.outputs(network)
    missed = x.between(0, 1) & (y.argmax() != 1)
    assert lp.verify(network, missed & (x[1] >= 0.6)).status == "unsat"
    assert lp.verify(network, missed & (x[1] >= 0.4)).status == "sat"


@pytest.mark.parametrize(
    "function", [lambda x: x if x.sum() > 0 else -x, lambda x: x * x.tolist()[0][0]]
)
def test_values_read_in_python_are_refused(function):
    model = zoo.Function(lambda x, e, layer: layer(function(x), e), gnn.SAGEConv(2, 2))
    with pytest.raises(ModelError, match="depends on the input"):
        unroll(model, data(0))


def test_a_cached_layer_sees_the_new_graph_and_the_model_is_left_alone():
    cached, fresh = (zoo.Stack("gcn", ["sum"], 2) for _ in range(2))
    layer = cached.train().layers[0]
    layer.cached = True
    zoo.run(cached, data(0, [(4, 3), (3, 4)]))
    assert gap(unroll(cached, data(0)), fresh, data(1)) < 1e-5
    assert layer.cached
    assert layer._cached_edge_index is not None
    assert cached.training
    assert all(weight.requires_grad for weight in cached.parameters())


def test_attention_is_refused():
    torch.manual_seed(0)
    with pytest.raises(ModelError, match="not piecewise linear"):
        unroll(zoo.Function(lambda x, e, layer: layer(x, e), gnn.GATConv(2, 2)), data(0))
