"""The base of everything that fitting learns."""

import copy
from typing import Self

import torch
from torch import Tensor


class Fitted:
    """Named tensors, rebuilt from a file as `cls(**tensors)`."""

    def __init__(self, **tensors: Tensor) -> None:
        self._tensors = {name: tensor.detach().contiguous() for name, tensor in tensors.items()}
        vars(self).update(self._tensors)

    def tensors(self) -> dict[str, Tensor]:
        return dict(self._tensors)

    def but(self, **tensors: Tensor) -> Self:
        return type(self)(**{**self._tensors, **tensors})

    def to(self, device: torch.device) -> Self:
        if all(tensor.device == device for tensor in self._tensors.values()):
            return self
        # A copy, since a constructor may read values, which would wait for the device.
        moved = copy.copy(self)
        vars(moved).update(
            {n: t.to(device) for n, t in vars(self).items() if isinstance(t, Tensor)}
        )
        moved._tensors = {name: getattr(moved, name) for name in self._tensors}
        return moved
