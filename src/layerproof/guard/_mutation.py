"""Mutants of a model, by the four operators of mMutant (Wang et al., ICSE 2019).

A neuron is a row of a linear layer, or a filter of a convolution, other than in the last layer.
"""

import copy
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import RandomState  # Its draws are the same in every release of NumPy.
from numpy.typing import NDArray
from torch import Tensor, nn

from layerproof.data import Inputs
from layerproof.errors import ModelError
from layerproof.models import Head, Model, Reader, TorchModel

MAX_CACHED_VALUES = 32_000_000
LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)


@dataclass(frozen=True)
class Layer:
    weight: Tensor
    """(neurons, inputs, ...)"""
    bias: Tensor | None


@dataclass(frozen=True)
class Edit:
    """New values for some entries of a tensor."""

    tensor: Tensor
    index: tuple[Tensor, ...]
    values: Tensor


def _chosen(sizes: list[int], rate: float, random: RandomState) -> Iterator[NDArray[np.int64]]:
    """For each layer, its part of a share `rate` of all places, drawn at random. At least one."""
    ends = np.cumsum(sizes)
    places = np.unique(random.randint(ends[-1], size=max(1, round(rate * ends[-1])), dtype="i8"))
    for part, start in zip(np.split(places, places.searchsorted(ends)), ends - sizes, strict=False):
        yield part - start


def _neurons(
    layers: list[Layer], rate: float, random: RandomState
) -> Iterator[tuple[Layer, NDArray[np.int64]]]:
    hidden = layers[:-1] or layers
    chosen = list(_chosen([len(layer.weight) for layer in hidden], rate, random))
    return ((layer, rows) for layer, rows in zip(hidden, chosen, strict=True) if len(rows))


def _rows(layer: Layer, to: NDArray[np.int64], of: NDArray[np.int64], sign: int) -> Iterator[Edit]:
    for tensor in (layer.weight, layer.bias):
        if tensor is not None:
            yield Edit(tensor, (torch.tensor(to, device=tensor.device),), sign * tensor[of])


def _fuzz(layers: list[Layer], rate: float, random: RandomState) -> Iterator[Edit]:
    """GF: add Gaussian noise, with the deviation of the layer's weights, to chosen weights."""
    chosen = list(_chosen([layer.weight.numel() for layer in layers], rate, random))
    for layer, places in zip(layers, chosen, strict=True):
        weight = layer.weight
        axes = np.unravel_index(places, weight.shape)
        index = tuple(torch.tensor(axis, device=weight.device) for axis in axes)
        noise = weight.new_tensor(random.standard_normal(len(places)))
        yield Edit(weight, index, weight[index] + noise * weight.std(correction=0))


def _invert(layers: list[Layer], rate: float, random: RandomState) -> Iterator[Edit]:
    """NAI: change the sign of a neuron's input."""
    for layer, rows in _neurons(layers, rate, random):
        yield from _rows(layer, rows, rows, -1)


def _shuffle(layers: list[Layer], rate: float, random: RandomState) -> Iterator[Edit]:
    """WS: shuffle a neuron's incoming weights."""
    for layer, rows in _neurons(layers, rate, random):
        weights = layer.weight[rows]
        order = np.stack([random.permutation(weights[0].numel()) for _ in rows])
        shuffled = weights.flatten(1).gather(1, torch.tensor(order, device=weights.device))
        index = torch.tensor(rows, device=weights.device)
        yield Edit(layer.weight, (index,), shuffled.view(weights.shape))


def _switch(layers: list[Layer], rate: float, random: RandomState) -> Iterator[Edit]:
    """NS: switch a neuron with another of its layer. A pair counts as two."""
    for layer, rows in _neurons(layers, rate / 2, random):
        others = random.permutation(np.setdiff1d(np.arange(len(layer.weight)), rows))[: len(rows)]
        rows = rows[: len(others)]
        yield from _rows(layer, np.append(rows, others), np.append(others, rows), 1)


Operator = Callable[[list[Layer], float, RandomState], Iterator[Edit]]
OPERATORS: dict[str, Operator] = {"gf": _fuzz, "nai": _invert, "ws": _shuffle, "ns": _switch}
"""Stored guards name an operator by its place here."""


class Mutator:
    """Runs any mutant, named by its seed, on one private copy of the model."""

    def __init__(self, model: Model, head: Head, operator: int, rate: float) -> None:
        if not isinstance(model, TorchModel):
            raise ModelError(f"{model.name}: --method mutants needs a torch model")
        module = copy.deepcopy(model.module)
        # Through `data`, an edit that is undone again does not count as a change of weights.
        self._layers = [
            Layer(part.weight.data, None if part.bias is None else part.bias.data)
            for part in module.modules()
            if isinstance(part, LAYERS) and isinstance(part.weight, nn.Parameter)
        ]
        if not self._layers:
            raise ModelError(f"{model.name} has no linear layer or convolution to mutate")
        self._reader = Reader(TorchModel(module, model.name), head)
        self._operator, self._rate = list(OPERATORS.values())[operator], rate
        self._lock, self._room = threading.Lock(), MAX_CACHED_VALUES
        self._cache: dict[int, list[Edit]] = {}

    def predict(self, seed: int, inputs: Inputs) -> Tensor:
        with self._lock:
            edits = self._edits(seed)
            before = [edit.tensor[edit.index] for edit in edits]
            try:
                for edit in edits:
                    edit.tensor[edit.index] = edit.values
                return self._reader(inputs)[0].argmax(1)
            finally:
                for edit, values in zip(edits, before, strict=True):
                    edit.tensor[edit.index] = values

    def _edits(self, seed: int) -> list[Edit]:
        if (edits := self._cache.get(seed)) is None:
            edits = list(self._operator(self._layers, self._rate, RandomState(seed)))
            self._room -= sum(edit.values.numel() for edit in edits)
            if self._room >= 0:
                self._cache[seed] = edits
        return edits
