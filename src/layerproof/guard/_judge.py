"""From what a pass observed to a verdict. Calibration and use both go through here."""

import math

import torch
from torch import Tensor

from layerproof.guard._probes import Probes
from layerproof.guard._scorers import Scorer
from layerproof.guard._verdict import Verdict


class Judge:
    """The whole accept decision: finite, of a class that we vouch for, and scored high enough."""

    def __init__(
        self,
        probes: Probes,
        scorer: Scorer,
        vouched: Tensor,
        layers: tuple[str, ...],
        bar: float,
    ) -> None:
        self.probes, self.scorer, self.vouched, self.layers = probes, scorer, vouched, layers
        self.bar = bar
        """The threshold in log-odds, which tell apart scores that have saturated."""
        self._device: torch.device | None = None

    def but(self, scorer: Scorer | None = None, bar: float | None = None) -> "Judge":
        bar = self.bar if bar is None else bar
        return Judge(self.probes, scorer or self.scorer, self.vouched, self.layers, bar)

    def __call__(self, logits: Tensor, features: Tensor, rows: int) -> Verdict:
        if logits.device != self._device:
            self._move(logits.device)
        snapshots = self.probes.snapshots(features, logits)
        own = logits if logits.shape[0] == rows else logits[:rows]
        prediction = own.argmax(1)
        odds = self.scorer.log_odds(snapshots, prediction.unsqueeze(1))
        odds = odds.nan_to_num(-math.inf, -math.inf, -math.inf)
        score = self.scorer.score(odds)
        accepted = odds >= self._bars.index_select(0, prediction)
        return Verdict(own, prediction, score, accepted, odds, self.layers, snapshots, self.vouched)

    def nothing(self) -> Verdict:
        """The verdict on an empty batch."""
        empty = self.vouched.new_empty(0, dtype=torch.float32)
        snapshots = empty.view(len(self.layers), 0, len(self.vouched))
        fields = snapshots[-1], empty.long(), empty, empty.bool(), empty
        return Verdict(*fields, self.layers, snapshots, self.vouched)

    def _move(self, device: torch.device) -> None:
        self.probes, self.scorer = self.probes.to(device), self.scorer.to(device)
        self.vouched = self.vouched.to(device)
        # One comparison makes all three checks: the bar is finite, and no odds reach infinity.
        bars = torch.full_like(self.vouched, self.bar, dtype=torch.float64)
        self._bars = bars.masked_fill(~self.vouched, math.inf)
        self._device = device
