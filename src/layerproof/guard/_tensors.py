"""The base of everything that fitting learns."""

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
        return type(self)(**{name: tensor.to(device) for name, tensor in self._tensors.items()})
