"""One solver for verify_peers.py: a JSON query on each line in, [verdict, seconds] out."""

import json
import os
import sys
import time


def layerproof():
    from layerproof import verify

    return lambda network, query, limit: verify(network, query, timeout=limit).status


def vibecheck():
    from vibecheck import verify

    return lambda network, query, limit: verify(net=network, spec=query, timeout=limit).verdict


def marabou():
    from maraboupy import Marabou

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()

    def solve(network, query, limit):
        # Split-and-conquer is Marabou's documented way to use several cores.
        options = Marabou.createOptions(
            snc=cores > 1, numWorkers=cores, timeoutInSeconds=limit, verbosity=0
        )
        model = Marabou.read_onnx(network)
        return model.solve(verbose=False, options=options, propertyFilename=query)[0]

    return solve


def main() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever a solver prints, from C++ too, goes to the log.
    solve = {"layerproof": layerproof, "vibecheck": vibecheck, "marabou": marabou}[sys.argv[1]]()
    for line in sys.stdin:
        start = time.perf_counter()
        try:
            verdict = str(solve(*json.loads(line))).lower()
        except Exception as error:
            verdict = f"error {error!r:.200}"
        print(json.dumps([verdict, time.perf_counter() - start]), file=replies, flush=True)


if __name__ == "__main__":
    main()
