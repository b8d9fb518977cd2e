"""What every kind of probe offers."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, Self

import torch
from torch import Tensor

from layerproof.data import Batch
from layerproof.guard._observer import Observer
from layerproof.guard._recording import Recording
from layerproof.guard._tensors import Fitted

if TYPE_CHECKING:
    from layerproof.guard._options import FitOptions

STAGE = "Fitting probes"


class Probes(Fitted):
    """The probes of all tapped layers, run together. This base class is the case of none."""

    vote: ClassVar[float] = 0.0
    """Their share of a vote with the model, where their logits are on its scale."""
    positions: ClassVar[bool] = True
    """Whether they see a grid of cells for each channel, or only its mean."""

    @classmethod
    def fit(cls, training: Recording, reserve: Sequence[Batch], options: "FitOptions") -> Self:
        """`reserve` holds some of the training batches, where the options call for any."""
        return cls()

    def names(self, observer: Observer) -> list[str]:
        """Of their snapshots."""
        return [pool.layer.name for pool in observer.pools]

    def watching(self, observer: Observer) -> Observer:
        """The observer whose features they read. Some run the model again to get them."""
        return observer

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
