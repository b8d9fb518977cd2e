"""The models and data that the guard is measured on."""

import argparse
import csv
import io
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from sklearn.datasets import load_digits
from torch import nn

import layerproof as lp

CACHE = Path(tempfile.gettempdir()) / "layerproof-benchmarks"
DISTILBERT = "hf:distilbert/distilbert-base-uncased-finetuned-sst-2-english"
RESNET50 = "hf:microsoft/resnet-50"


@dataclass(frozen=True)
class Subject:
    model: object
    train: object
    calibration: object
    test: object


def parser(description: str) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("data", type=Path, help="the data folder (see docs/benchmarks.md)")
    CACHE.mkdir(exist_ok=True)
    return arguments


def cifar(data: Path, name: str) -> Subject:
    splits = (data / name / f"{split}.parquet" for split in ("train", "calibration", "test"))
    return Subject(lp.load_model(f"{data}/cifar_resnet.py:{name}").module, *splits)


def cifar_tensors(path: Path) -> tuple[torch.Tensor, torch.Tensor]:
    table = pq.read_table(path)
    pixels = np.stack([Image.open(io.BytesIO(cell["bytes"])) for cell in table["img"].to_pylist()])
    images = torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous() / 255
    return images, torch.tensor(table["label"].to_pylist())


def _convolutions(channels: int) -> list[nn.Module]:
    return [
        *(nn.Conv2d(1, channels, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(channels, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
    ]


def _dense(*widths: int) -> list[nn.Module]:
    return [part for pair in pairwise(widths) for part in (nn.Linear(*pair), nn.ReLU())][:-1]


MNIST_MODELS: dict[str, Callable[[], list[nn.Module]]] = {
    "lenet4": lambda: [*_convolutions(4), *_dense(400, 120, 10)],
    "dnn2": lambda: [nn.Flatten(), *_dense(784, 256, 128, 10)],
    "lenet5": lambda: [*_convolutions(6), *_dense(400, 120, 84, 10)],
}


def lenet(data: Path, architecture: str = "lenet5") -> Subject:
    """Trained on MNIST's first 50,000 training images. The other 10,000 calibrate."""
    with np.load(data / "mnist.npz") as arrays:
        x, y = arrays["x_train"], arrays["y_train"]
    torch.manual_seed(0)
    model = nn.Sequential(*MNIST_MODELS[architecture]())
    images = torch.from_numpy(x[:50_000, None]) / 255
    _train(model, architecture, images, torch.from_numpy(y[:50_000]).long(), epochs=3)
    held_out = x[50_000:], y[50_000:]
    return Subject(model, (x[:50_000], y[:50_000]), held_out, f"{data}/mnist.npz:test")


def keras_cnn(data: Path) -> Subject:
    """The model saw all of MNIST's training set, so the test set is split 3,000 to 7,000."""
    with np.load(data / "mnist.npz") as arrays:
        x, y = arrays["x_test"], arrays["y_test"]
    order = np.random.default_rng(0).permutation(len(y))
    held_out = ((x[rows], y[rows]) for rows in np.split(order, [3000]))
    return Subject(data / "nets/mnist_cnn_keras.onnx", f"{data}/mnist.npz:train", *held_out)


def distilbert(data: Path) -> Subject:
    splits = (data / "sst2" / f"{split}.tsv" for split in ("train", "dev", "test"))
    return Subject(DISTILBERT, *splits)


def resnet50(data: Path) -> Subject:
    """Every other validation photo calibrates, and the rest are the test."""
    paths = sorted((data / "photos/validation").glob("*/*"))
    halves = [
        ([Image.open(path).convert("RGB") for path in half], [path.parent.name for path in half])
        for half in (paths[::2], paths[1::2])
    ]
    return Subject(RESNET50, data / "photos/train", *halves)


def digits_table(data: Path) -> Subject:
    return _table("digits", *load_digits(return_X_y=True))


def airfoil_table(data: Path) -> Subject:
    """Is an airfoil's noise in the lowest, the middle or the highest third?"""
    table = np.loadtxt(data / "nets/airfoil.csv", delimiter=",")
    x, level = table[:, :5], table[:, 5]
    return _table("airfoil", x, np.digitize(level, np.quantile(level, [1 / 3, 2 / 3])))


def _table(name: str, x: np.ndarray, y: np.ndarray) -> Subject:
    """An MLP trained on 40% of the rows, with 25% to calibrate and 35% to test, as CSV files."""
    x = (x - x.mean(0)) / (x.std(0) + 1e-9)
    order = np.random.default_rng(0).permutation(len(y))
    splits = np.split(order, [int(0.4 * len(y)), int(0.65 * len(y))])
    paths = [CACHE / f"{name}-{split}.csv" for split in ("train", "calibration", "test")]
    for path, rows in zip(paths, splits, strict=True):
        with path.open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["id", *(f"x{column}" for column in range(x.shape[1])), "label"])
            writer.writerows([row, *x[row], y[row]] for row in rows)
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Linear(x.shape[1], 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU()),
        nn.Linear(64, y.max() + 1),
    )
    _train(model, name, torch.tensor(x[splits[0]]).float(), torch.tensor(y[splits[0]]), epochs=60)
    return Subject(model, *paths)


def _train(model: nn.Module, name: str, x: torch.Tensor, y: torch.Tensor, epochs: int) -> None:
    path = CACHE / f"{name}.safetensors"
    if not path.exists():
        optimiser = torch.optim.Adam(model.parameters())
        for _ in range(epochs):
            for rows in torch.randperm(len(y)).split(64):
                optimiser.zero_grad()
                nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
                optimiser.step()
        save_file(model.state_dict(), path)
    model.load_state_dict(load_file(path))
    model.eval()


SUBJECTS: dict[str, Callable[[Path], Subject]] = {
    "lenet": lenet,
    "cifar10": lambda data: cifar(data, "cifar10"),
    "cifar100": lambda data: cifar(data, "cifar100"),
    "distilbert": distilbert,
    "resnet50": resnet50,
    "keras": keras_cnn,
    "digits": digits_table,
    "airfoil": airfoil_table,
}
