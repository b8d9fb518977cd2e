"""What every check offers, and how its limit is set.

Calibration rows both set a limit and certify the threshold. That is valid because the limit is a
stopping time. Look at the rows from the highest level down, and stop just after the k-th, or at a
floor that the training rows fixed. Whatever was seen so far, the rows still unseen are independent
draws from the inputs that pass the check. So those rows alone certify, and the others are dropped.
"""

import math
from collections.abc import Sequence
from typing import ClassVar, Self

import torch
from torch import Tensor

from layerproof.guard._pooling import Pool
from layerproof.guard._tensors import Fitted

FALSE_ALARMS = 0.005
MAX_CHANNELS = 256
KNEE = 0.04
"""The share of a typical activation from which the signature is its logarithm."""
ROUNDING = 1e-3
"""How far a level may move between two runs on one input, relative to its size."""


class Check(Fitted):
    """It rejects an input unless its level is below the limit."""

    reason: ClassVar[str]
    limit: Tensor
    floor: Tensor
    """The limit that the training rows gave. It lets pass a value that many rows share."""
    rate: Tensor
    """The share of ordinary inputs that it is expected to reject, at most."""
    grouping: Tensor
    """For each layer of the signature: the number of channels, and of pooled features in each."""
    gain: Tensor

    def __init__(self, **tensors: Tensor) -> None:
        super().__init__(**tensors)
        self._groupings = [tuple(pair) for pair in self.grouping.view(-1, 2).tolist()]

    def level(self, features: Tensor, snapshots: Tensor) -> Tensor:
        """(N,), from features (layers, N, width) and snapshots (layers + 1, N, classes)."""
        raise NotImplementedError

    def signature(self, features: Tensor) -> Tensor:
        """The logarithm of each channel's mean.

        In logs a silent channel stands out, which gives a blank image away. A little of the mean
        itself is added, so that a very loud one does too, as from an input in other units.
        """
        sums = [channel_sums(features[at], pair) for at, pair in enumerate(self._groupings)]
        scaled = (sums[0] if len(sums) == 1 else torch.cat(sums, 1)) * self.gain
        return torch.add(scaled.asinh(), scaled, alpha=KNEE / 2)

    def floored(self, levels: Tensor, false_alarms: float) -> Self:
        """With the limit just above all but this share of the training rows' levels."""
        level, rate = _top(levels, false_alarms)
        # Where the rows are too few to show that share, follow an exponential tail beyond them.
        beyond = (rate / false_alarms).log().relu() / (0.5 / rate).log().clamp(min=1)
        level = level + beyond * (level - levels.nanmedian())
        floor = level + ROUNDING * (1 + level.abs())
        return self.but(floor=floor, limit=floor, rate=rate)

    def limited(self, levels: Tensor, false_alarms: float) -> Self:
        """With the limit just below this share of the calibration rows' levels."""
        if not levels.isfinite().any():
            return self.but(limit=self.floor)
        level, _ = _top(levels.to(self.floor), false_alarms)
        return self.but(limit=torch.maximum(self.floor, level - ROUNDING * (1 + level.abs())))

    def rated(self, levels: Tensor, false_alarms: float) -> Self:
        """With the rate that all calibration rows show. Equal ones fall beyond a limit together."""
        rank, rejected = _rank(len(levels), false_alarms), int((~(levels < self.limit.cpu())).sum())
        count = rejected if rejected > rank + math.sqrt(rank) else rank
        return self.but(rate=self.limit.new_tensor(count / (len(levels) + 1)))


def channel_sums(features: Tensor, grouping: tuple[int, ...]) -> Tensor:
    """From one layer's features (N, width)."""
    channels, size = grouping
    return torch.unflatten(features[:, : channels * size], 1, grouping).sum(2)


def signature_tensors(pools: Sequence[Pool], features: Tensor) -> dict[str, Tensor]:
    """What a check on the first layers starts from, by a sample. Channels may be merged."""
    groupings, gains = [], []
    for pool, rows in zip(pools, features, strict=False):
        cells = math.prod(pool.grid)
        size = min(pool.width, cells * math.ceil(pool.width / cells / MAX_CHANNELS))
        groupings.append((pool.width // size, size))
        sizes = channel_sums(rows, groupings[-1]).abs().mean(1)
        # Silent rows say nothing of the scale, and may be the majority.
        typical = (sizes[sizes > 0] if sizes.any() else sizes).median().clamp(min=1e-20)
        gains.append((1 / (KNEE * typical)).expand(groupings[-1][0]))
    unset = features.new_tensor(math.inf)
    grouping = torch.tensor(groupings, device=features.device)
    return {"grouping": grouping, "gain": torch.cat(gains), "floor": unset, "limit": unset}


def _top(levels: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """The k-th highest of n levels, and k / (n + 1): the chance that a fresh one exceeds it."""
    finite = levels[levels.isfinite()]
    rank = _rank(len(finite), share)
    return finite.topk(rank).values[-1], finite.new_tensor(rank / (len(finite) + 1))


def _rank(rows: int, share: float) -> int:
    return max(1, int(share * (rows + 1)))
