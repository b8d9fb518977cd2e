"""The verifier on a GPU beside two CPU threads, on evenly spaced instances, in one run."""

import argparse
import csv
import time
from pathlib import Path

import torch

import layerproof as lp

SOLVED = ("sat", "unsat")


def run(folder: Path, sample: int, limit: float, devices: list[str]) -> str:
    with (folder / "expected.csv").open() as file:
        rows = list(csv.DictReader(file))
    seconds: dict[str, list[float | None]] = {device: [] for device in devices}
    wrong = 0
    for row in rows[len(rows) // sample // 2 :: max(1, len(rows) // sample)][:sample]:
        network, query = (
            lp.Network.load(folder / row["onnx"]),
            lp.Query.load(folder / row["vnnlib"]),
        )
        for device in devices:
            if not seconds[device]:  # Kernels load on first use.
                lp.verify(network, query, timeout=3, device=device)
            start = time.perf_counter()
            status = lp.verify(network, query, timeout=limit, device=device).status
            seconds[device].append(time.perf_counter() - start if status in SOLVED else None)
            wrong += status in SOLVED and row["verdict"] not in (status, "unknown")
    both = [times for times in zip(*seconds.values(), strict=True) if all(times)]
    solved = [str(sum(map(bool, times))) for times in seconds.values()]
    totals = [f"{sum(times):.2f} s" for times in zip(*both, strict=True)]
    return " | ".join([*solved, str(wrong), *totals])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the data folder (see docs/benchmarks.md)")
    parser.add_argument("names", nargs="+", help="benchmarks in vnncomp/")
    parser.add_argument("--sample", type=int, default=6)
    parser.add_argument("--timeout", type=float, default=20)
    parser.add_argument("--devices", nargs="+", default=["cpu", "cuda"])
    given = parser.parse_args()
    torch.set_num_threads(2)
    print("| benchmark | solved on each | wrong | time on each, where all solve |")
    for name in given.names:
        row = run(given.data / "vnncomp" / name, given.sample, given.timeout, given.devices)
        print(f"| {name} | {row} |", flush=True)


if __name__ == "__main__":
    main()
