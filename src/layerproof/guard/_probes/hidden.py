"""Probes with one hidden layer. Their mistakes differ more from the model's than a linear map's."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor
from torch.nn import functional
from torch.optim.adamw import adamw

from layerproof.data import Batch, Progress
from layerproof.guard._probes.probes import STAGE, Probes, unmasked, widened
from layerproof.guard._recording import Recording

if TYPE_CHECKING:
    from layerproof.guard._options import FitOptions

EPOCHS, BATCH = 8, 128
MIN_STEPS, MAX_STEPS = 200, 4000
"""A large data set gets fewer epochs, but at least one."""
PEAK_RATE, DECAY, DROPOUT, SMOOTHING = 3e-3, 0.1, 0.2, 0.05
SAMPLE = 2048


class HiddenProbes(Probes):
    """Scaled so that, on training rows, a probe's top logit leads by as much as the model's."""

    vote = 0.3
    inner_weight: Tensor
    """(layers, hidden, width), the order in which one input streams through it fastest."""
    inner_bias: Tensor
    outer_weight: Tensor
    """(layers, hidden, classes). A class with no training rows has logit 0, the others' mean."""
    outer_bias: Tensor

    def __init__(self, **tensors: Tensor) -> None:
        super().__init__(**tensors)
        self._inner = self.inner_weight.mT

    def snapshots(self, features: Tensor, logits: Tensor) -> Tensor:
        hidden = torch.baddbmm(self.inner_bias, features, self._inner).relu_()
        probed = torch.baddbmm(self.outer_bias, hidden, self.outer_weight)
        return torch.cat([probed, logits.unsqueeze(0)])

    @classmethod
    def fit(cls, training: Recording, reserve: Sequence[Batch], options: "FitOptions") -> Self:
        random, progress = torch.Generator().manual_seed(options.seed), options.progress
        sample = training.read(torch.randperm(training.rows, generator=random)[:SAMPLE].tolist())
        mean = sample.features.mean(1, keepdim=True)
        widths = mean.new_tensor([pool.width for pool in training.observer.pools])
        variance = sample.features.var(1, correction=0).sum(1) / widths
        scale = torch.where(variance > 1e-30, variance.rsqrt(), 0).view(-1, 1, 1)
        counts = training.class_counts()
        seen = counts.nonzero()[:, 0].to(mean.device)
        inner, inner_bias, outer, outer_bias = _train(training, mean, scale, seen, random, progress)
        probes = cls(
            inner_weight=(inner * scale).mT,
            inner_bias=inner_bias - mean @ (inner * scale),
            outer_weight=widened(outer - outer.mean(2, keepdim=True), seen, len(counts)),
            outer_bias=widened(outer_bias - outer_bias.mean(2, keepdim=True), seen, len(counts)),
        )
        snapshots = probes.snapshots(sample.features, unmasked(sample.logits))
        lead = (snapshots.amax(2) - snapshots.median(2).values).mean(1).view(-1, 1, 1)
        gain = lead[-1] / lead[:-1].clamp(min=0.5)
        probes.outer_weight *= gain
        probes.outer_bias *= gain
        return probes


def _train(
    training: Recording,
    mean: Tensor,
    scale: Tensor,
    seen: Tensor,
    random: torch.Generator,
    progress: Progress,
) -> list[Tensor]:
    """AdamW on all probes at once, with a learning rate that rises and then falls."""
    layers, _, width = mean.shape
    units = 128 if len(seen) <= 32 else 256
    parameters = [
        ((torch.rand(layers, rows, columns, generator=random) * 2 - 1) / math.sqrt(fan_in))
        .to(mean)
        .requires_grad_()
        for fan_in, columns in ((width, units), (units, len(seen)))
        for rows in (fan_in, 1)
    ]
    first, second = ([torch.zeros_like(p) for p in parameters] for _ in range(2))
    counters = [mean.new_zeros(()) for _ in parameters]
    epoch = math.ceil(training.rows / BATCH)
    steps = max(MIN_STEPS, epoch, min(EPOCHS * epoch, MAX_STEPS))
    for step, indices in enumerate(islice(_shuffled(training.rows, random), steps)):
        if step % 16 == 0:
            progress(STAGE, step, steps)
        rows = training.read(indices)
        labels = torch.searchsorted(seen, rows.labels).repeat(layers)
        kept = (torch.rand(len(indices), units, generator=random) > DROPOUT) / (1 - DROPOUT)
        with torch.enable_grad():
            hidden = torch.baddbmm(parameters[1], (rows.features - mean).mul_(scale), parameters[0])
            logits = torch.baddbmm(parameters[3], hidden.relu() * kept.to(mean), parameters[2])
            loss = functional.cross_entropy(logits.flatten(0, 1), labels, label_smoothing=SMOOTHING)
            gradients = list(torch.autograd.grad(loss, parameters))
        done = (step + 0.5) / steps
        rate = PEAK_RATE * math.sin(math.pi / 2 * min(done / 0.3, (1 - done) / 0.7)) ** 2
        # The functional form, since making an Optimizer spends seconds importing the compiler.
        adamw(
            parameters, gradients, first, second, [], counters, fused=True, amsgrad=False,
            beta1=0.9, beta2=0.999, lr=rate, weight_decay=DECAY, eps=1e-8, maximize=False,
        )  # fmt: skip
    return [parameter.detach() for parameter in parameters]


def _shuffled(rows: int, random: torch.Generator) -> Iterator[list[int]]:
    while True:
        for batch in torch.randperm(rows, generator=random).tensor_split(math.ceil(rows / BATCH)):
            yield batch.tolist()
