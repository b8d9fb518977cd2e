"""Explain all of MUTAG in one batch, and graph by graph with PyG's GNNExplainer.

Usage: python benchmarks/graphs_explain.py DATA

Both take 100 epochs. Ours averages three starts for each graph, and PyG's takes one.
"""

import sys
from pathlib import Path

import graphs_subjects as subjects
from torch_geometric.explain import Explainer, GNNExplainer

from layerproof.graphs._mining.explain import explain
from layerproof.graphs._subject import open_subject


def main(data):
    model, (graphs, _) = subjects.Supplied(data, "MUTAG").eval(), subjects.molecules(data, "MUTAG")
    config = {"mode": "multiclass_classification", "task_level": "graph", "return_type": "raw"}
    peer = Explainer(model, GNNExplainer(), "model", config, edge_mask_type="object")
    peer(graphs[0].x, graphs[0].edge_index)  # Neither side pays for what torch imports late.
    with subjects.timed() as ours:
        subject = open_subject(model, graphs)
        explain(subject.model, subject.domain.head, subject.graphs, seed=0)
    with subjects.timed() as theirs:
        for graph in graphs:
            peer(graph.x, graph.edge_index)
    for clock, a, b in zip(("wall", "processor"), ours, theirs, strict=True):
        print(f"{clock} time: {a:.2f} s against {b:.1f} s, {b / a:.1f} times faster")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
