"""What the guard costs, as ratios to the bare model in the same run."""

import contextlib
import io
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import pyarrow.parquet as pq
import torch
from subjects import CACHE, RESNET50, cifar, cifar_tensors, parser

import layerproof as lp
from layerproof.cli import main as command
from layerproof.data import open_data


def ratio(name: str, ours: Callable[[], object], bare: Callable[[], object], pairs: int) -> None:
    """The median ratio over pairs of runs, with the order alternating."""
    times: dict[Callable[[], object], list[float]] = {ours: [], bare: []}
    for pair in range(pairs):
        for job in (ours, bare) if pair % 2 else (bare, ours):
            start = time.perf_counter()
            job()
            times[job].append(time.perf_counter() - start)
    ratios = [a / b for a, b in zip(times[ours], times[bare], strict=True)]
    seconds = statistics.median(times[bare])
    print(f"| {name} | {statistics.median(ratios):.3f} | bare {seconds:.4g} s |", flush=True)


def bare_pass(model: torch.nn.Module, x: torch.Tensor) -> Callable[[], None]:
    """The model alone, on tensors that are already in memory, in inference mode."""
    batches = x.split(64)

    def run() -> None:
        with torch.inference_mode():
            for batch in batches:
                model(batch)

    return run


def calls(name: str, guard: lp.Guard, model: torch.nn.Module, x: torch.Tensor, pairs: int) -> None:
    """The guard feeds a CNN channels-last. The second ratio gives the bare model that gain too."""
    ratio(name, lambda: guard(x), bare_pass(model, x), pairs)
    x = x.contiguous(memory_format=torch.channels_last)
    ratio(f"{name}, both channels-last", lambda: guard(x), bare_pass(model, x), pairs)


def resnet20(data: Path, jobs: list[str]) -> None:
    subject = cifar(data, "cifar10")
    model, test = subject.model, cifar_tensors(subject.test)[0]

    def fit() -> lp.Guard:
        return lp.Guard.fit(model, subject.train, subject.calibration, max_error=0.02)

    guard = fit()
    if "call" in jobs:
        for size, pairs in ((1, 2000), (64, 150)):
            calls(f"ResNet-20, batch {size}", guard, model, test[:size], pairs)
    if "fit" in jobs:
        x = torch.cat([cifar_tensors(path)[0] for path in (subject.train, subject.calibration)])
        ratio("ResNet-20, fit from Parquet", fit, bare_pass(model, x), 3)
    if "score" in jobs:
        guard.save(CACHE / "guard.safetensors")
        for name, path in (("Parquet", subject.test), ("a folder", as_folder(subject.test))):
            line = ["guard", "score", f"{data}/cifar_resnet.py:cifar10", str(path), "--guard"]
            line += [str(CACHE / "guard.safetensors"), "-o", str(CACHE / "scores.csv")]
            title = f"ResNet-20, guard score on {name}"
            ratio(title, lambda line=line: quietly(line), bare_pass(model, test), 5)


def resnet50(data: Path, jobs: list[str]) -> None:
    model, folders = lp.load_model(RESNET50), [data / "photos/train", data / "photos/validation"]

    def fit() -> lp.Guard:
        return lp.Guard.fit(model, *folders, max_error=0.05)

    guard = fit()
    x = torch.cat([model.processor(b.inputs) for f in folders for b in open_data(f).batches(64)])
    if "call" in jobs:
        for size, pairs in ((1, 200), (64, 6)):
            calls(f"ResNet-50, batch {size}", guard, model.module, x[:size], pairs)
    if "fit" in jobs:
        ratio("ResNet-50, fit from folders", fit, bare_pass(model.module, x), 1)
    if "score" in jobs:
        guard.save(CACHE / "guard.safetensors")
        line = ["guard", "score", RESNET50, str(folders[1]), "--guard"]
        line += [str(CACHE / "guard.safetensors"), "-o", str(CACHE / "scores.csv")]
        bare = bare_pass(model.module, x[500:])
        ratio("ResNet-50, guard score on a folder", lambda: quietly(line), bare, 1)


def as_folder(path: Path) -> Path:
    root = CACHE / "cifar10-test"
    for row, cells in enumerate([] if root.exists() else pq.read_table(path).to_pylist()):
        (root / str(cells["label"])).mkdir(parents=True, exist_ok=True)
        (root / str(cells["label"]) / f"{row}.png").write_bytes(cells["img"]["bytes"])
    return root


def quietly(line: list[str]) -> None:
    """The whole command, loading the model and the guard included, but not Python's start-up."""
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            command(line)
    except SystemExit as stop:
        if stop.code:
            raise


def main() -> None:
    models, jobs = {"resnet20": resnet20, "resnet50": resnet50}, ["call", "fit", "score"]
    arguments = parser(__doc__)
    arguments.add_argument("--only", nargs="+", choices=models, default=list(models))
    arguments.add_argument("--jobs", nargs="+", choices=jobs, default=jobs)
    given = arguments.parse_args()
    for name in given.only:
        models[name](given.data, given.jobs)


if __name__ == "__main__":
    main()
