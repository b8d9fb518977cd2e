"""Is an input unlike the training data? Fitted on that data alone."""

from typing import Self

import torch
from torch import Tensor

from layerproof.guard._checks.check import Check, signature_tensors
from layerproof.guard._probes import Probes, unmasked
from layerproof.guard._recording import Recording

MIN_ROWS, MAX_ROWS = 80, 8192
MAX_VALUES = 8_000_000
"""Of snapshots held in memory, which matters with very many classes."""
SHRINKAGE = 0.01
DISTANCE_WEIGHT = 0.4
MAX_CREDIT = 2.0
"""Logits grow without bound away from the data, so confidence excuses only so much distance."""


class Unfamiliar(Check):
    """The level is max(-2, weakness) + 0.4 max(0, distance - 1)^2.

    Weakness is how little the top class leads the mean class, in a vote of the probes and the
    model. It finds inputs like the data but of no known class. Distance is the Mahalanobis distance
    of the first layer's signature from the training rows'. It finds noise and other domains, on
    which the model may be very confident. Each is 0 at its median on training rows, and 1 at its
    ninth decile.
    """

    reason = "unfamiliar"
    whiten: Tensor
    centre: Tensor
    """The whitened mean, negated."""
    edge: Tensor
    """The whitened distance from which it counts."""
    shares: Tensor
    """(layers + 1, 1, 1), of the vote."""
    cap: Tensor
    """On one class's gap to the top, so that a masked class does not decide the mean."""
    offset: Tensor
    slope: Tensor

    def level(self, features: Tensor, snapshots: Tensor) -> Tensor:
        excess = (self._distance(self.signature(features)) - self.edge).relu()
        weakness = torch.addcmul(self.offset, self._lead(snapshots), self.slope)
        return torch.addcmul(weakness.clamp(min=-MAX_CREDIT), excess, excess)

    def _distance(self, signature: Tensor) -> Tensor:
        return torch.addmm(self.centre, signature, self.whiten).square().sum(1).sqrt()

    def _lead(self, snapshots: Tensor) -> Tensor:
        votes = (self.shares * snapshots).sum(0)
        return torch.minimum(votes.amax(1, keepdim=True) - votes, self.cap).mean(1)

    @classmethod
    def fit(
        cls, training: Recording, probes: Probes, false_alarms: float, seed: int, *, weakness: bool
    ) -> Self:
        """`weakness` needs calibration rows: a model is surer of the rows that trained it."""
        layers = len(training.observer.pools)
        count = min(MAX_ROWS, MAX_VALUES // ((layers + 1) * training.observer.head.classes))
        order = torch.randperm(training.rows, generator=torch.Generator().manual_seed(seed))
        parts = order[: max(count, MIN_ROWS)].split(256)
        first = training.read(parts[0].tolist())
        logits, share = unmasked(first.logits), probes.vote
        check = cls(
            **signature_tensors(training.observer.pools[:1], first.features),
            shares=logits.new_tensor([share / layers] * layers + [1 - share]).view(-1, 1, 1),
            cap=4 * (logits.amax(1) - logits.amin(1)).median(),
        )
        found = [
            (
                check.signature(rows.features),
                check._lead(probes.snapshots(rows.features, rows.logits)),
            )
            for rows in (training.read(part.tolist()) for part in parts)
        ]
        signatures, leads = map(torch.cat, zip(*found, strict=True))
        # One wild row, such as a sentinel value in a table, would swamp the rest.
        peaks = signatures.abs().amax(1)
        tame = peaks <= 10 * (1 + peaks.nanmedian())
        signatures, leads = signatures[tame], leads[tame]
        # Rows lie closer to a Gaussian that they helped to fit, so a quarter is kept from it.
        kept = len(leads) // 4
        check = check.but(**_whitening(signatures[kept:]))
        distances = check._distance(signatures[:kept])
        (near, stretch), (weak, gain) = _standard(distances), _standard(-leads)
        stretch, gain = stretch * DISTANCE_WEIGHT**0.5, gain * weakness
        check = check.but(
            whiten=check.whiten * stretch,
            centre=check.centre * stretch,
            edge=near * stretch + DISTANCE_WEIGHT**0.5,
            offset=-weak * gain,
            slope=-gain,
        )
        order, tame = torch.cat(parts), tame.cpu()
        if not weakness and (~tame).float().mean() > false_alarms:
            # So many wild rows are ordinary, and no calibration rows will raise the limit to them.
            order = order[: int(tame.nonzero()[kept])]
        else:
            order = order[tame][:kept]
        held = (training.read(part.tolist()) for part in order.split(256))
        levels = [
            check.level(rows.features, probes.snapshots(rows.features, rows.logits))
            for rows in held
        ]
        return check.floored(torch.cat(levels), false_alarms)


def _whitening(signatures: Tensor) -> dict[str, Tensor]:
    exact = signatures.double()
    mean = exact.mean(0)
    spectrum, axes = torch.linalg.eigh((exact - mean).T @ (exact - mean) / len(exact))
    whiten = axes * (spectrum + SHRINKAGE * spectrum.mean() + 1e-6).rsqrt()
    return {"whiten": whiten.float(), "centre": (-mean @ whiten).float()}


def _standard(values: Tensor) -> tuple[Tensor, Tensor]:
    """The median, and the factor that puts the ninth decile at 1, or near it among ties."""
    median = values.median()
    spread = torch.maximum(values.quantile(0.9) - median, 0.01 * median.abs())
    return median, 1 / spread.clamp(min=1e-3)
