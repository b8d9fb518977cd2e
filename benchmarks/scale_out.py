"""Two workers against one single-threaded process, on scoring and on proofs, locally and on Ray.

python benchmarks/scale_out.py DATA [--seconds 45]

"whole" is the gain over the whole call, and "steady" leaves out the time up to the first tenth of
the results, in which workers start. "main" is the main process's CPU time as a share of one
process's: the part that workers cannot take over.
"""

import argparse
import csv
import itertools
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

os.environ.update(OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES="")
sys.path.append(str(Path(__file__).parents[1] / "tests"))

from local_ray import local_ray

import layerproof as lp
from layerproof.verify import verify_instances

Run = Callable[..., object]
"""Takes a function to call with the rows done so far, and `workers` and `ray`."""


def scoring(data: Path, folder: Path, seconds: float) -> Run:
    """ResNet-20 on copies of one Parquet file of CIFAR-10."""
    source, output = data / "cifar10/calibration.parquet", folder / "scores.csv"
    model = f"{data}/cifar_resnet.py:cifar10"
    guard = lp.Guard.fit(model, source, source, allow_repeats=True)
    start = time.process_time()
    lp.score_files(guard, source, output)
    copies = max(1, round(seconds / (time.process_time() - start)))
    files = [folder / f"{number}.parquet" for number in range(copies)]
    for file in files:
        file.symlink_to(source)

    def run(note: Callable[[int], None], **where: object) -> bytes:
        lp.score_files(guard, files, output, progress=lambda _, done, __: note(done), **where)
        return output.read_bytes()

    return run


def proofs(data: Path, folder: Path, seconds: float) -> Run:
    """ACAS Xu instances that are decided, since a time-out takes as long on any machine."""
    suite, instances, output = data / "vnncomp/acasxu", folder / "rows.csv", folder / "out.csv"

    def write(rows: list) -> None:
        with instances.open("w", newline="") as file:
            csv.writer(file).writerows((suite / row[0], suite / row[1], 600) for row in rows)

    write(list(csv.reader((suite / "instances.csv").read_text().splitlines()))[::3])
    start = time.process_time()
    tried = verify_instances(instances, output, 1, 1)
    busy = (time.process_time() - start) / sum(row.seconds for row in tried)
    decided = [row for row in tried if row.verdict in ("sat", "unsat")]
    count = round(seconds / busy / sum(row.seconds for row in decided) * len(decided))
    write([(row.onnx, row.vnnlib) for row in itertools.islice(itertools.cycle(decided), count)])

    def run(note: Callable[[int], None], **where: object) -> list[str]:
        rows = verify_instances(instances, output, progress=lambda _, done, __: note(done), **where)
        return [row.verdict for row in rows]

    return run


def measure(run: Run, **where: object) -> tuple[object, int, float, float, float]:
    """The result, its rows, and the seconds: in all, for the last nine tenths, and of CPU here."""
    marks: list[tuple[int, float]] = []
    start, cpu = time.monotonic(), time.process_time()
    result = run(lambda done: marks.append((done, time.monotonic())), **where)
    end, rows = time.monotonic(), marks[-1][0]
    early, then = next(mark for mark in marks if mark[0] >= rows / 10)
    steady = (marks[-1][1] - then) * 0.9 * rows / max(rows - early, 1)
    return result, rows, end - start, steady, time.process_time() - cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seconds", type=float, default=45, help="Of work for one process.")
    given = parser.parse_args()
    print("| work | rows | workers | seconds | whole | steady | main | same results |")
    print("|---" * 8 + "|")
    with local_ray() as address, tempfile.TemporaryDirectory() as folder:
        places = {
            "1": {"workers": 1},
            "2, local": {"workers": 2},
            "2, Ray": {"workers": 2, "ray": address},
        }
        for work in (scoring, proofs):
            run, alone = work(given.data.resolve(), Path(folder), given.seconds), None
            for name, where in places.items():
                result, rows, whole, steady, cpu = measured = measure(run, **where)
                alone = alone or measured
                print(
                    f"| {work.__name__} | {rows:,} | {name} | {whole:.1f} | {alone[2] / whole:.2f} "
                    f"| {alone[3] / steady:.2f} | {cpu / alone[4]:.1%} | {result == alone[0]} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
