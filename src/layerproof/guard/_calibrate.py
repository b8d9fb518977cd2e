"""Spend calibration rows: some on the score, and others, never the same, on the threshold."""

from dataclasses import dataclass, field, replace

import numpy as np
import torch
from numpy.typing import NDArray

from layerproof.errors import CertificationError
from layerproof.guard._certify import RISK, Request, certify
from layerproof.guard._evaluation import evaluate
from layerproof.guard._judge import Judge
from layerproof.guard._outcomes import Outcomes
from layerproof.guard._record import Guarantee
from layerproof.guard._recording import Recording
from layerproof.guard._reference import Reference
from layerproof.stats import trials_needed

MIN_LEARNING_ROWS, MAX_LEARNING_ROWS = 400, 5000
MAX_LEARNING_VALUES = 16_000_000
"""Of snapshots held in memory, which matters with very many classes."""
ROUND_RATES = [
    float(f"{step}e{power}") for power in range(-7, 0) for step in (1, 1.5, 2, 2.5, 3, 4, 5, 6, 8)
]


@dataclass(frozen=True)
class Calibrated:
    judge: Judge
    guarantee: Guarantee | None
    outcomes: Outcomes
    learning_rows: int
    reference: Reference | None


def judged(recording: Recording, judge: Judge) -> Outcomes:
    """The outcome of every recorded row."""
    return Outcomes.of(
        (judge(rows.logits, rows.features, len(rows.labels)), rows.labels)
        for rows in recording.read_all()
    )


@dataclass(frozen=True)
class Calibration:
    judge: Judge
    """As the training data alone gives it."""
    recording: Recording
    stale: NDArray[np.bool_]
    """The rows that are no fresh evidence."""
    class_shares: NDArray[np.float64]
    """In the training data."""
    seed: int
    noise: float
    """How far a logit was seen to move with the batch size."""
    _learned: dict[int, tuple[Judge, Outcomes]] = field(default_factory=dict)

    def screened(self, false_alarms: float) -> "Calibration":
        """With each check's limit set by the fresh rows that pass the checks before it."""
        if not self.judge.checks:
            return self
        # Less a limit of 0, an alarm is the level itself.
        unset = [check.but(limit=torch.zeros_like(check.limit)) for check in self.judge.checks]
        rows = judged(self.recording, self.judge.but(checks=unset))
        levels, left, checks = torch.from_numpy(rows.alarms), torch.from_numpy(rows.finite), []
        for check, level in zip(self.judge.checks, levels.T, strict=True):
            limited = check.limited(level[left & torch.from_numpy(~self.stale)], false_alarms)
            checks.append(limited.rated(level[left], false_alarms))
            left = left & (level < limited.limit.cpu())
        return replace(self, judge=self.judge.but(checks=checks), _learned={})

    def run(self, request: Request) -> Calibrated:
        """A judge with a refined scorer and, for a request, a certified threshold."""
        try:
            return self._attempt(request)
        except CertificationError as error:
            judge, outcomes = next(iter(self._learned.values()))
            warnings = evaluate(outcomes, judge.but(bar=-np.inf), self.recording.classes).warnings
            parts = [*warnings, f"{self.recording.name}: {error}", *self._offer(request)]
            raise CertificationError(" ".join(parts)) from None

    def _attempt(self, request: Request) -> Calibrated:
        count = self._learning_rows(request)
        order = np.random.default_rng(self.seed).permutation(self.recording.rows)
        learning, certifying = order[:count], order[count:]
        if count not in self._learned:
            judge = self._refined(learning[~self.stale[learning]])
            self._learned[count] = judge, judged(self.recording, judge)
        judge, outcomes = self._learned[count]
        if not request:
            return self._result(judge, None, outcomes, count)
        # A stale row never speaks for the model, but its mistake still counts against it. So it is
        # with a row that another batch size may carry across a check's limit.
        slack = self.noise * np.array([1 + abs(float(check.limit)) for check in judge.checks])
        moved = outcomes.alarms + np.where(outcomes.right[:, None], slack, -slack)
        worst = replace(outcomes, alarms=moved.astype(np.float32))
        counts = ~(self.stale & worst.right) & (worst.passed | ~worst.finite)
        rows = worst[certifying[counts[certifying]]]
        bar = certify(rows, request, self.recording.classes, self.seed, self.noise)
        guarantee = Guarantee(
            max_error=request.max_error,
            max_miss=dict(request.max_miss),
            confidence=1 - RISK,
            rows=len(rows.label),
        )
        return self._result(judge.but(bar=bar), guarantee, outcomes, count)

    def _result(
        self, judge: Judge, guarantee: Guarantee | None, outcomes: Outcomes, count: int
    ) -> Calibrated:
        reference = Reference.of(outcomes[~self.stale], judge.bar, self.seed)
        return Calibrated(judge, guarantee, outcomes, count, reference)

    def _offer(self, request: Request) -> list[str]:
        """The lowest round rate that the same call would certify, by trying it."""
        for rate in [rate for rate in ROUND_RATES if rate > (request.max_error or 1)]:
            try:
                result = self._attempt(replace(request, max_error=rate))
            except CertificationError:
                continue
            share = result.outcomes.accepted(result.judge.bar).mean()
            return [
                f"These {self.recording.rows} rows can certify {rate:g}, accepting {share:.0%}."
            ]
        return []

    def _learning_rows(self, request: Request) -> int:
        """How many rows learn the score: up to a third, of those that the promises can spare.

        This must not depend on the calibration rows' labels or scores. Choosing between two
        certificates by looking at the rows that back them would void both.
        """
        rows = self.recording.rows
        if request:
            wanted = [1000.0]
            if request.max_error is not None:
                wanted.append(8 * trials_needed(request.max_error, request.risk))
            for at, rate in request.max_miss.items():
                share = max(self.class_shares[at], 1e-9)
                wanted.append(8 * trials_needed(rate, request.risk) / share)
            rows = min(rows // 3, rows - int(max(wanted)))
        if rows < MIN_LEARNING_ROWS or not self.judge.scorer.learns:
            return 0
        values = self.recording.passes * len(self.judge.layers) * self.recording.classes.count
        return min(rows, MAX_LEARNING_ROWS, MAX_LEARNING_VALUES // values)

    def _refined(self, indices: NDArray[np.int64]) -> Judge:
        judge, snapshots, predictions, right = self.judge, [], [], []
        if not len(indices):
            return judge
        for part in np.array_split(indices, 1 + len(indices) // 256):
            rows = self.recording.read(part.tolist())
            prediction = rows.logits[: len(part)].argmax(1)
            seen = judge.probes.snapshots(rows.features, rows.logits).unflatten(1, (-1, len(part)))
            # A masked logit would turn the gradient into NaN.
            kept = judge.vouched.to(seen.device)[prediction] & (seen.abs().amax((0, 1, 3)) < 1e15)
            snapshots.append(seen[:, :, kept])
            predictions.append(prediction[kept, None])
            right.append((prediction == rows.labels)[kept])
        scorer = judge.scorer.refined(
            torch.cat(snapshots, 2).flatten(1, 2), torch.cat(predictions), torch.cat(right)
        )
        return judge.but(scorer=scorer)
