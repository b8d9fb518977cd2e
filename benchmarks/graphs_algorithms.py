"""The talk's benchmark, and a search for contradictions of everything that it proves.

Usage: python benchmarks/graphs_algorithms.py [--seeds N] [--only NAME ...] [--show]

The graphs of that search are made here, with networkx, and share no code with the prover's own.
"""

import argparse
from collections import Counter
from functools import cache

import graphs_subjects as subjects
import networkx as nx
import numpy as np
import torch
from torch_geometric.data import Batch, Data

import layerproof as lp

# isort: split
import algorithms
import networks
import run as example

SUBJECTS = {
    **{name: (name, None) for name in networks.HAND_BUILT},
    **{f"{name}-max": (name, "max") for name in networks.HAND_BUILT},
    **{f"bfs-{aggr}": ("bfs", aggr) for aggr in ("sum", "mean")},
}
GRAPHS = 10_000
written = cache(example.written)


def random_structure(random):
    size, seed = int(random.integers(1, 30)), int(random.integers(2**31))
    makers = (
        lambda: nx.star_graph(size * random.choice([1, 1, 4, 10])),
        lambda: nx.path_graph(size),
        lambda: nx.complete_graph(min(size, 12)),
        lambda: nx.empty_graph(size % 3 + 1),
        lambda: nx.gnp_random_graph(size, min(1, 3 / size), seed),
        lambda: nx.gnp_random_graph(size, min(1, 2 / size), seed, directed=True),
    )
    graph = makers[random.integers(len(makers))]().to_directed()
    edges = np.array(graph.edges, int).reshape(-1, 2)
    if random.random() < 0.2:  # Self-loops and duplicates.
        edges = np.vstack([edges, random.integers(len(graph), size=(2, 1)).repeat(2, 1), edges[:3]])
    return len(graph), edges.T


@cache
def random_graphs(name):
    random, graphs = np.random.default_rng(1), []
    for _ in range(GRAPHS):
        nodes, edges = random_structure(random)
        count, rate = edges.shape[1], random.random() ** 3
        x, edge_attr = random.random((nodes, 1)) < random.choice([rate, 1 - rate]), None
        if name == "dfs":
            states = np.eye(4)[random.choice(4, nodes, p=random.dirichlet([0.5] * 4))]
            x = np.column_stack([states, random.integers(1, 17, nodes)])
            edge_attr = random.random((count, 1)) < 0.3
        elif name == "bellman_ford":
            x, edge_attr = (
                random.uniform(-2, 24, (nodes, 1)).clip(0, 20),
                random.uniform(0, 4, (count, 1)),
            )
        edge_attr = None if edge_attr is None else torch.tensor(edge_attr).float()
        graphs.append(Data(torch.tensor(x).float(), torch.tensor(edges), edge_attr))
    return [Batch.from_data_list(graphs[at : at + 500]) for at in range(0, GRAPHS, 500)]


def outputs(model, graph):
    with torch.no_grad():
        return model(graph.x, graph.edge_index, *[graph.edge_attr] * ("edge_attr" in graph))


def contradictions(name, model, proved):
    """How many matches there are, and at how many the model breaks the conclusion."""
    counts = np.zeros(2, int)
    for batch in random_graphs(name) if proved else ():
        y = outputs(model, batch)
        for each in proved:
            by_class = isinstance(each.conclusion, int)
            right = (y.argmax(1) == each.conclusion).numpy() if by_class else each.holds(batch, y)
            matched = each.match(batch)
            counts += matched.sum(), (matched & ~right).sum()
    return counts


def replays(model, found):
    graph, node = found.counterexample.graph, found.counterexample.node
    return found.match(graph)[node] and not found.holds(graph, outputs(model, graph))[node]


def measure(label, seed, show):
    name, aggr = SUBJECTS[label]
    model = networks.HAND_BUILT[name]()
    if aggr:
        model = subjects.cached(
            label, lambda: networks.learned(name, aggr), lambda m: example.trained(name, m), seed
        )
    data = getattr(algorithms, name)
    graphs = data(seed=10 + seed)
    with subjects.timed() as seconds:
        found = lp.infer_graph_properties(model, graphs, schema=example.schema(name), seed=seed)
    pairs = [[x for x in found if example.equivalent(name, true, x)] for true in written(name)]
    proved = [each for each in found if each.status == "proved"]
    refuted = [each for each in found if each.status == "refuted"]
    matches, wrong = contradictions(name, model, proved)
    statuses = ", ".join(
        f"{count} {status}" for status, count in Counter(x.status for x in found).items()
    )
    print(
        f"{label}, seed {seed}: test score {networks.score(model, data(2000, seed=2)):.5f}; "
        f"{statuses}; recovered {sum(map(bool, pairs))} of {len(pairs)}, and proved "
        f"{sum(any(x in proved for x in pair) for pair in pairs)} of those; held-out agreement "
        f"{found.held_out.agreement:.2%}; {seconds[0]:.1f} s ({seconds[1]:.1f} s of processor); "
        f"{wrong} contradictions in {matches:,} matches"
        + f"; {sum(replays(model, x) for x in refuted)} of {len(refuted)} counterexamples replay, "
        f"with {[len(x.counterexample.x) for x in refuted]} nodes" * bool(refuted),
        flush=True,
    )
    for each in found if show else ():
        print(f"  {each.status}: {each} [{each.reason or each.domain.summary}]")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--only", nargs="+", choices=SUBJECTS, default=SUBJECTS)
    parser.add_argument("--show", action="store_true")
    options = parser.parse_args()
    for label in options.only:
        for seed in range(options.seeds):
            measure(label, seed, options.show)


if __name__ == "__main__":
    main()
