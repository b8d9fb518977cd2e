"""A Gaussian for each class at each layer, with one covariance (Lee et al., NeurIPS 2018)."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor

from layerproof.attacks import gradient
from layerproof.data import Batch, Inputs
from layerproof.errors import ModelError
from layerproof.guard._observer import Observer
from layerproof.guard._probes.probes import STAGE, Probes, widened
from layerproof.guard._recording import Recording

if TYPE_CHECKING:
    from layerproof.guard._options import FitOptions

RIDGE = 1e-6
"""As a share of the mean variance. A dead channel would make the covariance singular."""
UNSEEN_LOGIT = -1e12


class GaussianProbes(Probes):
    """A class's logit is minus half the squared Mahalanobis distance from its mean."""

    positions = False
    mean: Tensor
    whiten: Tensor
    """(layers, width, width)"""
    centres: Tensor
    """(layers, width, classes), whitened."""
    bias: Tensor
    perturbation: Tensor

    def snapshots(self, features: Tensor, logits: Tensor) -> Tensor:
        return torch.cat([self._closeness(features), logits.unsqueeze(0)])

    def _closeness(self, features: Tensor) -> Tensor:
        white = (features - self.mean) @ self.whiten
        return torch.baddbmm(self.bias, white, self.centres) - white.square().sum(2, True) / 2

    def watching(self, observer: Observer) -> Observer:
        if not (step := float(self.perturbation)):
            return observer
        probes, traced = self.to(observer.model.device), observer.with_gradients()

        def closeness(layer: int, x: Tensor) -> Tensor:
            return probes._closeness(traced.observe(x, None)[1])[layer].amax(1)

        def perturbed(inputs: Inputs, logits: Tensor) -> Tensor:
            """Each layer's features, after a step that takes the input nearer its class there."""
            if not isinstance(inputs, Tensor) or not inputs.is_floating_point():
                raise ModelError("--perturbation needs a model that takes one tensor of floats")
            slopes = (gradient(partial(closeness, at), inputs) for at in range(observer.depth))
            passes = (observer.observe(inputs + step * slope.sign(), None) for slope in slopes)
            return torch.stack([features[at] for at, (_, features) in enumerate(passes)])

        return observer.revisiting(perturbed, observer.depth, observer.width)

    @classmethod
    def fit(cls, training: Recording, reserve: Sequence[Batch], options: "FitOptions") -> Self:
        """Two passes over the recording, a chunk at a time: the means, and then the scatter."""
        options.progress(STAGE, 0, 1)
        observer = training.observer
        counts = training.class_counts().to(observer.model.device)
        shape = observer.depth, len(counts), observer.width
        sums = counts.new_zeros(shape, dtype=torch.float64)
        for rows in training.read_all():
            sums.index_add_(1, rows.labels, rows.features.double())
        means, mean = sums / counts.clamp(min=1)[:, None], sums.sum(1, True) / counts.sum()
        scatter = sums.new_zeros(observer.depth, observer.width, observer.width)
        for rows in training.read_all():
            centred = rows.features - means[:, rows.labels]
            scatter.baddbmm_(centred.mT, centred)
        spectrum, axes = torch.linalg.eigh(scatter / training.rows)
        ridge = (RIDGE * spectrum.mean(1, True)).clamp(min=1e-20)
        whiten = axes * (spectrum.clamp(min=0) + ridge).rsqrt().unsqueeze(1)
        seen = counts.nonzero()[:, 0]
        centres = ((means[:, seen] - mean) @ whiten).mT.float()
        return cls(
            mean=mean.float(),
            whiten=whiten.float(),
            centres=widened(centres, seen, len(counts)),
            bias=widened(-centres.square().sum(1, True) / 2, seen, len(counts), UNSEEN_LOGIT),
            perturbation=centres.new_tensor(options.perturbation or 0.0),
        )
