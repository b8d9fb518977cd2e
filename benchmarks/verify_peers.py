"""Run Marabou and vibecheck beside layerproof on a fixed sample of VNN-COMP instances.

Each peer is installed in an environment of its own. One solver runs at a time, in a long-lived
process that times each instance from file paths to verdict. Start-up is the time to launch that
process and answer one easy query. The table goes to stdout, each instance's outcome to stderr.
"""

import argparse
import csv
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CACHE = Path(tempfile.gettempdir()) / "layerproof-benchmarks"
BENCHMARKS = ["acasxu", "rl_benchmarks", "sat_relu", "safenlp", "verivital", "mnistfc", "oval21"]
PEERS = {
    "marabou": ["maraboupy==2.0.0", "numpy==2.4.6", "onnx==1.24.0", "onnxruntime==1.32.0"],
    "vibecheck": ["vibecheck-nn==1.1.0", "torch==2.13.0", "gurobipy==14.0.0"],
}
SOLVERS = ["layerproof", *PEERS]
WARM_UP = "acasxu/onnx/ACASXU_run2a_1_9_batch_2000.onnx", "acasxu/vnnlib/prop_3.vnnlib"
GRACE = 1  # Seconds past the limit before a worker is killed.


def interpreter(solver: str) -> str | Path:
    """The Python that has the solver, installed first if need be."""
    if solver not in PEERS:
        return sys.executable
    folder = CACHE / PEERS[solver][0].replace("==", "-")
    python, done = folder / "bin" / "python", folder / "installed"
    if not done.exists():
        print(f"Installing {solver} in {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *PEERS[solver]], check=True)
        done.touch()
    return python


class Worker:
    """A solver's process, started again after an overrun or a crash."""

    def __init__(self, solver: str, data: Path) -> None:
        self.solver, self.data, self.process = solver, data, None
        self.command = [interpreter(solver), Path(__file__).with_name("verify_worker.py"), solver]
        self.log = CACHE / f"{solver}.log"
        self.log.write_text("")

    def start(self) -> float:
        start, pipe = time.perf_counter(), subprocess.PIPE
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.command, stdin=pipe, stdout=pipe, stderr=log, bufsize=0, process_group=0
            )
        verdict, _ = self.ask(*(self.data / path for path in WARM_UP), 120)
        if verdict != "sat":
            sys.exit(f"{self.solver} failed its warm-up query ({verdict}): see {self.log}")
        return time.perf_counter() - start

    def ask(self, network: Path, query: Path, limit: int) -> tuple[str, float]:
        if not self.process:
            self.start()
        start, replies = time.perf_counter(), self.process.stdout
        self.process.stdin.write(json.dumps([str(network), str(query), limit]).encode() + b"\n")
        ready = select.select([replies], [], [], limit + GRACE)[0]
        if ready and (line := replies.readline()):
            verdict, seconds = json.loads(line)
            return verdict if seconds <= limit else "timeout", seconds
        self.stop()
        return "crashed" if ready else "killed", time.perf_counter() - start

    def stop(self) -> None:
        if self.process:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.communicate()
            self.process = None


def compare(folder: Path, workers: list[Worker], size: int, limit: int) -> None:
    """Print one benchmark's rows. Ratios need layerproof to be the first worker."""
    with (folder / "expected.csv").open() as file:
        rows = list(csv.DictReader(file))
    size, ours = min(size, len(rows)), {}
    sample = [rows[(2 * i + 1) * len(rows) // (2 * size)] for i in range(size)]
    for worker in workers:
        solved, wrong = {}, 0
        for i, row in enumerate(sample):
            paths = folder / row["onnx"], folder / row["vnnlib"]
            verdict, seconds = worker.ask(*paths, limit)
            outcome = f"{verdict} (expected {row['verdict']}) {seconds:.3f} s"
            print(" ", worker.solver, *(path.stem for path in paths), outcome, file=sys.stderr)
            if {verdict, row["verdict"]} == {"sat", "unsat"}:
                wrong += 1
            elif verdict in ("sat", "unsat"):
                solved[i] = seconds
        ratio = "-"
        if worker.solver == "layerproof":
            ours = solved
        elif both := solved.keys() & ours.keys():
            theirs, mine = (sum(times[i] for i in both) for times in (solved, ours))
            ratio = f"{theirs / mine:.1f} ({theirs:.2f} s / {mine:.3f} s, on {len(both)})"
        counts = f"{len(solved)} / {size} | {wrong} | {sum(solved.values()):.2f} s"
        print(f"| {folder.name} | {worker.solver} | {counts} | {ratio} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("data", type=Path, help="the data folder (see docs/benchmarks.md)")
    add("--only", nargs="+", choices=BENCHMARKS, default=BENCHMARKS)
    add("--solvers", nargs="+", choices=SOLVERS, help="default: all, Marabou on acasxu only")
    add("--sample", type=int, help="evenly spaced instances of each (default: 4; oval21, 2)")
    # A shorter limit is unfair to vibecheck, which at 10 s leaves out its MILP step.
    add("--timeout", type=int, default=20, help="seconds for each instance (default: 20)")
    given = parser.parse_args()
    data = given.data.resolve() / "vnncomp"
    if not data.is_dir():
        parser.error(f"{data} is not a folder")
    if given.timeout < 1 or (given.sample is not None and given.sample < 1):
        parser.error("--sample and --timeout must be at least 1")
    CACHE.mkdir(exist_ok=True)
    workers = [Worker(solver, data) for solver in SOLVERS if solver in (given.solvers or SOLVERS)]
    try:
        print("| solver | start-up |\n|---|---|")
        for worker in workers:
            print(f"| {worker.solver} | {worker.start():.1f} s |", flush=True)
        print(f"\n| benchmark | solver | solved in {given.timeout} s | wrong ", end="")
        print("| time on those solved | peer's time over ours, where both solve |")
        print("|---" * 6 + "|", flush=True)
        for name in given.only:
            everyone = given.solvers or name == "acasxu"
            chosen = [worker for worker in workers if everyone or worker.solver != "marabou"]
            size = given.sample or (2 if name == "oval21" else 4)
            compare(data / name, chosen, size, given.timeout)
    finally:
        for worker in workers:
            worker.stop()


if __name__ == "__main__":
    main()
