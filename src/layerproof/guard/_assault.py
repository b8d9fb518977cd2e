"""Attack the inputs that a model gets right, and note what the guard makes of the results."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from layerproof.attacks import Attack, Loss
from layerproof.data import Batch, take
from layerproof.errors import LayerproofError
from layerproof.guard._outcomes import Outcomes
from layerproof.guard._scorers import log_odds
from layerproof.guard._state import State
from layerproof.guard._target import Target
from layerproof.guard._verdict import Verdict

MAX_KEPT_BYTES = 1 << 30
CLEARANCE = 1.0
"""By how much the adaptive attack tries to meet each condition."""


@dataclass(frozen=True)
class Evasion:
    """An attacked input that the model gets wrong and the guard accepts."""

    id: str
    attack: str
    label: int
    prediction: int
    input: Tensor
    """As the model takes it, after preprocessing."""


class Assault:
    """One attack over a data set, a batch at a time."""

    def __init__(
        self, attack: Attack, state: State, first: Sequence[Batch], seed: int, keep: bool
    ) -> None:
        if attack.kind == "adaptive" and state.observer.revisit is not None:
            raise LayerproofError("this guard's score has no gradient; use --attack pgd")
        self.attack, self.evasions = attack, list[Evasion]()
        self._state, self._target = state, Target(state.observer, first)
        self._random = torch.Generator().manual_seed(seed)
        self._room = MAX_KEPT_BYTES if keep else 0
        nothing = state.judge.nothing()
        self._outcomes = [Outcomes.of([(nothing, nothing.prediction)])]

    def run(self, batch: Batch, clean: Verdict, labels: Tensor) -> None:
        right = (clean.prediction.cpu() == labels) & clean.log_odds.isfinite().cpu()
        if not (rows := right.nonzero()[:, 0].tolist()):
            return
        x, span = self._target.inputs(take(batch.inputs, rows))
        labels = clean.prediction[rows]
        adaptive = self.attack.kind == "adaptive"
        loss = self._evading(clean.logits[rows], labels) if adaptive else self._target.doubt(labels)
        x = self.attack(loss, x, span, self._random)
        verdict = self._state.judge(*self._state.observer.observe(x, None), len(x))
        self._outcomes.append(Outcomes.of([(verdict, labels)]))
        ids = [name for at, name in enumerate(batch.ids) if at not in batch.faults]
        for at in (verdict.accepted & (verdict.prediction != labels)).nonzero()[:, 0].tolist():
            if self._room > 0:
                self._room -= x[at].nbytes
                classes = int(labels[at]), int(verdict.prediction[at])
                kept = x[at].cpu().clone(memory_format=torch.contiguous_format)
                self.evasions.append(Evasion(ids[rows[at]], str(self.attack), *classes, kept))

    def outcomes(self) -> Outcomes:
        return Outcomes.joined(self._outcomes)

    def _evading(self, logits: Tensor, labels: Tensor) -> Loss:
        """Be taken for the runner-up class, score above the threshold, and raise no alarm."""
        judge = self._state.judge
        barred = logits.masked_fill(~judge.vouched, -torch.inf)
        aim = barred.scatter(1, labels[:, None], -torch.inf).argmax(1)

        def loss(x: Tensor) -> Tensor:
            verdict = judge.on(aim, *self._target.observer.observe(x, None))
            slack = [
                log_odds(verdict.logits, aim[:, None]),
                (verdict.log_odds - judge.bar).float(),
                *(-alarm for alarm in verdict.alarms.values()),
            ]
            return torch.stack(slack).clamp(max=CLEARANCE).sum(0)

        return loss
