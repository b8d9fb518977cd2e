"""The page for a guard and its evaluation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from layerproof.guard import Evaluation, Example, Guard
from layerproof.report._charts import charts
from layerproof.report._page import Part, page, part
from layerproof.report._pictures import embedded
from layerproof.report._words import percent, rate
from layerproof.stats import lower_bound

MAX_CLASSES, ROWS_OF_THRESHOLDS = 20, 8
RISK = 0.05


@dataclass(frozen=True)
class Promise:
    """A guaranteed rate, beside the count that it is about in the evaluation."""

    class_name: str | None
    rate: float
    wrong: int
    rows: int

    @property
    def text(self) -> str:
        if self.class_name is None:
            return f"at most {rate(self.rate)} of accepted inputs are wrong"
        return f"at most {rate(self.rate)} of class {self.class_name} is accepted as another class"

    @property
    def seen(self) -> str:
        return f"{percent(self.wrong / self.rows)} ({self.wrong:,} of {self.rows:,})"


def guard_page(
    guard: Guard, evaluation: Evaluation, examples: Sequence[Example], title: str
) -> str:
    """`evaluation` is of labelled data or, straight after fitting, `guard.summary.evaluation`."""
    return page(title, "guard", guard_part(guard, evaluation, examples))


def guard_part(guard: Guard, evaluation: Evaluation, examples: Sequence[Example]) -> Part:
    summary, classes = guard.summary, list(evaluation.classes)
    accepted, missed = sum(c.accepted for c in classes), sum(c.missed for c in classes)
    promises = list(_promises(guard, evaluation, accepted, missed))
    exceeded = [each for each in promises if each.wrong > each.rate * each.rows]
    broken = [p for p in exceeded if lower_bound(p.wrong, p.rows, RISK / len(promises)) > p.rate]
    if len(classes) > MAX_CLASSES:
        classes.sort(
            key=lambda result: (-result.missed / result.rows, result.accepted / result.rows)
        )
    source = "calibration" if summary.calibration_rows else "training"
    max_error = summary.guarantee.max_error if summary.guarantee else None
    step = len(evaluation.curve) // ROWS_OF_THRESHOLDS + 1
    return part(
        "guard.html",
        summary=summary,
        result=evaluation,
        source=source if evaluation == summary.evaluation else "",
        accepted=accepted,
        missed=missed,
        mistakes=round((1 - evaluation.accuracy) * evaluation.rows),
        promises=promises,
        broken=broken,
        exceeded=[each for each in exceeded if each not in broken],
        charts=charts(evaluation, summary.threshold, max_error),
        points=evaluation.curve[::-step],
        examples=[(each, each.picture and embedded(each.picture)) for each in examples],
        classes=classes[:MAX_CLASSES],
        more_classes=classes[MAX_CLASSES:],
    )


def _promises(guard: Guard, result: Evaluation, accepted: int, missed: int) -> Iterator[Promise]:
    if (guarantee := guard.guarantee) is None:
        return
    if guarantee.max_error is not None:
        yield Promise(None, guarantee.max_error, missed, accepted)
    counts = {own.index: (own.missed, own.rows) for own in result.classes}
    for at, most in guarantee.max_miss.items():
        yield Promise(guard.classes.name(at), most, *counts.get(at, (0, 0)))
