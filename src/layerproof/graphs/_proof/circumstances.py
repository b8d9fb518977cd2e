"""What a model is told of its device and of gradients. It always runs on the CPU, without them."""

import itertools
import re
import sys
from collections.abc import Container, Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor

from layerproof.graphs._calling import CPU
from layerproof.graphs._proof.known import is_library

Topic: TypeAlias = Literal["device", "tracked", "gradients"]
DEVICES = ("cpu", "cuda:0", "mps:0")
DEVICE_NAME = re.compile(r"(cpu|cuda|mps)(:\d+)?")
TYPE_NAME = re.compile(r"^torch\.(cuda\.|mps\.)?(?=\w+Tensor$)")
PLACES = ("device", "is_cpu", "is_cuda", "is_mps", "get_device", "type")
HISTORY = ("grad", "grad_fn", "is_leaf", "retains_grad", "is_inference")
"""Facts about gradients that a frozen copy gets wrong, and that cannot be pretended."""


class Tracked(IntEnum):
    """The tensors that require gradients: these, and those before them."""

    NONE = 0
    WEIGHTS = 1
    RESULTS = 2
    INPUTS = 3


@dataclass(frozen=True)
class Circumstances:
    device: torch.device = CPU
    tracked: Tracked = Tracked.NONE
    gradients: bool = False

    @staticmethod
    def about(topics: Container[Topic]) -> Iterator["Circumstances"]:
        """All that code which asks about these can tell apart."""
        devices = map(torch.device, DEVICES) if "device" in topics else [CPU]
        tracked = list(Tracked) if "tracked" in topics else [Tracked.NONE]
        modes = [False, True] if "gradients" in topics else [False]
        return itertools.starmap(Circumstances, itertools.product(devices, tracked, modes))

    def __str__(self) -> str:
        parts = ["on another device"] * (self.device != CPU)
        return " ".join(parts + ["with gradients"] * bool(self.tracked or self.gradients))

    def place(self, name: str, actual: Any) -> Any:
        """The answer to one of `PLACES`."""
        if self.device == CPU:
            return actual
        if name == "type":
            return TYPE_NAME.sub(f"torch.{self.device.type}.", actual)
        known = {"device": self.device, "get_device": self.device.index}
        return known.get(name, name == f"is_{self.device.type}")


def is_device(item: object) -> bool:
    named = isinstance(item, str) and DEVICE_NAME.fullmatch(item) is not None
    return named or isinstance(item, torch.device)


def on_the_cpu(argument: Any) -> Any:
    if is_device(argument):
        return CPU
    return TYPE_NAME.sub("torch.", argument) if isinstance(argument, str) else argument


def changes_no_value(name: str, leaves: list[Any]) -> bool:
    """Whether a call only moves its tensor, or says what becomes of its gradient."""
    if name == "to":
        return all(is_device(leaf) or leaf is False for leaf in leaves[1:])
    idle = name in ("cpu", "cuda", "detach", "retain_grad", "register_hook")
    return idle and isinstance(leaves[0], Tensor)


def model_is_asking() -> bool:
    """Whether the call in hand is the model's own. The libraries compute the same everywhere."""
    frame = sys._getframe(1)
    while frame.f_code.co_name != "__torch_function__" and frame.f_back:
        frame = frame.f_back
    while frame.f_code.co_name == "__torch_function__" and frame.f_back:
        frame = frame.f_back
    for_the_model = str(frame.f_globals.get("__name__")).startswith("torch_geometric.data.")
    return for_the_model or not is_library(frame.f_globals)
