"""A guard's results in words and tables."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING

from layerproof.cli._terminal import percent, say, table

if TYPE_CHECKING:
    from layerproof.guard import Comparison, Evaluation, Guard

MAX_CLASSES = 25
UNITS = {"dissector": "PVscore", "mutants": "the share of mutants that agree"}
COVERAGES = (1, 0.95, 0.9, 0.8, 0.7, 0.6, 0.5, 0.3)


def show_fit(guard: "Guard") -> None:
    summary, evaluation = guard.summary, guard.summary.evaluation
    say(*(f"WARNING: {warning}" for warning in evaluation.warnings), promise(guard), "")
    accuracy = summary.training_accuracy
    chance = (1 + math.tanh(summary.threshold / 2)) / 2
    units = UNITS.get(summary.method, f"log-odds, or p = {chance:.4g}")
    say(
        f"Method {summary.method}"
        + (
            f", on layers {', '.join(summary.layers)}"
            if summary.layers and summary.method != "mutants"
            else ""
        )
        + (f", with views {', '.join(summary.views)}" if summary.views else "")
        + f". Threshold {summary.threshold:.6g} ({units}).",
        f"Training: {summary.training_rows} rows, "
        + ("without labels." if accuracy is None else f"model accuracy {accuracy:.2%}."),
        *(
            f"The check for {name} inputs rejects about {rate:.1%} of ordinary ones."
            for name, rate in summary.checks.items()
        ),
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
                _auroc(result.auroc),
                f"{result.aurc:.4f}",
                percent(result.coverage),
                percent(result.error),
            ]
            for name, result in (("guard", evaluation.guard), ("MSP", evaluation.msp))
        ],
    )
    if evaluation.reasons.keys() - {"low score"}:
        say("")
        show_reasons(evaluation.reasons)
    _show_classes(evaluation)
    if evaluation.threats:
        _show_threats(evaluation)


def show_reasons(reasons: Mapping[str, int]) -> None:
    say(*(f"Rejected {count}: {reason}." for reason, count in Counter(reasons).most_common()))


def show_curve(evaluation: "Evaluation") -> None:
    if not (curve := evaluation.curve):
        return
    points = dict.fromkeys(min(curve, key=lambda p: abs(p.coverage - c)) for c in COVERAGES)
    table(
        ["threshold", "set aside", "accuracy in use", "with MSP"],
        [
            [f"{p.threshold:.6g}", *(percent(1 - x) for x in (p.coverage, p.error, p.msp_error))]
            for p in points
        ],
        left=0,
    )


def show_comparison(comparison: "Comparison") -> None:
    labelled = {c.name: c.labelled for c in comparison.candidates if c.labelled}
    deployed = {c.name: c.deployment for c in comparison.candidates if c.deployment}
    say(*(f"WARNING: {name}: {text}" for name, row in labelled.items() for text in row.warnings))
    if labelled:
        say("On the labelled data, best first:")
        common = f"at {percent(comparison.common_coverage)} accepted"
        figures = {
            name: (r.accuracy, r.coverage, r.accuracy_in_use, r.accuracy_at_common_coverage)
            for name, r in labelled.items()
        }
        table(
            ["guard", "model's accuracy", "accepted", "accuracy in use", common],
            [[name, *map(percent, row)] for name, row in figures.items()],
        )
    if deployed:
        say(*[""] * bool(labelled), "On the deployment's inputs:")
        table(
            ["guard", "accepted", "unfamiliar", "estimated accuracy", "estimated in use"],
            [
                [
                    name,
                    percent(row.accepted),
                    percent(row.reasons.get("unfamiliar", 0) / row.rows),
                    percent(row.estimated_accuracy),
                    percent(row.estimated_accuracy_in_use),
                ]
                for name, row in deployed.items()
            ],
        )
        say("", "The estimates are no promise: where the inputs have drifted, they are too high.")


def _auroc(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"


def _show_threats(evaluation: "Evaluation") -> None:
    table(
        ["threat", "inputs", "rejected", "AUROC: its check", "the score", "MSP"],
        [
            [
                threat.name,
                f"{threat.rows} of {threat.tried} fool the model"
                if threat.kind == "attacked"
                else threat.rows,
                percent(threat.rejected),
                *map(_auroc, (threat.check_auroc, threat.score_auroc, threat.msp_auroc)),
            ]
            for threat in evaluation.threats
        ],
    )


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
