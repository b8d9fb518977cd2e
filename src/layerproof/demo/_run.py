"""Train, guard, evaluate and infer rules, and leave a report and the files that commands take."""

import io
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from torch import Tensor, nn

from layerproof.demo import network
from layerproof.errors import StoreError
from layerproof.guard import Evaluation, Guard, Progress, Verdict, write_scores
from layerproof.report import combined_page, write_page
from layerproof.rules import Rules, infer_rules
from layerproof.store import atomic_write

MAX_ERROR = 0.02
SPLITS = {"train": 300, "calibration": 1000, "test": 497}
"""Few training rows, so that the network makes mistakes worth catching."""
STEPS = 300
RULES, RULES_SECONDS = 10, 6
TITLE, EXAMPLES = "A small network on handwritten digits", 16


@dataclass(frozen=True)
class Demo:
    guard: Guard
    images: Tensor
    """The test images, which the other fields are about."""
    labels: Tensor
    verdict: Verdict
    evaluation: Evaluation
    rules: Rules
    matches: NDArray[np.intp]
    report: Path


def run_demo(folder: Path | None, progress: Progress) -> Demo:
    with torch.random.fork_rng():
        torch.manual_seed(0)
        digits = load_digits()
        x, y = torch.tensor(digits.images / 16).float().unsqueeze(1), torch.tensor(digits.target)
        parts = torch.randperm(len(y)).split(list(SPLITS.values()))
        data = {name: (x[rows], y[rows]) for name, rows in zip(SPLITS, parts, strict=True)}
        model = _trained(*data["train"], progress)
    guard = Guard.fit(
        model, data["train"], data["calibration"], max_error=MAX_ERROR, progress=progress
    )
    seen = torch.cat([data["train"][0], data["calibration"][0]])
    rules = infer_rules(model, seen, max_rules=RULES, budget=RULES_SECONDS, progress=progress)
    if folder is not None:
        _save(folder, model, data, guard)
        rules.save(folder / "digits_rules.json")
    x, y = data["test"]
    study = guard.study((x, y), examples=EXAMPLES)
    report = (folder or Path(tempfile.mkdtemp(prefix="layerproof-demo-"))) / "digits_report.html"
    write_page(report, combined_page(guard, study.evaluation, study.examples, rules, TITLE))
    matches = rules.only("proved").match(x)
    return Demo(guard, x, y, guard(x), study.evaluation, rules, matches, report)


def _trained(x: Tensor, y: Tensor, progress: Progress) -> nn.Module:
    model = network.network()
    optimiser = torch.optim.Adam(model.parameters(), lr=3e-3)
    for step in range(STEPS):
        progress("Training a network", step, STEPS)
        rows = torch.randint(len(x), (64,))
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
        optimiser.step()
    return model.eval()


def _save(
    folder: Path, model: nn.Module, data: dict[str, tuple[Tensor, Tensor]], guard: Guard
) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StoreError(f"{folder}: cannot be made a folder ({error.strerror})") from error
    archive = io.BytesIO()
    arrays = {
        f"{axis}_{name}": tensor.numpy()
        for name, pair in data.items()
        for axis, tensor in zip("xy", pair, strict=True)
    }
    np.savez_compressed(archive, allow_pickle=False, **arrays)
    # Every name starts with "digits", so that none is a file of the user's own.
    files = {
        "digits.npz": archive.getvalue(),
        "digits_model.py": Path(network.__file__).read_bytes(),
        "digits_weights.safetensors": safetensors.torch.save(model.state_dict()),
    }
    for name, content in files.items():
        with atomic_write(folder / name) as file:
            file.write(content)
    guard.save(folder / "digits_guard.safetensors")
    write_scores(guard.score(data["test"]), folder / "digits_scores.csv")
