"""The score of Lee et al., NeurIPS 2018."""

from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor

from layerproof.guard._probes import GaussianProbes
from layerproof.guard._recording import Recording
from layerproof.guard._scorers.scorer import MIN_MISTAKES, Scorer

if TYPE_CHECKING:
    from layerproof.guard._options import FitOptions


class Mahalanobis(Scorer):
    """Logistic regression on each layer's squared Mahalanobis distance from the nearest class."""

    probes = GaussianProbes
    depths = (1.0, 0.5, 0.75, 0.25, 0.05)
    learns = True
    takes_maxima = True
    weights: Tensor
    offset: Tensor

    @classmethod
    def fixed(cls, training: Recording, options: "FitOptions") -> Self:
        """Layers count equally. The odds are even at twice a Gaussian's mean squared distance."""
        widths = torch.tensor([pool.width for pool in training.observer.pools])
        return cls(weights=4 / (len(widths) * widths), offset=torch.tensor(4.0))

    def log_odds(self, snapshots: Tensor, prediction: Tensor) -> Tensor:
        nearest = snapshots.amax(2)
        # The product is NaN for an input that is not finite, whose features are those of zeros.
        return self.offset + self.weights @ nearest[:-1] + 0 * nearest[-1]

    def refined(self, snapshots: Tensor, prediction: Tensor, right: Tensor) -> Self:
        from sklearn.linear_model import LogisticRegression  # Scoring never needs it.

        if min(int(right.sum()), int((~right).sum())) < MIN_MISTAKES:
            return self
        nearest = snapshots[:-1].amax(2).T.double().cpu()
        mean, spread = nearest.mean(0), nearest.std(0).clamp(min=1e-12)
        fitted = LogisticRegression().fit(((nearest - mean) / spread).numpy(), right.cpu().numpy())
        weights = torch.from_numpy(fitted.coef_[0]) / spread
        offset = fitted.intercept_[0] - weights @ mean
        return type(self)(weights=weights.float(), offset=offset.float())
