"""Import a .nnet file (Julian et al.): a dense ReLU network, with its ranges and scaling."""

import hashlib
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from layerproof.errors import ModelError
from layerproof.network._builder import build, relu, variable
from layerproof.network._compare import compared
from layerproof.network._network import Network
from layerproof.network._operators import matmul


class _Lines:
    """The lines that hold numbers, read in order."""

    def __init__(self, text: str) -> None:
        lines = text.removesuffix("\n").split("\n")
        numbered = ((at, line.partition("//")[0].strip()) for at, line in enumerate(lines, 1))
        self._left = (pair for pair in numbered if pair[1])
        self._at, self._last = 0, len(lines)

    def require(self, condition: object, problem: str) -> None:
        if not condition:
            raise ModelError(f"line {self._at}: {problem}")

    def numbers(self, what: str, *counts: int, infinite: bool = False) -> np.ndarray:
        """The next line, which must hold one of these counts of numbers, if any are given."""
        self._at, line = next(self._left, (self._last, ""))
        self.require(line, f"the file ends before {what}")
        try:
            values = np.array([float(cell) for cell in line.rstrip(", \t").split(",")])
        except ValueError as error:
            raise ModelError(f"line {self._at}: expected {what}, but {error}") from error
        if counts and len(values) not in counts:
            self.require(False, f"expected {counts[0]} numbers for {what}, but found {len(values)}")
        usable = ~np.isnan(values) if infinite else np.isfinite(values)
        self.require(usable.all(), f"NaN or infinity in {what}")
        return values

    def sizes(self, what: str, count: int) -> list[int]:
        values = self.numbers(what, count)
        self.require((values >= 1).all() and not (values % 1).any(), f"{what} must be 1, 2, 3, ...")
        return [int(value) for value in values]

    def matrix(self, what: str, rows: int, columns: int) -> np.ndarray:
        return np.array([self.numbers(what, columns) for _ in range(rows)])

    def finish(self) -> None:
        self._at, line = next(self._left, (0, ""))
        self.require(not line, "more numbers than the layer sizes in the header call for")


def import_nnet(path: Path) -> Network:
    lines = _Lines(path.read_text("utf-8-sig", errors="replace"))
    depth, inputs, outputs, _ = lines.sizes("the counts of layers, inputs, outputs and neurons", 4)
    sizes = lines.sizes("the layer sizes", depth + 1)
    lines.require(
        (sizes[0], sizes[-1]) == (inputs, outputs),
        f"the layer sizes must run from the {inputs} inputs to the {outputs} outputs",
    )
    lines.numbers("the unused flag")
    low = lines.numbers("the inputs' minima", inputs, infinite=True)
    high = lines.numbers("the inputs' maxima", inputs, infinite=True)
    lines.require(
        ((low <= high) & (low < np.inf) & (high > -np.inf)).all(), "an input's range is empty"
    )
    # One more mean and range are for all of the outputs. Some writers leave those out.
    means = np.append(lines.numbers("the means", inputs + 1, inputs), 0.0)
    ranges = np.append(lines.numbers("the ranges", inputs + 1, inputs), 1.0)
    lines.require(ranges[:inputs].all(), "an input is scaled by a range of zero")
    layers = [
        (
            lines.matrix(f"a row of weights of layer {k}", sizes[k], sizes[k - 1]),
            lines.matrix(f"a bias of layer {k}", sizes[k], 1)[:, 0],
        )
        for k in range(1, depth + 1)
    ]
    lines.finish()

    def original(x: np.ndarray) -> np.ndarray:
        x = (np.clip(x, low, high) - means[:inputs]) / ranges[:inputs]
        for k, (matrix, bias) in enumerate(layers):
            x = (np.maximum(x, 0) if k else x) @ matrix.T + bias
        return np.asarray(x * ranges[inputs] + means[inputs])

    x = variable((inputs,))
    y = (x - means[:inputs]) / ranges[:inputs]
    for k, (matrix, bias) in enumerate(layers):
        y = matmul(matrix, relu(y, f"relu{k}") if k else y) + bias
    network = build(path.name, x, y.scaled(ranges[inputs]) + means[inputs])
    numbers = np.concatenate([sizes, low, high, means, ranges, *map(np.ravel, chain(*layers))])
    digest = hashlib.sha256(numbers.astype("<f8").tobytes()).hexdigest()
    network = replace(network, input_range=(low, high), fingerprint=digest)
    return compared(network, original, np.float64)
