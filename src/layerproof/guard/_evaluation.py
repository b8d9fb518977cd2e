"""How well a guard does on labelled rows, always beside the top softmax value."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from layerproof.data import Classes
from layerproof.errors import DataError
from layerproof.guard._curves import Histogram, Point, Support, curve, histogram, support
from layerproof.guard._judge import Judge
from layerproof.guard._outcomes import Outcomes
from layerproof.guard._threats import Threat
from layerproof.guard._verdict import LOW_SCORE, NOT_FINITE, UNSEEN_CLASS
from layerproof.stats import auroc, lower_bound, risk_curve

MAX_WARNINGS = 3


class Performance(BaseModel, frozen=True):
    auroc: float | None
    """Of the score, for telling right predictions from wrong ones. None unless there are both."""
    aurc: float
    """The area under the curve of error against coverage. Lower is better."""
    coverage: float
    """The share of rows that is accepted."""
    error: float | None
    """The share of accepted rows that is wrong. None where no row is accepted."""


class ClassResult(BaseModel, frozen=True):
    """The rows whose label is this class."""

    index: int
    name: str
    rows: int
    accepted: int
    missed: int
    """Accepted, but as another class."""


class Evaluation(BaseModel, frozen=True):
    warnings: tuple[str, ...]
    """The classes that the totals hide. Read these first."""
    rows: int
    """Those that were readable and finite. The guard rejects the others, which are `skipped`."""
    skipped: int
    accuracy: float
    guard: Performance
    msp: Performance
    """The top softmax value, with the threshold at which it accepts as many rows as the guard."""
    classes: tuple[ClassResult, ...]
    reasons: dict[str, int] = {}
    """How many rows were rejected for each reason."""
    curve: tuple[Point, ...] = ()
    histogram: Histogram = Histogram()
    support: tuple[Support, ...] = ()
    threats: tuple[Threat, ...] = ()


def evaluate(rows: Outcomes, judge: Judge, classes: Classes, unreadable: int = 0) -> Evaluation:
    finite, reasons = rows.finite, count_reasons(rows, judge, unreadable)
    if not finite.any():
        raise DataError("no row is both readable and finite")
    rows, skipped = rows[finite], unreadable + int((~finite).sum())
    accepted, right = rows.accepted(judge.bar), rows.right
    total, taken, missed = (
        np.bincount(rows.label[chosen], minlength=classes.count).tolist()
        for chosen in (slice(None), accepted, accepted & ~right)
    )
    results = tuple(
        ClassResult(
            index=at, name=classes.name(at), rows=total[at], accepted=taken[at], missed=missed[at]
        )
        for at in range(classes.count)
        if total[at]
    )
    # A prediction of an unseen class has no meaningful score, so it ranks last.
    ranking = np.where(rows.vouched, rows.log_odds, -np.inf)
    return Evaluation(
        warnings=hidden_classes(results, Counter(rows.label[right].tolist())),
        rows=len(right),
        skipped=skipped,
        accuracy=float(right.mean()),
        guard=_performance(ranking, right, sum(taken)).model_copy(
            update={"error": sum(missed) / sum(taken) if sum(taken) else None}
        ),
        msp=_performance(rows.msp, right, sum(taken)),
        classes=results,
        reasons=reasons,
        curve=curve(rows, judge),
        histogram=histogram(rows, judge),
        support=support(rows, judge),
    )


def count_reasons(rows: Outcomes, judge: Judge, unreadable: int) -> dict[str, int]:
    """A row counts under the first of its reasons, as in a verdict."""
    passes = {
        NOT_FINITE: rows.finite,
        UNSEEN_CLASS: rows.vouched,
        **{check.reason: rows.alarms[:, at] < 0 for at, check in enumerate(judge.checks)},
        LOW_SCORE: rows.log_odds >= judge.bar,
    }
    first = np.bincount(np.cumprod([*passes.values()], 0).sum(0), minlength=len(passes))
    counts = {"unreadable": unreadable, **dict(zip(passes, first.tolist(), strict=False))}
    return {reason: count for reason, count in counts.items() if count}


def hidden_classes(results: tuple[ClassResult, ...], right: Counter[int]) -> tuple[str, ...]:
    """A sentence for each class that is missed far more often than the totals suggest."""
    rows = sum(result.rows for result in results)
    usual = sum(result.missed for result in results) / rows
    usually_wrong, risk = 1 - right.total() / rows, 0.05 / len(results)
    warnings = []
    for result in sorted(results, key=lambda r: (right[r.index] > 0, -r.missed / r.rows)):
        never = not right[result.index] and usually_wrong**result.rows < risk
        often = lower_bound(result.missed, result.rows, risk) > max(2 * usual, 0.05)
        if never or often:
            warnings.append(
                f"Class {result.name} is missed: "
                + ("the model never gets it right, and " if never else "")
                + f"{result.missed} of its {result.rows} rows ({result.missed / result.rows:.0%}) "
                f"are accepted as another class. To cap that, use --max-miss {result.name}=RATE."
            )
    return tuple(warnings[:MAX_WARNINGS])


def _performance(scores: NDArray[np.floating], right: NDArray[np.bool_], taken: int) -> Performance:
    risks = risk_curve(scores, right)
    return Performance(
        auroc=auroc(scores, right),
        aurc=float(risks.mean()),
        coverage=taken / len(right),
        error=float(risks[taken - 1]) if taken else None,
    )
