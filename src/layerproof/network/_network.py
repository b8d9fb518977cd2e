"""A network as layers of ReLUs over affine functions."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from layerproof.errors import ModelError
from layerproof.network._affine import Affine

if TYPE_CHECKING:
    from torch import Tensor, nn

Ending: TypeAlias = Literal["softmax", "log_softmax", "sigmoid", "tanh"]


def _log_softmax(z: np.ndarray) -> np.ndarray:
    shifted = z - z.max(1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(1, keepdims=True)))


_ENDINGS: dict[Ending, Callable[[np.ndarray], np.ndarray]] = {
    "softmax": lambda z: np.exp(_log_softmax(z)),
    "log_softmax": _log_softmax,
    "sigmoid": lambda z: np.exp(-np.logaddexp(0, -z)),
    "tanh": np.tanh,
}


@dataclass(frozen=True, eq=False)
class Relu:
    """One layer of ReLUs."""

    pre: Affine
    """Their inputs, from earlier sources only."""
    name: str | None
    """None where the importer added them, for max, min, abs, clip or max pooling."""
    shape: tuple[int, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """A piecewise-linear function of one input. Shapes have no batch axis.

    Source 0 is the flattened input, and source k is the output of `layers[k - 1]`.
    """

    name: str
    input_shape: tuple[int, ...]
    input_size: int
    output_shape: tuple[int, ...]
    layers: tuple[Relu, ...]
    output: Affine
    """Before the ending."""
    ending: Ending | None = None
    """The function that the model applies last. A softmax is over all outputs together."""
    tensors: Mapping[str, Affine] = field(default_factory=dict)
    """The values of an ONNX graph's tensors, by name."""
    input_range: tuple[np.ndarray, np.ndarray] | None = None
    """The range to which a .nnet model clips its inputs. The layers leave that clipping out."""
    input_dtype: np.dtype = field(default_factory=lambda: np.dtype(np.float64))
    """What the original model computes in."""
    original: Callable[[np.ndarray], np.ndarray] | None = None
    """The model that was imported, from (N, input_size) to (N, outputs)."""
    fingerprint: str = ""
    """A digest of that model's weights."""

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Network":
        """Import a .onnx, .onnx.gz or .nnet file."""
        path = Path(path)
        if path.name.lower().endswith((".onnx", ".onnx.gz")):
            from layerproof.network._onnx import import_onnx as importer
        elif path.suffix.lower() == ".nnet":
            from layerproof.network._nnet import import_nnet as importer
        else:
            raise ModelError(
                f"{path}: a network is a .onnx, .onnx.gz or .nnet file; export other models to "
                "ONNX, or use Network.from_torch"
            )
        try:
            return importer(path)
        except OSError as error:
            raise ModelError(f"{path}: cannot be read ({error.strerror or error})") from error
        except ModelError as error:
            raise ModelError(f"{path}: {error}") from error

    @classmethod
    def from_torch(cls, module: "nn.Module", example: "Tensor | np.ndarray") -> "Network":
        """Import a module as it runs in eval mode. `example` is a batch of inputs, or a vector."""
        from layerproof.network._torch import import_torch

        return import_torch(module, example)

    def source_of(self, layer: int) -> int:
        """The source that is the model's own ReLU layer of this number, counted from 1."""
        own = [k for k, relu in enumerate(self.layers, 1) if relu.name is not None]
        if not 1 <= layer <= len(own):
            known = f"its ReLU layers are 1 to {len(own)}" if own else "it has none"
            raise ModelError(f"{self.name} has no ReLU layer {layer}; {known}")
        return own[layer - 1]

    def after(self, source: int) -> "Network | None":
        """What follows a source, which is its input. None if anything bypasses that source."""
        later = self.layers[source:]
        affines = [*(layer.pre for layer in later), self.output]
        if any(k < source for affine in affines for k in (*affine.terms, *affine.term_errors)):
            return None

        def shifted(affine: Affine) -> Affine:
            terms, errors = (
                {k - source: matrix for k, matrix in table.items()}
                for table in (affine.terms, affine.term_errors)
            )
            return replace(affine, terms=terms, term_errors=errors)

        size = self.layers[source - 1].pre.size if source else self.input_size
        layers = tuple(replace(layer, pre=shifted(layer.pre)) for layer in later)
        output = shifted(self.output)
        return Network(self.name, (size,), size, self.output_shape, layers, output, self.ending)

    def sources(self, x: ArrayLike) -> list[np.ndarray]:
        """The (N, size) values of every source in float64, for a batch of inputs."""
        values = [self._batch(x)]
        for layer in self.layers:
            values.append(np.maximum(layer.pre(values), 0))
        return values

    def __call__(self, x: ArrayLike) -> np.ndarray:
        """(N, outputs) in float64, with the ending applied."""
        return self.ended(self.output(self.sources(x)))

    def ended(self, values: np.ndarray) -> np.ndarray:
        return _ENDINGS[self.ending](values) if self.ending else values

    def replay(self, x: ArrayLike) -> np.ndarray:
        """The flat outputs that the original model itself gives for one input."""
        run = self.original or self
        return np.asarray(run(self._batch(np.reshape(x, (1, -1)))), np.float64).ravel()

    def to_onnx(self) -> bytes:
        """The layers as an ONNX model, flat and in float64. Source k is the tensor `source{k}`."""
        from layerproof.network._export import to_onnx

        return to_onnx(self)

    def __repr__(self) -> str:
        sizes = [self.input_size, *(layer.pre.size for layer in self.layers), self.output.size]
        return f"<Network {self.name}: {'-'.join(map(str, sizes))}>"

    def _batch(self, x: ArrayLike) -> np.ndarray:
        batch = np.asarray(x, np.float64)
        if batch.ndim < 2 or np.prod(batch.shape[1:]) != self.input_size:
            raise ModelError(
                f"{self.name} takes a batch of inputs of {self.input_size} numbers each, "
                f"but got shape {batch.shape}"
            )
        return batch.reshape(len(batch), self.input_size)
