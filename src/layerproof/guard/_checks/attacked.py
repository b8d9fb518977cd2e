"""Has an input been pushed along the model's gradient? Fitted on FGSM copies of training rows."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from layerproof.attacks import Attack, gradient
from layerproof.data import Batch, Progress
from layerproof.guard._checks.check import Check, signature_tensors
from layerproof.guard._observer import Observer
from layerproof.guard._target import Target

STAGE = "Attacking training inputs"
SCALES = ((1, 1.0), (0.5, 0.2), (2, 0.5))
"""Of the step, each with its weight. An attacker will not use just the one that we name."""
FAILED_WEIGHT = 0.2
"""Of a copy on which the prediction did not change. It still shows what the noise looks like."""
UNITS, STEPS, RATE, DECAY = 64, 400, 0.01, 0.01


class Attacked(Check):
    """The log-odds of an attack, by a small network on the signature of every tapped layer.

    It does not see the model's confidence, which FGSM lowers but a stronger attack raises.
    """

    reason = "attacked"
    inner_weight: Tensor
    inner_bias: Tensor
    outer_weight: Tensor
    outer_bias: Tensor

    def level(self, features: Tensor, snapshots: Tensor) -> Tensor:
        hidden = torch.addmm(self.inner_bias, self.signature(features), self.inner_weight).relu()
        return torch.addmm(self.outer_bias, hidden, self.outer_weight).squeeze(1)

    @classmethod
    def fit(
        cls,
        observer: Observer,
        batches: Sequence[Batch],
        step: float,
        false_alarms: float,
        seed: int,
        progress: Progress,
    ) -> Self:
        check: Self | None = None
        parts: list[tuple[Tensor, Tensor]] = []
        for features, weights in _copies(observer, batches, step, progress):
            check = check or cls(**signature_tensors(observer.pools, features))
            parts.append((check.signature(features), weights))
        assert check is not None
        evidence, weights = map(torch.cat, zip(*parts, strict=True))
        usable = evidence.isfinite().all(1)
        evidence, weights = evidence[usable].cpu(), weights[usable].cpu()
        network, levels = _train(evidence, weights, torch.Generator().manual_seed(seed))
        check = check.but(**network).to(observer.model.device)
        return check.floored(levels[weights == 0].to(check.gain), false_alarms)


def _copies(
    observer: Observer, batches: Sequence[Batch], step: float, progress: Progress
) -> Iterator[tuple[Tensor, Tensor]]:
    """Features of clean rows, with weight 0, and of two attacked copies of each."""
    target = Target(observer, batches)
    scales = itertools.cycle(SCALES)
    for done, batch in enumerate(batches):
        progress(STAGE, done, len(batches))
        x, span = target.inputs(batch.inputs)
        if not len(x):
            continue
        logits, features = observer.observe(x, None, views=False)
        prediction = logits.argmax(1)
        yield features, logits.new_zeros(len(x))
        slope = gradient(target.doubt(prediction), x)
        for kind in ("fgsm", "fgsm-l2"):
            scale, weight = next(scales)
            attack = Attack(kind, min(1, step * scale))
            logits, features = observer.observe(attack.along(slope, x, span), None, views=False)
            yield features, torch.where(logits.argmax(1) == prediction, FAILED_WEIGHT, 1) * weight


def _train(
    evidence: Tensor, weights: Tensor, random: torch.Generator
) -> tuple[dict[str, Tensor], Tensor]:
    """The network's tensors, and its level for each row. Clean and attacked rows weigh the same."""
    attacked = weights > 0
    weights = torch.where(attacked, weights / weights.sum(), 1 / (~attacked).sum())
    mean, spread = evidence.mean(0), evidence.std(0, correction=0) + 1e-2
    x = (evidence - mean) / spread
    inner = torch.randn(x.shape[1], UNITS, generator=random) / x.shape[1] ** 0.5
    outer = torch.randn(UNITS, 1, generator=random) / UNITS**0.5
    inner_bias, outer_bias = torch.zeros(UNITS), torch.zeros(1)
    parameters = [p.requires_grad_() for p in (inner, inner_bias, outer, outer_bias)]
    optimiser = torch.optim.Adam(parameters, RATE, weight_decay=DECAY)

    def levels() -> Tensor:
        return torch.addmm(outer_bias, torch.addmm(inner_bias, x, inner).relu(), outer)[:, 0]

    for done in range(STEPS):
        optimiser.param_groups[0]["lr"] = RATE * (1 - done / STEPS)
        optimiser.zero_grad()
        with torch.enable_grad():
            losses = functional.softplus(torch.where(attacked, -1, 1) * levels())
            (weights @ losses).backward()
        optimiser.step()
    folded = inner / spread[:, None]
    network = {
        "inner_weight": folded,
        "inner_bias": inner_bias - mean @ folded,
        "outer_weight": outer,
        "outer_bias": outer_bias,
    }
    return network, levels()
