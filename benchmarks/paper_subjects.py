"""The DISSECTOR paper's four subjects at our scale, and the inputs that are set against them."""

import gzip
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from subjects import SUBJECTS, cifar_tensors
from torch import Tensor

import layerproof as lp
from layerproof.data import Classes, open_data, prepare_images, take

NAMES = {"lenet": "MNIST", "cifar10": "CIFAR-10", "cifar100": "CIFAR-100", "resnet50": "photos"}
FASHION = Path("/usr/share/datasets/fashion-mnist")
"""Where Debian's dataset-fashion-mnist puts it."""
MADE_UP = 500


@dataclass(frozen=True)
class Prepared:
    """Every input is a tensor as the model takes it, so that all methods read the same."""

    model: torch.nn.Module
    train: tuple[Tensor, Tensor]
    calibration: tuple[Tensor, Tensor]
    test: tuple[Tensor, Tensor]
    unfamiliar: dict[str, Tensor]
    images: dict[str, list[object] | Tensor]

    def pixels(self, split: str, rows: int | None = None) -> tuple[object, Tensor]:
        """A split before preprocessing, in whose range an attack's step is measured."""
        return self.images[split][:rows], getattr(self, split)[1][:rows]


def prepare(name: str, data: Path, fashion: Path, device: torch.device) -> Prepared:
    subject = SUBJECTS[name](data)
    model = lp.load_model(subject.model)
    classes = Classes(1000, model.class_names) if model.class_names else Classes(100)

    def floats(images: object) -> Tensor:
        if model.processor:
            return model.processor(images)
        return prepare_images(images, lp.Preprocessing())

    splits, images = [], {}
    for split in ("train", "calibration", "test"):
        batches = list(open_data(getattr(subject, split)).batches(500))
        raw = [row for batch in batches for row in batch.inputs]
        labels = torch.cat([classes.indices(batch.labels, name) for batch in batches])
        if name == "resnet50":  # Its folders arrive sorted, and some methods take the first rows.
            order = np.random.default_rng(0).permutation(len(raw)).tolist()
            raw, labels = take(raw, order), labels[order]
        images[split] = torch.stack(raw) if isinstance(raw[0], Tensor) else raw
        splits.append((floats(images[split]), labels))
    unfamiliar = {kind: floats(x) for kind, x in _made_up(splits[0][0].shape[1:]).items()}
    if name == "lenet":
        content = gzip.decompress((fashion / "t10k-images-idx3-ubyte.gz").read_bytes())
        pixels = np.frombuffer(content, np.uint8, offset=16).reshape(-1, 1, 28, 28)
        unfamiliar["other"] = torch.tensor(pixels) / 255
    elif name != "resnet50":
        other = "cifar100" if name == "cifar10" else "cifar10"
        unfamiliar["other"] = cifar_tensors(data / other / "test.parquet")[0]
    module = model.module.to(device).requires_grad_(False)
    return Prepared(module, *splits, unfamiliar, images)


def _made_up(shape: torch.Size) -> dict[str, Tensor]:
    """Uniform and Gaussian noise, half each. Blank images: every grey, and random colours."""
    random = torch.Generator().manual_seed(0)
    half = MADE_UP // 2, *shape
    noise = [torch.rand(half, generator=random), torch.randn(half, generator=random) / 4 + 0.5]
    greys = torch.linspace(0, 1, half[0]).view(-1, 1, 1, 1)
    colours = torch.rand(half[0], shape[0], 1, 1, generator=random)
    made = {"noise": noise, "blank": [greys.expand(half), colours.expand(half)]}
    return {kind: (torch.cat(x).clamp(0, 1) * 255).round().byte() for kind, x in made.items()}
