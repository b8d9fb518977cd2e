"""mMutant (Wang et al., ICSE 2019): how often do slightly altered models change the prediction?"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self, cast

import torch
from torch import Tensor

from layerproof.data import Batch, Inputs, readable_labels, take
from layerproof.errors import ModelError
from layerproof.guard._mutation import OPERATORS, Mutator
from layerproof.guard._observer import Observer
from layerproof.guard._probes.probes import Probes
from layerproof.guard._recording import Recording

if TYPE_CHECKING:
    from layerproof.guard._options import FitOptions

STAGE = "Choosing mutants"
OPERATOR, RATE, COUNT = "nai", 0.005, 100
RETAINED = 0.9
"""Of the model's accuracy."""
MAX_TRIES = 20
"""For each mutant that is wanted."""
RISK = 0.05
"""Of each of the sequential test's two mistakes."""


class MutantProbes(Probes):
    """One snapshot, the mutants' votes. A mutant is stored as its seed."""

    seeds: Tensor
    operator: Tensor
    rate: Tensor
    usual: Tensor
    """The label change rate on training rows."""

    def snapshots(self, features: Tensor, logits: Tensor) -> Tensor:
        return torch.cat([(features + 1 / logits.shape[1]).log(), logits.unsqueeze(0)])

    def names(self, observer: Observer) -> list[str]:
        return ["mutants"]

    def watching(self, observer: Observer) -> Observer:
        mutator = Mutator(observer.model, observer.head, int(self.operator), float(self.rate))
        # Wald's test, of the usual change rate against three times that.
        low = min(max(float(self.usual), 0.01), 0.25)
        changed, kept = math.log(3), math.log((1 - 3 * low) / (1 - low))
        bound, seeds = math.log((1 - RISK) / RISK), self.seeds.tolist()

        def votes(inputs: Inputs, logits: Tensor) -> Tensor:
            own, found = logits.argmax(1), torch.zeros_like(logits)
            evidence, rows = logits.new_zeros(len(own)), torch.arange(len(own), device=own.device)
            for seed in seeds:
                prediction = mutator.predict(seed, cast(Inputs, take(inputs, rows.tolist())))
                found[rows, prediction] += 1
                evidence[rows] += torch.where(prediction == own[rows], kept, changed)
                if not len(rows := rows[evidence[rows].abs() < bound]):
                    break
            return found.unsqueeze(0)

        return observer.revisiting(votes, 1, observer.head.classes)

    @classmethod
    def fit(cls, training: Recording, reserve: Sequence[Batch], options: "FitOptions") -> Self:
        observer, wanted = training.observer, options.mutants or COUNT
        operator = list(OPERATORS).index(options.operator or OPERATOR)
        rate = options.mutation_rate or RATE
        mutator = Mutator(observer.model, observer.head, operator, rate)
        batches = [observer.feeder(batch.inputs)[0] for batch in reserve]
        labels = own = torch.cat([observer.observe(x, None)[0].argmax(1) for x in batches])
        if training.labelled:
            found = [readable_labels(batch, training.classes, training.name) for batch in reserve]
            labels = torch.cat(found).to(own.device)
        seeds, changes = list[int](), 0
        for attempt in range(MAX_TRIES * wanted):
            options.progress(STAGE, len(seeds), wanted)
            seed = (options.seed * 1_000_003 + attempt) % 2**32
            predictions = torch.cat([mutator.predict(seed, x) for x in batches])
            if (predictions == labels).sum() >= RETAINED * (own == labels).sum():
                seeds.append(seed)
                changes += int((predictions != own).sum())
            if len(seeds) == wanted or len(seeds) < (attempt - 100) / MAX_TRIES:
                break
        if len(seeds) < wanted:
            raise ModelError(
                f"only {len(seeds)} of {attempt + 1} mutants kept {RETAINED:.0%} of the model's "
                f"accuracy; give a --mutation-rate below {rate:g}, or another --operator"
            )
        return cls(
            seeds=torch.tensor(seeds),
            operator=torch.tensor(operator),
            rate=torch.tensor(rate, dtype=torch.float64),
            usual=torch.tensor(changes / wanted / len(own)),
        )
