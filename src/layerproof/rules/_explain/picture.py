"""An input and the box around it, drawn."""

import math
import os
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from layerproof.errors import StoreError
from layerproof.rules._region import FEW_FEATURES, Region, input_name
from layerproof.rules._rule import Array, shortest
from layerproof.rules._subject import Subject
from layerproof.store import atomic_write

FORMATS = ("png", "svg", "pdf")


def save_picture(
    path: str | os.PathLike[str],
    x: Array,
    box: Region,
    region: Region,
    subject: Subject,
    conclusion: str,
) -> None:
    kind = Path(path).suffix.lower().removeprefix(".")
    if kind not in FORMATS:
        raise StoreError(f"{path}: a picture is a .png, .svg or .pdf file")
    widths = np.ptp(region.ends, axis=0).clip(1e-300)
    shares = (np.vstack([x, box.ends]) - region.ends[0]) / widths
    if len(x) <= FEW_FEATURES:
        figure = _ranges(shares, box, subject)
    else:
        figure = _images(shares, subject.setup.input_shape or ())
    figure.suptitle(f"Proved throughout this box: {conclusion}", parse_math=False)
    with atomic_write(path) as file:
        figure.savefig(file, format=kind, dpi=120)


def _ranges(shares: Array, box: Region, subject: Subject) -> Figure:
    rows = np.arange(shares.shape[1])
    figure = Figure((8, 1.4 + 0.4 * len(rows)), layout="constrained")
    axes = figure.subplots()
    axes.barh(rows, 1, color="0.92")
    axes.barh(rows, shares[2] - shares[1], left=shares[1], color="tab:blue", alpha=0.6)
    axes.plot(shares[0], rows, "k|", markersize=14)
    ends = (" to ".join(map(shortest, pair)) for pair in box.ends.T)
    labels = [f"{input_name(subject.schema, at)}: {text}" for at, text in enumerate(ends)]
    axes.set_yticks(rows, labels, parse_math=False)
    axes.set(xticks=[], xlabel="each input's range in the region; the mark is this input")
    axes.invert_yaxis()
    return figure


def _images(shares: Array, shape: tuple[int, ...]) -> Figure:
    figure = Figure((10, 3), layout="constrained")
    panels = {"input": shares[0], "lower bound": shares[1], "upper bound": shares[2]}
    for axes, (title, values) in zip(figure.subplots(1, 4), panels.items(), strict=False):
        axes.imshow(_arranged(values, shape), cmap="gray", vmin=0, vmax=1)
        axes.set(title=title, xticks=[], yticks=[])
    freedom, axes = _arranged(shares[2] - shares[1], shape), figure.axes[3]
    figure.colorbar(
        axes.imshow(freedom.mean(2) if freedom.ndim > 2 else freedom, vmin=0), shrink=0.8
    )
    axes.set(title="width, as a share of the range", xticks=[], yticks=[])
    return figure


def _arranged(values: Array, shape: tuple[int, ...]) -> Array:
    """As (height, width) or (height, width, 3), and else row by row in a square."""
    image = values.reshape(shape).squeeze()
    if image.ndim == 3 and 3 in (image.shape[0], image.shape[2]):
        return image if image.shape[2] == 3 else np.moveaxis(image, 0, 2)
    side = math.ceil(math.sqrt(len(values)))
    padded = np.pad(values, (0, -len(values) % side), constant_values=np.nan)
    return image if image.ndim == 2 else padded.reshape(-1, side)
