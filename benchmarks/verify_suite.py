"""Run VNN-COMP benchmarks in one process, and check each verdict against the expected one."""

import argparse
import csv
import time
from collections import Counter
from pathlib import Path

import layerproof as lp

LIMITS = {
    "acasxu": 116,
    "rl_benchmarks": 30,
    "sat_relu": 20,
    "safenlp": 20,
    "verivital": 30,
    "mnistfc": 30,
    "oval21": 60,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the data folder (see docs/benchmarks.md)")
    parser.add_argument("--only", nargs="+", choices=LIMITS, default=list(LIMITS))
    parser.add_argument("--every", type=int, default=1, help="take every nth instance")
    parser.add_argument("--timeout", type=float, help="instead of each benchmark's limit")
    parser.add_argument("--slow", type=float, default=1, help="list instances slower than this")
    given = parser.parse_args()
    for name in given.only:
        folder, counts, total = given.data / "vnncomp" / name, Counter(), 0.0
        with (folder / "expected.csv").open() as file:
            rows = list(csv.DictReader(file))[:: given.every]
        for row in rows:
            start, limit = time.perf_counter(), given.timeout or LIMITS[name]
            result = lp.verify(folder / row["onnx"], folder / row["vnnlib"], timeout=limit)
            total += (seconds := time.perf_counter() - start)
            wrong = {result.status, row["verdict"]} == {"sat", "unsat"}
            counts["WRONG" if wrong else result.status] += 1
            if wrong or seconds > given.slow or result.status == "unknown":
                files = (Path(row[column]).stem[-24:] for column in ("onnx", "vnnlib"))
                outcome = f"{result.status} (expected {row['verdict']}) {seconds:.1f} s"
                print(" ", *files, outcome, result.stats, flush=True)
        print(f"| {name} | {dict(counts)} of {len(rows)} | {total:.1f} s |", flush=True)


if __name__ == "__main__":
    main()
