"""A guard's results in words and tables."""

import math
from typing import TYPE_CHECKING

from layerproof.cli._terminal import percent, say, table

if TYPE_CHECKING:
    from layerproof.guard import Evaluation, Guard

MAX_CLASSES = 25


def show_fit(guard: "Guard") -> None:
    summary, evaluation = guard.summary, guard.summary.evaluation
    say(*(f"WARNING: {warning}" for warning in evaluation.warnings), promise(guard), "")
    accuracy = summary.training_accuracy
    chance = (1 + math.tanh(summary.threshold / 2)) / 2
    units = "PVscore" if summary.method == "dissector" else f"log-odds, or p = {chance:.4g}"
    say(
        f"Method {summary.method}"
        + (f", on layers {', '.join(summary.layers)}" if summary.layers else "")
        + (f", with views {', '.join(summary.views)}" if summary.views else "")
        + f". Threshold {summary.threshold:.6g} ({units}).",
        f"Training: {summary.training_rows} rows, "
        + ("without labels." if accuracy is None else f"model accuracy {accuracy:.2%}."),
        *summary.notes,
    )
    if summary.calibration_rows:
        show_evaluation(evaluation, "Calibration")
    else:
        say("", "These figures come from the training rows, so they flatter the guard.")
        _show_classes(evaluation)


def promise(guard: "Guard") -> str:
    if (guarantee := guard.guarantee) is None:
        return "No error rate is promised. For a guarantee, give --calibration and --max-error."
    parts = [
        f"at most {rate * 100:g}% of class {guard.classes.name(at)} is accepted as another class"
        for at, rate in guarantee.max_miss.items()
    ]
    if guarantee.max_error is not None:
        parts.insert(0, f"at most {guarantee.max_error * 100:g}% of accepted inputs are wrong")
    return (
        f"Guarantee: with {guarantee.confidence:.0%} confidence, {', and '.join(parts)}, "
        f"on data like the calibration set ({guarantee.rows} rows back this)."
    )


def show_evaluation(evaluation: "Evaluation", title: str) -> None:
    say(f"{title}: {evaluation.rows} rows, model accuracy {evaluation.accuracy:.2%}.")
    if evaluation.skipped:
        say(f"{evaluation.skipped} more rows are unreadable or not finite, and so rejected.")
    table(
        ["", "AUROC", "AURC", "coverage", "error among accepted"],
        [
            [
                name,
                "-" if result.auroc is None else f"{result.auroc:.4f}",
                f"{result.aurc:.4f}",
                percent(result.coverage),
                percent(result.error),
            ]
            for name, result in (("guard", evaluation.guard), ("MSP", evaluation.msp))
        ],
    )
    _show_classes(evaluation)


def _show_classes(evaluation: "Evaluation") -> None:
    results = list(evaluation.classes)
    if len(results) > MAX_CLASSES:
        results.sort(
            key=lambda result: (-result.missed / result.rows, result.accepted / result.rows)
        )
    table(
        ["true class", "rows", "accepted", "accepted errors", "missed"],
        [
            [r.name, r.rows, percent(r.accepted / r.rows), r.missed, percent(r.missed / r.rows)]
            for r in results[:MAX_CLASSES]
        ],
    )
    if len(results) > MAX_CLASSES:
        say(f"These are the {MAX_CLASSES} most missed of {len(results)} classes; --json has all.")
