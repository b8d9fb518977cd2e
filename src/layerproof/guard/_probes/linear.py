"""The paper's sub-models: a linear layer trained with cross-entropy (Wang et al. 2020, 3.2)."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.nn import functional

from layerproof.data import Batch
from layerproof.guard._probes.probes import STAGE, Probes, widened
from layerproof.guard._recording import Recording
from layerproof.guard._spool import Spool

if TYPE_CHECKING:
    from layerproof.guard._options import FitOptions

PRIOR_PRECISION = 1.0
"""Of a Gaussian prior on weights over standardised features. Separable data needs one."""

UNSEEN_LOGIT = -1e4
TYPICAL_CURVATURE = 0.01
"""Of the loss in a logit, for a probe that is mostly right. It affects only the speed."""


class LinearProbes(Probes):
    weight: Tensor
    """(layers, width, classes)"""
    bias: Tensor

    def snapshots(self, features: Tensor, logits: Tensor) -> Tensor:
        return torch.cat([torch.baddbmm(self.bias, features, self.weight), logits.unsqueeze(0)])

    @classmethod
    def fit(cls, training: Recording, reserve: Sequence[Batch], options: "FitOptions") -> Self:
        counts, observer = training.class_counts(), training.observer
        seen = counts.nonzero()[:, 0]
        weights, biases = [], []
        for layer, pool in enumerate(observer.pools):
            options.progress(STAGE, layer, len(observer.pools))
            weight, bias = _fit_layer(training, layer, pool.width, seen)
            weights.append(functional.pad(weight, (0, 0, 0, observer.width - pool.width)))
            biases.append(bias)
        return cls(
            weight=widened(torch.stack(weights), seen, len(counts)),
            bias=widened(torch.stack(biases), seen, len(counts), UNSEEN_LOGIT),
        )


def _fit_layer(training: Recording, layer: int, width: int, seen: Tensor) -> tuple[Tensor, Tensor]:
    """Full-batch L-BFGS on whitened features, which changes the path but not the optimum."""
    mean, covariance = _moments(training, layer, width)
    variance = covariance.diagonal().mean().clamp(min=1e-30)
    penalty = PRIOR_PRECISION * variance / training.rows
    spectrum, axes = torch.linalg.eigh(covariance)
    stretch = (spectrum.clamp(min=0) + penalty / TYPICAL_CURVATURE).rsqrt()
    whiten = (axes * stretch).float()
    with Spool(width + 2) as spool:
        for rows in training.read_all():
            white = (rows.features[layer, :, :width].cpu() - mean) @ whiten
            labels = torch.searchsorted(seen, rows.labels.cpu())[:, None].float()
            spool.append(torch.cat([white, torch.ones_like(labels), labels], 1))
        solution = _minimise(spool, functional.pad(penalty * stretch**2, (0, 1)), len(seen))
    weight = whiten @ solution[:-1]
    return weight, solution[-1:] - mean @ weight


def _moments(training: Recording, layer: int, width: int) -> tuple[Tensor, Tensor]:
    total = sum(rows.features[layer, :, :width].double().sum(0) for rows in training.read_all())
    mean = (torch.as_tensor(total) / training.rows).float().cpu()
    scatter = torch.zeros(width, width, dtype=torch.float64)
    for rows in training.read_all():
        centred = rows.features[layer, :, :width].cpu() - mean
        scatter += centred.T @ centred
    return mean, scatter / training.rows


def _minimise(spool: Spool, penalties: Tensor, classes: int) -> Tensor:
    """Weights (features, classes) for rows that hold the features and then the label."""
    from scipy.optimize import minimize  # Slow to import, and scoring never needs it.

    def objective(flat: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        exact = torch.from_numpy(flat).view(-1, classes)
        weight, gradient = exact.float(), penalties[:, None] * exact
        loss = float((gradient * exact).sum()) / 2
        for chunk in spool.chunks():
            features, labels = chunk[:, :-1], chunk[:, -1:].long()
            logs = (features @ weight).log_softmax(1)
            loss -= float(logs.gather(1, labels).double().sum()) / spool.rows
            # The floor keeps subnormal numbers, which are very slow, out of the product.
            excess = logs.clamp(min=-40).exp().scatter_(1, labels, -1.0, reduce="add")
            gradient += (excess.T @ features).T / spool.rows
        return loss, gradient.flatten().numpy()

    options = {"maxiter": 2000, "gtol": 1e-5, "ftol": 1e-10}
    start = np.zeros(len(penalties) * classes)
    with threadpool_limits(1, "blas"):
        result = minimize(objective, start, jac=True, method="L-BFGS-B", options=options)
    return torch.from_numpy(result.x).view(-1, classes).float()
