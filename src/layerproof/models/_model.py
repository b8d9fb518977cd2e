"""The interface that every kind of model has."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TypeAlias, cast

import torch
from torch import Tensor

from layerproof.data import Inputs, Raw, count_rows, take
from layerproof.errors import ModelError
from layerproof.models._dataflow import Dataflow, analyse
from layerproof.models._layers import Layer, Structure

Reducer: TypeAlias = Callable[[Tensor, Tensor | None], Tensor]
"""Takes activations (N, channels, *positions) and, for tokens, a mask (N, T) of the real ones.

It must return a new tensor: the model may overwrite the activations next.
"""

Tapped: TypeAlias = Callable[[Inputs], tuple[Tensor, list[Tensor]]]
"""One forward pass: the model's class scores, and what each reducer made of its layer."""

Chooser: TypeAlias = Callable[[Tensor], Tensor]
"""Takes a layer's activations as the model lays them out, and returns the rows that must go on."""


class Model(ABC):
    """A frozen model that can be run and looked into. Running it never changes it."""

    name: str
    class_names: tuple[str, ...] | None = None
    processor: Callable[[Raw], Inputs] | None = None
    """Turns text or images into inputs, for a model that brings its own preprocessing."""
    takes_text: bool = False
    input_type: torch.dtype | None = None
    """The type to try first, where the model declares or suggests one."""

    @property
    def device(self) -> torch.device:
        return torch.device("cpu")

    @property
    def on_cpu(self) -> bool:
        return True

    @property
    def dtypes(self) -> list[torch.dtype]:
        """The precisions of its weights, which a cast would change."""
        return [torch.float32]

    @property
    def size(self) -> int:
        """Of its weights, in bytes."""
        return 0

    def input_names(self, count: int) -> list[str]:
        """For so many inputs, given by position."""
        return ["input"] if count == 1 else [f"input_{at}" for at in range(count)]

    def move(self, device: torch.device) -> None:
        """Put the weights on another device."""
        raise ModelError(f"{self.name} runs on the CPU only; export the guard, to run it elsewhere")

    @abstractmethod
    def fingerprint(self) -> str:
        """A digest of the weights and their precision."""

    @abstractmethod
    def tap(self, layers: Sequence[Layer], reducers: Sequence[Reducer]) -> Tapped:
        """A function that runs the model and reads these layers. Threads may share it."""

    def tap_with_gradients(self, layers: Sequence[Layer], reducers: Sequence[Reducer]) -> Tapped:
        """The same, but torch records the pass where gradients are enabled."""
        raise ModelError(f"{self.name} gives no gradients; pass the torch module instead")

    @abstractmethod
    def exit_at(self, layer: Layer) -> Callable[[Inputs, Chooser], Tensor | None]:
        """A pass that only the chosen rows continue past a layer. It gives their scores, if any.

        Nothing may bypass the layer, and its first axis must be the batch.
        """

    @abstractmethod
    def trace(self, inputs: Inputs) -> tuple[Dataflow, int]:
        """The record of one forward pass, and the batch size that it ran at."""

    @abstractmethod
    def examples(self) -> list[Raw]:
        """Guesses at a batch that the model takes, for when there is no data."""

    def suits_channels_last(self, images: Tensor) -> bool:
        """Whether storing a batch (N, C, H, W) pixel by pixel saves time, and changes no result."""
        return False

    def inspect(self, inputs: Inputs) -> Structure:
        """The model's structure, as seen on the first rows of this batch."""
        flows = []
        for size in (2, 3):
            flow, rows = self.trace(cycled(inputs, range(size)))
            if flow.scores.shape[:1] != (rows,):
                raise ModelError(
                    f"{self.name} returns shape {tuple(flow.scores.shape)} for {rows} inputs, "
                    "but a classifier returns a row of class scores for each input"
                )
            flows.append((flow, rows))
        return analyse(*flows[0], flows[1][0])


def arrange(activations: Tensor, layer: Layer) -> Tensor:
    """A view of a layer's activations as (N, channels, *positions)."""
    if layer.batch_axis == 0 and layer.channel_axis == 1:
        return activations
    return activations.movedim((layer.batch_axis, layer.channel_axis), (0, 1))


def cycled(inputs: Inputs, rows: range) -> Inputs:
    """These rows of a batch, starting over where it ends."""
    given = count_rows(inputs)
    return cast(Inputs, take(inputs, [row % given for row in rows]))


def describe_inputs(inputs: Inputs) -> str:
    """The types and shapes of a batch, for messages."""
    if isinstance(inputs, Tensor):
        return f"{str(inputs.dtype).removeprefix('torch.')} of shape {tuple(inputs.shape)}"
    if isinstance(inputs, dict):
        return ", ".join(f"{key}: {describe_inputs(value)}" for key, value in inputs.items())
    return ", ".join(map(describe_inputs, inputs))


def token_mask(named: dict[str, Tensor]) -> Tensor | None:
    """(N, T), true at real tokens, from an input such as attention_mask or padding_mask."""
    for name, value in named.items():
        if "mask" in name.lower() and value.ndim == 2:
            return value == 0 if "pad" in name.lower() else value != 0
    return None
