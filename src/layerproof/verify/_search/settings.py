"""The search's few options, and its clock."""

import multiprocessing
import time
from dataclasses import dataclass
from typing import Literal

import torch

from layerproof.devices import pick_device
from layerproof.network import Network

GPU_NEURONS = 1000


@dataclass(frozen=True)
class Settings:
    seed: int = 0
    attack: bool = True
    """Seek counterexamples by sampling and gradient descent. The search is complete without."""
    strategy: Literal["auto", "inputs", "neurons"] = "auto"
    """What to split. By default inputs where few are free, and otherwise neurons."""
    memory: int = 4 << 30
    """Bytes for open subproblems."""
    device: str | None = None
    """By default CUDA where there is one, for a network of `GPU_NEURONS` or more."""

    def place(self, network: Network) -> torch.device:
        large = sum(layer.pre.size for layer in network.layers) >= GPU_NEURONS
        # A forked worker cannot use CUDA once its parent has.
        gains = large and multiprocessing.parent_process() is None
        return pick_device(self.device or (None if gains else "cpu"))


class OutOfTime(Exception):
    """The deadline has passed."""


class Undecidable(Exception):
    """The search cannot go on. The message is the reason for answering unknown."""


@dataclass(frozen=True)
class Clock:
    deadline: float

    def left(self) -> float:
        """The seconds that remain, if any do."""
        if (seconds := self.deadline - time.monotonic()) <= 0:
            raise OutOfTime
        return seconds
