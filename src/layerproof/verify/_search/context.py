"""What all the searches of one query share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from layerproof.network import Network
from layerproof.verify._search.settings import Clock, Settings


class Found(Exception):
    """Ends the search. Its argument is a confirmed witness."""


@dataclass
class Context:
    network: Network
    integers: Sequence[int]
    confirm: Callable[[NDArray[np.float64]], Any]
    settings: Settings
    device: torch.device
    clock: Clock
    subproblems: int = 0
    linear_programs: int = 0
    exact_tries: int = 8
    """How many more relaxations may be solved in rationals. A success earns another."""
    doubts: list[str] = field(default_factory=list)
    """Why some part could be neither closed nor shown to hold a witness."""

    def offer(self, x: Tensor) -> None:
        """The only way to sat."""
        if (witness := self.confirm(x.double().numpy(force=True))) is not None:
            raise Found(witness)
