"""Run `layerproof verify --instances` on VNN-COMP benchmarks, and check every verdict."""

import argparse
import csv
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LIMITS = {
    "acasxu": 116,
    "rl_benchmarks": 30,
    "sat_relu": 20,
    "safenlp": 20,
    "verivital": 30,
    "mnistfc": 30,
    "oval21": 60,
}


def read(path: Path) -> list[dict[str, str]]:
    with path.open() as file:
        return list(csv.DictReader(file))


def run(folder: Path, limit: float, results: Path) -> str:
    """A row of the table. Where the competition had no verdict, ours counts but is unchecked."""
    line = [sys.executable, "-m", "layerproof", "verify", "--instances", folder / "instances.csv"]
    start = time.perf_counter()
    subprocess.run([*line, "--timeout", str(limit), "-o", results], check=True, capture_output=True)
    seconds, rows = time.perf_counter() - start, read(results)
    expected = {(r["onnx"], r["vnnlib"]): r["verdict"] for r in read(folder / "expected.csv")}
    solved = [row for row in rows if row["verdict"] in ("sat", "unsat")]
    others = [expected[row["onnx"], row["vnnlib"]] for row in solved]
    unchecked = others.count("unknown")
    wrong = sum(row["verdict"] != other for row, other in zip(solved, others, strict=True))
    overrun = max(float(row["seconds"]) for row in rows) - limit
    return (
        f"{len(solved)} of {len(rows)} | {wrong - unchecked} | {unchecked} | {seconds:.1f} s "
        f"| {max(overrun, 0):.2f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the data folder (see docs/benchmarks.md)")
    parser.add_argument("--only", nargs="+", choices=LIMITS, default=list(LIMITS))
    parser.add_argument("--timeout", type=float, help="instead of each benchmark's limit")
    given, cache = parser.parse_args(), Path(tempfile.gettempdir()) / "layerproof-benchmarks"
    cache.mkdir(exist_ok=True)
    print("| benchmark | solved | wrong | unchecked | whole command | worst overrun |")
    for name in given.only:
        limit = given.timeout or LIMITS[name]
        row = run(given.data / "vnncomp" / name, limit, cache / f"{name}-results.csv")
        print(f"| {name} | {row} |", flush=True)


if __name__ == "__main__":
    main()
