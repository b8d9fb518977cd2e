"""A .nnet reader that shares nothing with layerproof, for independent checks."""

from pathlib import Path

import numpy as np


def read_nnet(path: Path) -> tuple[list[tuple[np.ndarray, np.ndarray]], np.ndarray, np.ndarray]:
    """The layers on normalised inputs, the inputs' (mean, range), and their (lower, upper)."""
    lines = (line.strip().rstrip(",") for line in Path(path).read_text().splitlines())
    rows = (np.array(line.split(","), float) for line in lines if line and line[:2] != "//")
    _, sizes, _, lower, upper, means, ranges = (next(rows) for _ in range(7))
    layers = []
    for size in sizes[1:].astype(int):
        weights, bias = (np.array([next(rows) for _ in range(size)]) for _ in range(2))
        layers.append((weights, bias[:, 0]))
    return layers, np.array([means, ranges])[:, : len(lower)], np.array([lower, upper])
