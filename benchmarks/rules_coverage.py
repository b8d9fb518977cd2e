"""How much of the inputs proved rules cover, through `layerproof rules infer`."""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from subjects import CACHE

import layerproof as lp

ACAS, MNIST = "nets/acasxu_1_1.nnet", "nets/mnist_10x10.nnet"
RUNS = {
    "acas-input-20": (ACAS, "input", 20),
    "acas-5-100": (ACAS, "5", 100),
    "acas-5-1000": (ACAS, "5", 1000),
    "mnist-5-100": (MNIST, "5", 100),
}
FRESH = 1_000_000


def fresh_inputs(data: Path, network: lp.Network, count: int = FRESH, seed: int = 1) -> np.ndarray:
    """Uniform for ACAS Xu, and MNIST's test images."""
    if network.input_size == 5:
        return np.random.default_rng(seed).uniform(*network.input_range, (count, 5))
    return np.load(data / "mnist.npz")["x_test"].reshape(-1, 784)[:count] / 255


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the data folder (see docs/benchmarks.md)")
    parser.add_argument("--only", nargs="+", choices=RUNS, default=list(RUNS))
    parser.add_argument("--budget", default="300")
    arguments = parser.parse_args()
    data = arguments.data
    CACHE.mkdir(exist_ok=True)
    print("| run | proved | covered | by class | mean | conditions | whole command |")
    for name in arguments.only:
        (file, layer, count), saved = RUNS[name], CACHE / f"{name}.json"
        line = [sys.executable, "-m", "layerproof", "rules", "infer", data / file, "-o", saved]
        line += ["--layer", layer, "--max-rules", str(count), "--budget", arguments.budget]
        acas = ["--sample", "1000000", "--argmin"]
        line += acas if file == ACAS else ["--data", data / "mnist.npz:train"]
        start = time.perf_counter()
        subprocess.run(line, check=True, stdout=subprocess.DEVNULL)
        seconds, network = time.perf_counter() - start, lp.Network.load(data / file)
        rules, x = lp.Rules.load(saved, network).only("proved"), fresh_inputs(data, network)
        y = np.vstack([network(part) for part in np.array_split(x, 100)])
        classes, matched = y.argmin(1) if file == ACAS else y.argmax(1), rules.match(x) >= 0
        shares = [matched[classes == k].mean() for k in range(y.shape[1])]
        lengths = [len(rule.conditions) for rule in rules]
        each = np.bincount([rule.conclusion for rule in rules], minlength=y.shape[1])
        cells = [
            name,
            f"{len(rules)} ({', '.join(map(str, each))})",
            f"{matched.mean():.1%}",
            ", ".join(f"{share:.1%}" for share in shares),
            f"{np.mean(shares):.1%}",
            f"{np.mean(lengths):.1f} (first rule {lengths[0]})",
            f"{seconds:.0f} s",
        ]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
