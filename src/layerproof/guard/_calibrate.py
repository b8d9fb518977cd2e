"""Spend calibration rows: some on the score, and others, never the same, on the threshold."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from layerproof.data import Classes
from layerproof.errors import CertificationError
from layerproof.guard._certify import RISK, Request, certify
from layerproof.guard._evaluation import evaluate
from layerproof.guard._judge import Judge
from layerproof.guard._options import FitOptions
from layerproof.guard._outcomes import Outcomes
from layerproof.guard._record import Guarantee
from layerproof.guard._recording import Recording
from layerproof.guard._repeats import Repeats
from layerproof.stats import trials_needed

MIN_LEARNING_ROWS, MAX_LEARNING_ROWS = 400, 5000
MAX_LEARNING_VALUES = 16_000_000
"""Of snapshots held in memory, which matters with very many classes."""
MAX_TRAINING_SHARE = 0.05
REPEATS_ADVICE = "If equal rows occur by chance, as with discrete features, use --allow-repeats."


@dataclass(frozen=True)
class Calibrated:
    judge: Judge
    guarantee: Guarantee | None
    outcomes: Outcomes
    learning_rows: int
    notes: tuple[str, ...]


def judged(recording: Recording, judge: Judge) -> Outcomes:
    """The outcome of every recorded row."""
    return Outcomes.of(
        (judge(rows.logits, rows.features, len(rows.labels)), rows.labels)
        for rows in recording.read_all()
    )


def calibrate(
    judge: Judge,
    recording: Recording,
    repeats: Repeats,
    request: Request,
    class_shares: NDArray[np.float64],
    classes: Classes,
    options: FitOptions,
) -> Calibrated:
    """A judge with a refined scorer and, where a promise was requested, a certified threshold."""
    stale, notes = np.zeros(recording.rows, bool), list[str]()
    if not options.allow_repeats:
        stale, notes = _stale_rows(recording, repeats, promised=bool(request))
    count = learning_rows(recording.rows, request, class_shares) if judge.scorer.learns else 0
    count = min(
        count, MAX_LEARNING_VALUES // (recording.passes * len(judge.layers) * classes.count)
    )
    order = np.random.default_rng(options.seed).permutation(recording.rows)
    learning, certifying = order[:count], order[count:]
    if len(learning := learning[~stale[learning]]):
        judge = _refined(judge, recording, learning)
    outcomes = judged(recording, judge)
    if not request:
        return Calibrated(judge, None, outcomes, count, tuple(notes))
    # A stale row never speaks for the model, but its mistake still counts against it.
    rows = outcomes[certifying[~(stale & outcomes.right)[certifying]]]
    try:
        threshold = certify(rows, request, classes, options.seed)
    except CertificationError as error:
        warnings = evaluate(outcomes, -np.inf, classes, 0).warnings
        spent = [f"{count} more rows went to learning the score."] if count else []
        message = " ".join([*warnings, f"{recording.name}: {error}", *spent, *notes])
        raise CertificationError(message) from None
    guarantee = Guarantee(
        max_error=request.max_error,
        max_miss=dict(request.max_miss),
        confidence=1 - RISK,
        rows=len(rows.label),
    )
    judge = Judge(judge.probes, judge.scorer, judge.vouched, judge.layers, threshold)
    return Calibrated(judge, guarantee, outcomes, count, tuple(notes))


def learning_rows(rows: int, request: Request, class_shares: NDArray[np.float64]) -> int:
    """How many rows learn the score: up to a third, of those that the promises can spare.

    This must not depend on the calibration rows' labels or scores. Choosing between two
    certificates by looking at the rows that back them would void both.
    """
    if request:
        wanted = [1000.0]
        if request.max_error is not None:
            wanted.append(8 * trials_needed(request.max_error, request.risk))
        for at, rate in request.max_miss.items():
            wanted.append(8 * trials_needed(rate, request.risk) / max(class_shares[at], 1e-9))
        rows = min(rows // 3, rows - int(max(wanted)))
    return min(rows, MAX_LEARNING_ROWS) if rows >= MIN_LEARNING_ROWS else 0


def _refined(judge: Judge, recording: Recording, indices: NDArray[np.int64]) -> Judge:
    snapshots, predictions, right = [], [], []
    for part in np.array_split(indices, 1 + len(indices) // 256):
        rows = recording.read(part.tolist())
        prediction = rows.logits[: len(part)].argmax(1)
        vouched = judge.vouched.to(prediction.device)[prediction]
        by_view = judge.probes.snapshots(rows.features, rows.logits).unflatten(1, (-1, len(part)))
        snapshots.append(by_view[:, :, vouched])
        predictions.append(prediction[vouched, None])
        right.append((prediction == rows.labels)[vouched])
    scorer = judge.scorer.refined(
        torch.cat(snapshots, 2).flatten(1, 2), torch.cat(predictions), torch.cat(right)
    )
    return Judge(judge.probes, scorer, judge.vouched, judge.layers, judge.threshold)


def _stale_rows(
    recording: Recording, repeats: Repeats, *, promised: bool
) -> tuple[NDArray[np.bool_], list[str]]:
    trained, copies = repeats.found()
    overlap = f"{trained.sum()} of the {recording.rows} calibration rows are also training rows"
    if promised and trained.mean() > MAX_TRAINING_SHARE:
        # The rest may well have trained the model too, without being in the rows that we saw.
        raise CertificationError(
            f"{recording.name}: {overlap}, so they cannot back a guarantee. Calibration needs "
            f"held-out rows that neither the model nor the probes were fitted on. {REPEATS_ADVICE}"
        )
    notes = [f"{overlap}; only their mistakes count."] if trained.any() else []
    if copies.any():
        notes.append(f"{copies.sum()} calibration rows repeat others; only their mistakes count.")
    if copies.mean() > MAX_TRAINING_SHARE:
        notes.append(REPEATS_ADVICE)
    return trained | copies, notes
