"""The default: the layers vote, with weights learned from calibration rows."""

from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from layerproof.guard._probes import HiddenProbes, unmasked
from layerproof.guard._recording import Recording
from layerproof.guard._scorers.scorer import MIN_MISTAKES, Scorer, log_odds

if TYPE_CHECKING:
    from layerproof.guard._options import FitOptions

MANY_CLASSES = 32
STIFFNESS = {"weights": 1.0, "power": 4.0, "slopes": 0.1, "offset": 0.01}
"""The precision of the Gaussian prior that holds each parameter near its fixed value."""
VIEW_STIFFNESS = 10.0
"""And the views' slopes near each other: a view that keeps the label is as good as the input."""


class Learned(Scorer):
    """The log-odds that the prediction is right, by a weighted sum of all snapshots' logits.

    With e that sum and s the spread of the model's own logits, the score is an affine function of
    log_odds(e / s^power). Each view adds such a term, with a slope of its own.
    """

    probes = HiddenProbes
    depths = (0.8, 0.7, 0.9)
    learns = True
    weights: Tensor
    """(layers + 1, 1, 1), positive, so that more support never lowers the score."""
    power: Tensor
    slopes: Tensor
    offset: Tensor
    variance: Tensor
    """Of the model's logits, on a typical training row."""

    def __init__(self, **tensors: Tensor) -> None:
        super().__init__(**tensors)
        # It keeps the spread away from 0 where all logits are equal.
        self._floor = 0.1 * float(self.variance)

    @classmethod
    def fixed(cls, training: Recording, options: "FitOptions") -> Self:
        layers, views = len(training.observer.pools), len(training.observer.views)
        logits = training.read(range(0, training.rows, 1 + training.rows // 512)).logits
        # Among many classes the probes' share of the vote is worth more, and logits that are
        # large all round are no sign of being right.
        share, power = (0.3, 0.5) if logits.shape[1] > MANY_CLASSES else (0.15, 0.15)
        shares = logits.new_tensor([share / layers] * layers + [1 - share]).view(-1, 1, 1)
        variance = unmasked(logits).var(1, correction=0).mean().clamp(min=1e-12)
        return cls(
            weights=shares * variance ** (power / 2),
            power=logits.new_tensor(power),
            variance=variance,
            slopes=logits.new_full((1 + views,), 1 / (1 + views)),
            offset=logits.new_zeros(1),
        )

    def log_odds(self, snapshots: Tensor, prediction: Tensor) -> Tensor:
        parameters = self.weights, self.power, self.slopes, self.offset
        return _log_odds(snapshots, prediction, self._floor, *parameters)

    def refined(self, snapshots: Tensor, prediction: Tensor, right: Tensor) -> Self:
        """Logistic loss on right against wrong, minimised by L-BFGS from the fixed values."""
        from scipy.optimize import minimize  # Slow to import, and scoring never needs it.

        if min(int(right.sum()), int((~right).sum())) < MIN_MISTAKES:
            return self
        start = self.tensors()
        sizes = [start[name].numel() for name in STIFFNESS]

        def moved(steps: Tensor) -> dict[str, Tensor]:
            values = {}
            for name, step in zip(STIFFNESS, steps.split(sizes), strict=True):
                positive = name in ("weights", "slopes")
                step = step.view_as(start[name])
                values[name] = start[name] * step.exp() if positive else start[name] + step
            # So that a change of power leaves a typical row's score where it was.
            values["weights"] *= self.variance ** ((values["power"] - self.power) / 2)
            return values

        stiffness = torch.tensor(np.repeat(list(STIFFNESS.values()), sizes)).to(snapshots)

        def objective(flat: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
            with torch.enable_grad():
                steps = snapshots.new_tensor(flat).requires_grad_()
                scores = _log_odds(snapshots, prediction, self._floor, **moved(steps))
                loss = functional.softplus(torch.where(right, -scores, scores)).sum()
                slopes = steps.split(sizes)[list(STIFFNESS).index("slopes")]
                prior = (
                    stiffness @ steps**2 + VIEW_STIFFNESS * (slopes - slopes.mean()).square().sum()
                )
                loss = (loss + prior / 2) / len(right)
                (gradient,) = torch.autograd.grad(loss, steps)
            return loss.item(), gradient.double().numpy(force=True)

        bounds = np.repeat([(-6, 6), (-1.5, 1.5), (-8, 4), (-20, 20)], sizes, axis=0)
        result = minimize(objective, np.zeros(sum(sizes)), jac=True, bounds=bounds, tol=1e-6)
        return type(self)(variance=self.variance, **moved(snapshots.new_tensor(result.x)))


def _log_odds(
    snapshots: Tensor,
    prediction: Tensor,
    floor: float,
    weights: Tensor,
    power: Tensor,
    slopes: Tensor,
    offset: Tensor,
) -> Tensor:
    """Written for few operations: at batch 1, each costs as much as the arithmetic of all."""
    logits = snapshots[-1]
    # The third result is 1 / sqrt(variance + floor).
    steepness = torch.native_layer_norm(logits, logits.shape[1:], None, None, floor)[2]
    votes = (weights * snapshots).sum(0) * steepness.pow(power)
    if votes.shape[0] == prediction.shape[0]:
        return torch.addcmul(offset, log_odds(votes, prediction), slopes)
    views = votes.unflatten(0, (-1, prediction.shape[0]))
    return offset + slopes @ log_odds(views, prediction)
