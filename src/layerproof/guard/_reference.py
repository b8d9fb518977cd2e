"""What became of the calibration rows, kept so that unlabelled inputs can be held against them."""

from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from layerproof.guard._checks.check import ROUNDING
from layerproof.guard._outcomes import Outcomes
from layerproof.guard._tensors import Fitted

MAX_ROWS = 20_000
MAX_BINS, MIN_BIN = 20, 50
TIED = -1


class Reference(Fitted):
    """A few numbers for each of a random sample of the fresh rows, in random order. No inputs."""

    log_odds: Tensor
    msp: Tensor
    alarms: Tensor
    right: Tensor
    accepted: Tensor
    prediction: Tensor | None = None
    """`TIED` where rounding could change it. A file may lack this, and the next."""
    fresh: Tensor | None = None
    """How many rows the sample was taken from."""

    @classmethod
    def of(cls, rows: Outcomes, bar: float, seed: int) -> Self:
        fresh = len(rows.label)
        rows = rows[np.random.default_rng(seed).permutation(fresh)[:MAX_ROWS]]
        clear = rows.support[:, -1] > 0.5 + ROUNDING
        return cls(
            log_odds=torch.from_numpy(rows.log_odds),
            msp=torch.from_numpy(rows.msp),
            alarms=torch.from_numpy(rows.alarms),
            right=torch.from_numpy(rows.right),
            accepted=torch.from_numpy(rows.accepted(bar)),
            prediction=torch.from_numpy(np.where(clear, rows.prediction, TIED)).int(),
            fresh=torch.tensor(fresh),
        )

    def chance_right(self, rows: Outcomes, bar: float) -> NDArray[np.float64]:
        """For each row, the accuracy of the calibration rows with its decision and about its score.

        A row that failed a check, or is not finite, counts as wrong: its score says nothing.
        """
        known, right, taken = self.log_odds.numpy(), self.right.numpy(), self.accepted.numpy()
        usable = (self.alarms.numpy() < 0).all(1) & (known > -np.inf)
        chances, accepted = np.zeros(len(rows.label)), rows.accepted(bar)
        for decision in (True, False):
            ours = usable & (taken == decision)
            ours = ours if ours.any() else usable
            theirs = rows.finite & rows.passed & (accepted == decision)
            if ours.any():
                chances[theirs] = _binned(known[ours], right[ours], rows.log_odds[theirs])
        return chances


def _binned(
    known: NDArray[np.float64], right: NDArray[np.bool_], asked: NDArray[np.float64]
) -> NDArray[np.float64]:
    bins = min(MAX_BINS, max(1, len(known) // MIN_BIN))
    edges = np.unique(np.sort(known)[np.arange(bins) * len(known) // bins])[1:]
    places = np.searchsorted(edges, known, "right")
    accuracy = np.bincount(places, right) / np.bincount(places)
    return np.asarray(accuracy[np.searchsorted(edges, asked, "right")])
