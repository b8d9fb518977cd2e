"""Properties of networks on real graphs, judged on graphs that inference never saw.

Usage: python benchmarks/graphs_real.py DATA [--only NAME ...] [--seeds N] [--show]

A fifth of the graphs is kept from both training and inference. Cora is one graph, so its figures
are those of the nodes that inference holds out. The first property that matches decides, and an
instance that none matches counts as a disagreement.
"""

import argparse
from pathlib import Path

import graphs_subjects as subjects
import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

import layerproof as lp
from layerproof.graphs._logic.formula import Count, Match, conjuncts
from layerproof.graphs._property import GraphProperty

NAMES = ("MUTAG", "Cora", "BA-2Motifs", "Mutagenicity")
RING = [(0, 1), (1, 2), (2, 3), (3, 4), (4, 0)]
MOTIFS = {
    "BA-2Motifs": {"house": ([0] * 5, [*RING, (1, 4)]), "five-cycle": ([0] * 5, RING)},
    "Mutagenicity": {"NO2": ([4, 1, 1], [(0, 1), (0, 2)])},
}
"""Each node's feature that is 1, and the edges."""


def asks_for(found, types, edges):
    """Whether one condition of the premise holds on the motif, and on none of its proper parts."""
    x = torch.eye(len(found.domain.nodes))[types]
    graphs = [edges, *(edges[:at] + edges[at + 1 :] for at in range(len(edges)))]
    graphs = [Data(x, to_undirected(torch.tensor(each).T)) for each in graphs]
    for part in conjuncts(found.premise):
        if isinstance(part, Count | Match):
            alone = GraphProperty(part, found.claim, "likely", found.domain)
            whole, *parts = (alone.match(graph).any() for graph in graphs)
            if whole and not any(parts):
                return True
    return False


def subject(name, data, seed):
    """The model, the graphs for inference, those for the test, and the schema."""
    if name == "Cora":
        return subjects.Supplied(data, name), subjects.cora(data), None, None
    graphs, schema = (
        (subjects.motifs(data), None) if name == "BA-2Motifs" else subjects.molecules(data, name)
    )
    graphs = [graphs[at] for at in np.random.default_rng(seed).permutation(len(graphs))]
    test, known = graphs[: len(graphs) // 5], graphs[len(graphs) // 5 :]
    if name == "MUTAG":
        return subjects.Supplied(data, name), known, test, schema
    width = known[0].num_features
    model = subjects.cached(
        name, lambda: subjects.Classifier(width), lambda m: subjects.fit(m, known, 20), seed
    )
    return model, known, test, schema


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--show", action="store_true")
    options = parser.parse_args()
    for name in options.only:
        for seed in range(options.seeds):
            model, known, test, schema = subject(name, options.data, seed)
            with subjects.timed() as seconds:
                found = lp.infer_graph_properties(model, known, schema=schema, seed=seed)
            agreement, majority, accuracy = found.held_out.agreement, found.held_out.majority, ""
            if test:
                theirs = subjects.predictions(model, test)
                ours = np.array([*(each.conclusion for each in found), -1])[found.match(test)]
                agreement, majority = (ours == theirs).mean(), np.bincount(theirs).max() / len(test)
                accuracy = f", model's accuracy {np.mean(theirs == [int(g.y) for g in test]):.1%}"
            classes = len({each.conclusion for each in found})
            motifs = [
                f"{motif} => class {sorted(conclusions)}"
                for motif, shape in MOTIFS.get(name, {}).items()
                if (conclusions := {each.conclusion for each in found if asks_for(each, *shape)})
            ]
            print(
                f"{name}, seed {seed}: {len(found)} properties for {classes} of "
                f"{found.domain.head.classes} classes; agreement {agreement:.1%}, majority "
                f"{majority:.1%}{accuracy}; {seconds[0]:.1f} s ({seconds[1]:.1f} s of processor)"
                + "".join(f"; {motif}" for motif in motifs),
                flush=True,
            )
            for each in found if options.show else ():
                print(f"  {each.status} {each.evidence.hits}/{each.evidence.matches}: {each}")


if __name__ == "__main__":
    main()
