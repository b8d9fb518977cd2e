"""Exported guards: how close they are to Python, and what they add to a model in onnxruntime."""

import csv
import time
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from subjects import CACHE, DISTILBERT, cifar, cifar_tensors, keras_cnn, parser

import layerproof as lp


def agreement(name: str, guard: lp.Guard, test: object) -> Path:
    path = CACHE / f"guarded-{name}.onnx"
    exported = guard.export(path, test)
    found = exported.agreement
    print(
        f"{name}: {found.rows} rows, scores within {found.score_difference:.1e}, "
        f"{found.borderline} other decisions at a limit and {found.disagreements} elsewhere, "
        f"{exported.size / 1e6:.1f} MB{', row by row' * exported.row_by_row}",
        flush=True,
    )
    return path


def session(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def overhead(guarded: Path, bare: Path, x: np.ndarray, rounds: int, calls: int) -> None:
    """The two take turns, for a few calls each, so that both see the same load."""
    sessions, times = [session(guarded), session(bare)], np.empty((rounds + 1, 2))
    for turn in range(rounds + 1):
        for at in (turn % 2, 1 - turn % 2):
            start = time.perf_counter()
            for _ in range(calls):
                sessions[at].run(None, {"input": x})
            times[turn, at] = (time.perf_counter() - start) / calls
    ours, theirs = np.median(times[1:], 0) * 1e3
    low, middle, high = np.quantile(times[1:, 0] / times[1:, 1] - 1, [0.25, 0.5, 0.75])
    print(
        f"  batch {len(x)}, {calls} calls a turn: {ours:.3f} ms against {theirs:.3f} ms, "
        f"{middle:+.1%} (quartiles {low:+.1%}, {high:+.1%})",
        flush=True,
    )


def resnet20(data: Path) -> None:
    subject = cifar(data, "cifar10")
    train = tuple(part[:4000] for part in cifar_tensors(subject.train))
    guard = lp.Guard.fit(subject.model, train, subject.calibration, max_error=0.02)
    guarded, bare = agreement("resnet20", guard, subject.test), CACHE / "bare-resnet20.onnx"
    x = cifar_tensors(subject.calibration)[0]
    torch.onnx.export(
        subject.model,
        (x[:3],),
        bare,
        input_names=["input"],
        dynamic_shapes=({0: "batch"},),
        opset_version=18,
        external_data=False,
        verbose=False,
    )
    for size, rounds, calls in ((1, 2000, 1), (1, 100, 20), (64, 40, 1)):
        overhead(guarded, bare, x[:size].numpy(), rounds, calls)


def distilbert(data: Path) -> None:
    def rows(split: str, count: int) -> tuple[list[str], list[int]]:
        with (data / "sst2" / f"{split}.tsv").open(encoding="utf-8", newline="") as file:
            table = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))[:count]
        return [row["sentence"] for row in table], [int(row["label"]) for row in table]

    guard = lp.Guard.fit(DISTILBERT, rows("train", 192), rows("dev", 192), max_error=0.2)
    agreement("distilbert", guard, rows("test", 128))


def keras(data: Path) -> None:
    subject = keras_cnn(data)
    with np.load(data / "mnist.npz") as arrays:
        train = arrays["x_train"][:3000], arrays["y_train"][:3000]
    guard = lp.Guard.fit(subject.model, train, subject.calibration, max_error=0.005)
    agreement("keras", guard, subject.test)


JOBS = {"resnet20": resnet20, "distilbert": distilbert, "keras": keras}

if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--models", nargs="+", choices=JOBS, default=list(JOBS))
    options = arguments.parse_args()
    for model in options.models:
        JOBS[model](options.data)
