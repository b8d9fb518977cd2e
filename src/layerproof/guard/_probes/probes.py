"""What every kind of probe offers."""

from typing import Self

import torch
from torch import Tensor

from layerproof.data import Progress
from layerproof.guard._recording import Recording
from layerproof.guard._tensors import Fitted

STAGE = "Fitting probes"


class Probes(Fitted):
    """The probes of all tapped layers, run together. This base class is the case of none."""

    @classmethod
    def fit(cls, training: Recording, seed: int, progress: Progress) -> Self:
        return cls()

    def snapshots(self, features: Tensor, logits: Tensor) -> Tensor:
        """Logits (layers + 1, N, classes): each probe's, and last the model's own."""
        return logits.unsqueeze(0)


def unmasked(logits: Tensor) -> Tensor:
    """For statistics: logits in which a masked class, hugely negative, has the lowest other's."""
    masked = logits < logits.amax(-1, keepdim=True) - 1e6
    return torch.where(masked, logits.masked_fill(masked, torch.inf).amin(-1, keepdim=True), logits)


def widened(values: Tensor, seen: Tensor, classes: int, fill: float = 0.0) -> Tensor:
    """Spread a last axis that has the seen classes only over all of the model's classes."""
    full = values.new_full((*values.shape[:-1], classes), fill)
    full[..., seen] = values
    return full
