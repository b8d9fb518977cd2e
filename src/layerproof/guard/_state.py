"""Everything that a guard is made of."""

from dataclasses import dataclass

from torch import Tensor

from layerproof.guard._judge import Judge
from layerproof.guard._observer import Observer
from layerproof.guard._record import Record
from layerproof.guard._reference import Reference
from layerproof.guard._scorers import Scorer


@dataclass(frozen=True)
class State:
    observer: Observer
    judge: Judge
    record: Record
    behaviour: dict[str, Tensor]
    """On the canary."""
    reference: Reference | None
    """None without calibration data, and in a file of format 1."""
    unrefined: Scorer
    """The scorer as it was before calibration."""
    sketch: Tensor | None
    """Of the training rows. None in a file of format 1."""
