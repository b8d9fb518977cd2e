"""Infer the properties of networks for BFS, DFS and Bellman-Ford, and compare with the truth.

Usage: python examples/graph_algorithms/run.py [bfs] [dfs] [bellman_ford] [--trained max|sum|mean]
"""

import argparse
from pathlib import Path

import algorithms
import networks
import torch
from truth import TRUTH

import layerproof as lp

TOLERANCE = 0.001
STEPS = {"bfs": 1000, "dfs": 3000, "bellman_ford": 2000}


def schema(name):
    return Path(__file__).with_name(f"{name}.toml")


def trained(name, model):
    return networks.train(model, getattr(algorithms, name)(2000, seed=1), STEPS[name])


def written(name):
    """The true properties, each proved of the network that was built by hand."""
    model, texts = networks.HAND_BUILT[name](), (text.format(e=TOLERANCE) for text in TRUTH[name])
    return [lp.prove_graph_property(model, text, schema=schema(name)) for text in texts]


def equivalent(name, one, other):
    """The same conclusion, and a proof that no graph satisfies one premise without the other."""
    if one.conclusion != other.conclusion:
        return False
    a, b = (str(each).partition(" => ")[0] for each in (one, other))
    differ, model = (
        f"(({a}) and not ({b})) or (({b}) and not ({a})) => false",
        networks.HAND_BUILT[name](),
    )
    return lp.prove_graph_property(model, differ, schema=schema(name)).status == "empty"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="ALGORITHM")
    parser.add_argument("--trained", choices=("max", "sum", "mean"), help="with this aggregation")
    options = parser.parse_args()
    if unknown := set(options.names) - set(TRUTH):
        parser.error(f"no algorithm {unknown.pop()}; there are {', '.join(TRUTH)}")
    for name in options.names or TRUTH:
        torch.manual_seed(0)
        model = networks.HAND_BUILT[name]()
        if options.trained:
            model = trained(name, networks.learned(name, options.trained))
        found = lp.infer_graph_properties(model, getattr(algorithms, name)(), schema=schema(name))
        print(f"\n{name}\n{found}")
        for each in (each for each in found if each.status == "refuted"):
            witness = each.counterexample
            print(f"`{each}` fails at node {witness.node} of {witness.graph}")
        truths = written(name)
        missed = [true for true in truths if not any(equivalent(name, true, x) for x in found)]
        print(f"Recovered {len(truths) - len(missed)} of the {len(truths)} true properties.")
        for true in missed:
            print(f"Missed: {true}")


if __name__ == "__main__":
    main()
