"""How far unrolled networks are from PyG, and whether the prover ever misses a planted graph.

Usage: python benchmarks/graphs_exactness.py [--models N]

A planted question is a random formula that holds at a node of a random graph, together with the
output of a random model there. The prover's search must never answer that no graph satisfies it.
"""

import argparse
import itertools
import sys
from collections import Counter
from pathlib import Path

import numpy as np

from layerproof.graphs import unroll

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from graphs import planted, zoo


def largest_gap(kind, aggr, pool):
    random, gaps = np.random.default_rng(0), []
    model = zoo.Stack(kind, [aggr] * 2, 2, 1, width=16, pool=pool)
    for _ in range(5):
        data = zoo.tangle(random, mixed=True, most=9)
        network = unroll(model, data)
        features = np.concatenate([data.x, data.edge_attr], None)[: network.input_size]
        gaps.append(np.abs(network(features[None])[0] - zoo.run(model, data).numpy().ravel()).max())
    return max(gaps)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=100)
    options = parser.parse_args()
    for kind in zoo.LAYERS:
        cases = itertools.product(zoo.POOLS, (False, True))
        gap = max(largest_gap(kind, aggr, aggr if pooled else None) for aggr, pooled in cases)
        print(f"{kind}: at most {gap:.1e} from PyG under sum, mean and max", flush=True)
    trials = (trial for seed in range(options.models) for trial in planted.trials(seed, 6, 0.5))
    answers = Counter()
    for question, decision in trials:
        answers[
            "missed"
            if decision.answer == "none"
            else "out of time"
            if "time" in decision.reason
            else "kept open"
        ] += 1
        if decision.answer == "none":
            print("Missed:", question)
    print(f"{answers.total()} planted questions: {answers['missed']} missed; {dict(answers)}")


if __name__ == "__main__":
    main()
