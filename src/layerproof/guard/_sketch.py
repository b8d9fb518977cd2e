"""A coarse trace of the training rows, by which a later calibration can tell that it met them.

Each row sets one bit, and an eighth or more of all bits are set. So a set of training rows stands
out, while no single row can be shown to have been one, let alone be recovered.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from layerproof.stats import lower_bound

MAX_BITS, MIN_FILL = 1 << 22, 1 / 8
RISK = 1e-4


class Sketch:
    def __init__(self, packed: Tensor | None = None) -> None:
        stored = np.zeros(MAX_BITS // 8, np.uint8) if packed is None else packed.numpy()
        self._bits = np.unpackbits(stored).view(bool)

    def add(self, digests: NDArray[np.uint64]) -> None:
        self._bits[digests % np.uint64(len(self._bits))] = True

    def packed(self) -> Tensor:
        bits = self._bits
        while len(bits) > 8 and bits.mean() < MIN_FILL:
            bits = bits[: len(bits) // 2] | bits[len(bits) // 2 :]
        return torch.from_numpy(np.packbits(bits))

    def overlap(self, digests: NDArray[np.uint64]) -> float:
        """The share of these distinct rows that are training rows, at least."""
        hits, fill = self._bits[digests % np.uint64(len(self._bits))], float(self._bits.mean())
        excess = lower_bound(int(hits.sum()), len(hits), RISK) - fill
        return excess / (1 - fill) if excess > 0 else 0.0
