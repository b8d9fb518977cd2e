"""Choose the instances to explain, explain them, and mine their substructures."""

import numpy as np

from layerproof.errors import ModelError
from layerproof.graphs._domain import Domain
from layerproof.graphs._graphs import Array, Graphs
from layerproof.graphs._mining.explain import explain
from layerproof.graphs._mining.substructures import Substructure, frequent, node_types
from layerproof.graphs._model import GraphModel

MAX_INSTANCES, MAX_ALONE = 400, 24
"""The second is for a model that takes one graph at a time."""
MAX_CELLS = 1_000_000
"""Edges times features, in one pass of the explainer."""
MAX_DEPTH = 3


def survey(
    model: GraphModel, domain: Domain, graphs: Graphs, instances: Array, classes: Array, seed: int
) -> tuple[list[Substructure], list[str]]:
    """The frequent substructures of these instances, and notes on how they were found."""
    random, rooted = np.random.default_rng(seed), domain.head.task == "node"
    # Each class in turn, so that a rare one is seen too.
    order = random.permutation(len(instances))
    turns = np.zeros(len(order))
    for label in np.unique(classes):
        turns[classes[order] == label] = np.arange((classes == label).sum())
    order = order[np.argsort(turns, kind="stable")][: MAX_INSTANCES if model.batches else MAX_ALONE]
    hops = reach(model, graphs, instances[order[:16]]) if rooted else 0
    parts, chosen, room = [], [], MAX_CELLS // max(64, *model.widths)
    for at in order.tolist():
        part = graphs.around(instances[at], hops) if rooted else graphs.take([instances[at]])
        if part.edge_sizes[0] <= room:
            room -= int(part.edge_sizes[0])
            parts.append(part.keep(edges=part.edge_index[0] != part.edge_index[1]))
            chosen.append(at)
    if not parts:
        return [], ["The graphs are too large to explain, so no substructures were mined."]
    explained, notes = Graphs.union(parts), []
    try:
        influence = explain(model, domain.head, explained, seed)
    except (ModelError, RuntimeError) as error:
        influence = np.ones(explained.edge_index.shape[1])
        notes.append(f"GNNExplainer could not run ({error}), so all edges count as influential.")
    types = node_types(explained.x, domain.nodes.one_hot)
    depth = min(model.hops, MAX_DEPTH) if rooted else None
    return frequent(explained, influence, types, classes[chosen], depth, seed), notes


def reach(model: GraphModel, graphs: Graphs, nodes: Array) -> int:
    """The hops that decide these nodes' outputs. Normalising by degree looks one further."""
    owners, places = np.unique(graphs.batch[nodes], return_inverse=True)
    whole = graphs.take(owners)
    expected = model.predict(whole)[whole.starts[places] + nodes - graphs.starts[owners][places]]
    near = Graphs.union([graphs.around(node, model.hops) for node in nodes])
    return model.hops + (not np.allclose(model.predict(near)[near.starts], expected, 1e-4, 1e-5))
