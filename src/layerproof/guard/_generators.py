"""Repeat the draws of a user's random code."""

import random
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Generators:
    """The state of the global random generators."""

    python: tuple[Any, ...]
    numpy: dict[str, Any]
    devices: list[Tensor]

    @staticmethod
    def now() -> "Generators":
        gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
        numpy = np.random.get_state(legacy=False)
        return Generators(random.getstate(), numpy, [torch.get_rng_state(), *gpus])

    def restore(self) -> None:
        random.setstate(self.python)
        np.random.set_state(self.numpy)
        torch.set_rng_state(self.devices[0])
        torch.cuda.set_rng_state_all(self.devices[1:])

    def same_as(self, other: "Generators") -> bool:
        ours, theirs = self.numpy["state"], other.numpy["state"]
        return (
            self.python == other.python
            and all(np.array_equal(ours[part], theirs[part]) for part in ours)
            and all(map(torch.equal, self.devices, other.devices))
        )
