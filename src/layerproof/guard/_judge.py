"""From what a pass observed to a verdict. Calibration and use both go through here."""

import copy
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from layerproof.guard._checks import Check
from layerproof.guard._probes import Probes
from layerproof.guard._scorers import Scorer
from layerproof.guard._verdict import Verdict
from layerproof.models import tracing


class Judge:
    """The whole accept decision: finite, of a class that we vouch for, checked, and scored high."""

    def __init__(
        self,
        probes: Probes,
        scorer: Scorer,
        checks: Sequence[Check],
        vouched: Tensor,
        layers: tuple[str, ...],
        bar: float,
    ) -> None:
        self.probes, self.scorer, self.checks = probes, scorer, tuple(checks)
        self.vouched, self.layers = vouched, layers
        self.bar = bar
        """The threshold in log-odds, which tell apart scores that have saturated."""
        self._unseen = not bool(vouched.all())
        self._device: torch.device | None = None

    @property
    def threshold(self) -> float:
        """In the score's units."""
        return self.scorer.score(torch.tensor(self.bar, dtype=torch.float64)).item()

    @property
    def false_alarms(self) -> dict[str, float]:
        return {check.reason: round(float(check.rate), 6) for check in self.checks}

    def but(
        self,
        scorer: Scorer | None = None,
        checks: Sequence[Check] | None = None,
        bar: float | None = None,
    ) -> "Judge":
        checks, bar = self.checks if checks is None else checks, self.bar if bar is None else bar
        return Judge(self.probes, scorer or self.scorer, checks, self.vouched, self.layers, bar)

    def __call__(self, logits: Tensor, features: Tensor, rows: int) -> Verdict:
        own = logits if logits.shape[0] == rows else logits[:rows]
        return self.on(own.argmax(1), logits, features)

    def on(self, prediction: Tensor, logits: Tensor, features: Tensor) -> Verdict:
        """The verdict, were these the predictions."""
        if logits.device != self._device:
            if tracing():  # Nothing made in a trace may outlive it.
                return copy.copy(self).place(logits.device).on(prediction, logits, features)
            self.place(logits.device)
        snapshots = self.probes.snapshots(features, logits)
        index, rows = prediction.unsqueeze(1), prediction.shape[0]
        odds = self.scorer.log_odds(snapshots, index)
        if tracing():
            odds = _finite_only(odds, snapshots if self.scorer.takes_maxima else None)
        else:
            odds = odds.nan_to_num(-math.inf, -math.inf, -math.inf)
        accepted = odds >= (self._bars.index_select(0, prediction) if self._unseen else self._bars)
        if logits.shape[0] != rows:  # The views have had their say.
            logits, features, snapshots = logits[:rows], features[:, :rows], snapshots[:, :rows]
        levels = {}
        for check in self.checks:
            level = check.level(features, snapshots)
            levels[check.reason] = level, check.limit
            accepted = accepted & (level < check.limit)
        fields = logits, prediction, self.scorer.score(odds), accepted, odds
        return Verdict(*fields, self.layers, snapshots, self.vouched, levels)

    def nothing(self) -> Verdict:
        """The verdict on an empty batch."""
        empty = self.vouched.new_empty(0, dtype=torch.float32)
        snapshots = empty.view(len(self.layers), 0, len(self.vouched))
        fields = snapshots[-1], empty.long(), empty, empty.bool(), empty
        levels = {check.reason: (empty, check.limit) for check in self.checks}
        return Verdict(*fields, self.layers, snapshots, self.vouched, levels)

    def place(self, device: torch.device) -> "Judge":
        """Move to a device, as a call does by itself."""
        # Ordinary tensors, whatever mode the first caller is in: an attack may need gradients.
        with torch.inference_mode(False):
            self.probes, self.scorer = self.probes.to(device), self.scorer.to(device)
            self.checks = tuple(check.to(device) for check in self.checks)
            self.vouched = self.vouched.to(device)
            # One comparison makes three checks: the bar is finite, and no odds reach infinity.
            bars = torch.full_like(self.vouched, self.bar, dtype=torch.float64)
            self._bars = (
                bars.masked_fill(~self.vouched, math.inf) if self._unseen else bars[:1].clone()
            )
        self._device = device
        return self


def _finite_only(odds: Tensor, snapshots: Tensor | None) -> Tensor:
    """Minus infinity where the odds are not finite, or these snapshots hold NaN."""
    finite = odds.abs() < math.inf
    if snapshots is not None:
        finite = finite & (snapshots.isnan().float().sum((0, 2)) == 0)
    return torch.where(finite, odds, -math.inf)
