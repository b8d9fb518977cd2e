"""The cost of a query that one bound pass settles, and the ACAS Xu example of docs/verifier.md."""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np

import layerproof as lp

PROPERTIES = {
    "1": "36000 <= x[0] <= 60760 and 0.7 <= x[1] <= 3.14 and -3.14 <= x[2] <= -3.13"
    " and 900 <= x[3] <= 1200 and 600 <= x[4] <= 1200",
    "2": "12000 <= x[0] <= 62000 and (0.7 <= x[1] <= 3.14 or -3.14 <= x[1] <= -0.7)"
    " and -3.14 <= x[2] <= -3.135 and 100 <= x[3] <= 1200 and 0 <= x[4] <= 1200",
    "3": "x[0] > 55947.691 and -3.14 <= x[1] <= 3.14 and -3.14 <= x[2] <= 3.14"
    " and 1145 <= x[3] <= 1200 and 0 <= x[4] <= 60",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the data folder (see docs/benchmarks.md)")
    network = lp.Network.load(parser.parse_args().data / "nets/acasxu_1_1.nnet")
    for name, region in PROPERTIES.items():
        result = lp.verify(network, f"{region} and argmin != 0")
        print(f"| property {name} | {result.status} | {result.stats.seconds:.2f} s |", flush=True)
    (lower, upper), random = network.input_range, np.random.default_rng(0)
    x, y, seconds = lp.inputs(network), lp.outputs(network), []
    for centre in random.uniform(lower, upper, (500, 5)):
        limit, start = network(centre[None])[0, 0] + 10, time.perf_counter()
        query = x.near(centre, (upper - lower) * 1e-3) & (y[0] >= limit)
        result = lp.verify(network, query)
        if result.status == "unsat" and result.stats.subproblems == 1:
            seconds.append(time.perf_counter() - start)
    print(
        f"| one bound pass | {len(seconds)} queries | {statistics.median(seconds) * 1e3:.2f} ms |"
    )


if __name__ == "__main__":
    main()
