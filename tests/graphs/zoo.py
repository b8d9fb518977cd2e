"""Small graph models, graphs and formulas, and a plain reading of formulas to compare with."""

import itertools
import operator
from fractions import Fraction

import numpy as np
import torch
from torch import nn
from torch_geometric import nn as gnn
from torch_geometric.data import Data

from layerproof.data import Feature, Schema
from layerproof.graphs._logic import formula as logic

FLAG = Schema((Feature("on", type="binary"),))
MIXED = Schema(
    (
        Feature("on", type="binary"),
        Feature("size", lower=Fraction(-1), upper=Fraction(2)),
        Feature("edge.heavy", type="binary"),
    )
)


class Function(nn.Module):
    """function(x, edge_index, *layers)"""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x, edge_index):
        return self.function(x, edge_index, *self.layers)


def gathering(aggr, function):
    """Class 1 where function(x, the neighbours' x under aggr) is above 0."""

    def scores(x, edge_index, layer):
        lead = function(x, layer(x, edge_index))
        return torch.cat([0 * lead, lead], 1)

    return Function(scores, gnn.SimpleConv(aggr))


def spreading(aggr="max"):
    return gathering(aggr, lambda x, near: x + near - 0.5)


class Custom(gnn.MessagePassing):
    def __init__(self, inputs, outputs, aggr, edges=0):
        super().__init__(aggr=aggr)
        self.send, self.own = nn.Linear(2 * inputs + edges, outputs), nn.Linear(inputs, outputs)

    def forward(self, x, edge_index, edge_attr=None):
        return self.propagate(edge_index, x=x, edge_attr=edge_attr) + self.own(x)

    def message(self, x_i, x_j, edge_attr):
        parts = [x_i, x_j - x_i] + [edge_attr] * (edge_attr is not None)
        return self.send(torch.cat(parts, -1)).relu() - 0.25


LAYERS = {
    "gcn": lambda i, o, aggr, edges: gnn.GCNConv(i, o, aggr=aggr),
    "sage": lambda i, o, aggr, edges: gnn.SAGEConv(i, o, aggr=aggr),
    "gin": lambda i, o, aggr, edges: gnn.GINConv(gnn.MLP([i, o, o]), eps=0.5, aggr=aggr),
    "gine": lambda i, o, aggr, edges: gnn.GINEConv(nn.Linear(i, o), edge_dim=edges, aggr=aggr),
    "graph": lambda i, o, aggr, edges: gnn.GraphConv(i, o, aggr=aggr),
    "custom": Custom,
}
POOLS = {"sum": gnn.global_add_pool, "mean": gnn.global_mean_pool, "max": gnn.global_max_pool}


class Stack(nn.Module):
    def __init__(self, kind, aggrs, features, edges=0, width=3, outputs=2, pool=None, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        sizes = [features] + [width] * len(aggrs)
        self.layers = nn.ModuleList(
            LAYERS[kind](n, width, a, edges) for n, a in zip(sizes, aggrs, strict=False)
        )
        self.head, self.pool = nn.Linear(width, outputs), pool
        self.reads_edges = edges and kind in ("gine", "custom")
        self.eval()

    def forward(self, x, edge_index, edge_attr=None, batch=None):
        for layer in self.layers:
            x = layer(x, edge_index, *[edge_attr] * bool(self.reads_edges)).relu()
        return self.head(POOLS[self.pool](x, batch) if self.pool else x)


def graph(x, edges=(), edge_attr=None):
    x = torch.tensor(x, dtype=torch.float32).reshape(len(x), -1)
    data = Data(x, torch.tensor(np.array(edges), dtype=torch.int64).reshape(-1, 2).T)
    if edge_attr is not None:
        data.edge_attr = torch.tensor(edge_attr, dtype=torch.float32).reshape(data.num_edges, 1)
    return data


def tangle(random, mixed=False, directed=True, most=6):
    """A graph in FLAG's or MIXED's domain, with loops, duplicate edges and lone nodes."""
    nodes = int(random.integers(1, most))
    edges = random.integers(nodes, size=(random.integers(2 * nodes + 1), 2))
    edges = edges if directed else np.concatenate([edges[::2], edges[::2, ::-1]])
    on = random.random((nodes, 1)) < random.random()
    if not mixed:
        return graph(on, edges)
    x = np.hstack([on, random.integers(-4, 9, (nodes, 1)) / 4])
    return graph(x, edges, random.integers(2, size=len(edges)))


def run(model, data):
    with torch.no_grad():
        return model(data.x, data.edge_index, *[data.edge_attr] * ("edge_attr" in data))


def condition(random, mixed, centre, depth=2, outer=("self",)):
    """A random formula, as text. `centre` is self, neighbour, node or graph."""
    inner = "node" if centre == "graph" else "neighbour"
    kind = random.integers(3 if centre == "graph" else 0, 9 if depth else 3)

    def pick(*options):
        return options[random.integers(len(options))]

    if kind < 3:
        atoms = [f"{centre}.on = {pick(0, 1)}"]
        if mixed:
            atoms += [f"{centre}.size {pick('<', '<=', '>', '>=', '!=')} {pick(0, 0.5, 1)}"]
            atoms += [f"edge.heavy = {pick(0, 1)}"] * (centre == "neighbour")
            atoms += [f"{centre}.size > {name}.size" for name in outer if name != centre]
        return pick(*atoms)
    if kind == 3:
        parts = (
            condition(random, mixed, centre, max(depth - 1, centre == "graph"), outer) for _ in "ab"
        )
        return f"({pick(' and ', ' or ').join(parts)})"
    if kind == 4 and centre in ("self", "graph"):
        first = "self" if centre == "self" else "c"
        links = pick(
            f"a -> {first}, b -> a", f"a -- {first}", f"a -> {first}, b -> {first}, a -> b"
        )
        return f"match({links}: a.on = {pick(0, 1)})"
    body = condition(random, mixed, inner, depth - 1, outer)
    size = "nodes" if centre == "graph" else "degree"
    count = f"{pick('<=', '>=', '=')} {pick(1, 2, 3)}"
    return pick(
        f"any({body})", f"all({body})", f"all({body})", f"count({body}) {count}", f"{size} {count}"
    )


def truth(formula, data, names):
    """By the definitions, one node at a time."""
    edges = data.edge_index.T.tolist()

    def around(at):
        if at == logic.GRAPH:
            return [{**names, "node": node} for node in range(data.num_nodes)]
        return [
            {**names, "neighbour": a, "edge": e} for e, (a, b) in enumerate(edges) if b == names[at]
        ]

    match formula:
        case logic.Junction(every, parts):
            return (all if every else any)(truth(part, data, names) for part in parts)
        case logic.Count(at, body, bound, most):
            count = sum(truth(body, data, inner) for inner in around(at))
            return count <= bound if most else count >= bound
        case logic.Match(links, body, negated):
            for chosen in itertools.permutations(range(data.num_nodes), len(formula.names)):
                own = dict(zip(formula.names, chosen, strict=True))
                pairs = [[own[x.source], own[x.target]] for x in links]
                pairs += [[own[x.target], own[x.source]] for x in links if x.both]
                there = own.get("self") == names.get("self") and all(x in edges for x in pairs)
                if there and truth(body, data, own):
                    return not negated
            return negated
    total = formula.sum.constant + sum(
        weight * Fraction((data.edge_attr if x.edge else data.x)[names[x.owner], x.column].item())
        for x, weight in formula.sum.terms
    )
    symbols = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "=": "eq", "!=": "ne"}
    return getattr(operator, symbols[formula.operator])(total, 0)
