"""Rules for a terminal."""

import json
import math
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from layerproof.cli._terminal import percent, say, table

if TYPE_CHECKING:
    from layerproof.rules import Rule, Rules

SHOWN, LONGEST, REGION_LINES, WIDTH = 20, 240, 24, 100


def show_rules(rules: "Rules", full: bool, as_json: bool, saved: Path | None = None) -> None:
    if as_json:
        dump = rules.record.model_dump(mode="json", exclude={"model", "canary", "columns"})
        for at, (fields, rule) in enumerate(zip(dump["rules"], rules, strict=True)):
            fields |= {"id": at, "precondition": rules.precondition_text(rule)}
        print(json.dumps({"layer": rules.layer, **dump}, indent=2))
        return
    record, counts = rules.record, Counter(rule.status for rule in rules)
    place = "over its inputs" if rules.layer == "input" else f"at layer {rules.layer}"
    tally = ", ".join(f"{count} {status}" for status, count in counts.items()) or "none found"
    say(f"Rules of {record.model.name} {place}: {tally}.")
    if record.coverage is not None and record.proved_coverage is not None:
        say(
            f"They match {record.coverage:.1%} of {record.held_out:,} held-out inputs, "
            f"and the proved ones {record.proved_coverage:.1%}."
        )
    if lines := rules.region_text():
        more = (
            []
            if full or len(lines) <= REGION_LINES
            else [f"and {len(lines) - REGION_LINES} more; see --full"]
        )
        say(
            "",
            "Region:",
            *(f"  {line}" for line in [*lines[: None if full else REGION_LINES], *more]),
        )
    shown = list(enumerate(rules))[: None if full else SHOWN]
    if shown:
        header = [
            "rule",
            "status",
            "conclusion",
            "conditions",
            "support",
            "precision",
            "at least",
            "recall",
        ]
        rows = (
            [
                at,
                rule.status,
                rules.conclusion_text(rule.conclusion),
                len(rule.conditions),
                rule.support,
                *map(
                    percent,
                    (
                        rule.precision,
                        None if rule.status == "proved" else rule.precision_bound,
                        rule.recall,
                    ),
                ),
            ]
            for at, rule in shown
        )
        table(header, rows, left=3)
        say("")
    for at, rule in shown:
        say(*wrapped(rules, rule, f"{at}: ", math.inf if full else LONGEST))
        if rule.witness and len(rule.witness) <= REGION_LINES:
            say(f"    but not for {', '.join(map(repr, rule.witness))}")
    say(*[f"And {len(rules) - len(shown)} more rules; see --full."] * (len(rules) > len(shown)))
    say(*rules.notes, *[f"Saved {saved}"] * bool(saved))


def report_rules(rules: "Rules", path: Path | None, quiet: bool) -> None:
    if path is not None:
        from layerproof.report import rules_page, write_page

        write_page(path, rules_page(rules, f"Rules of {rules.record.model.name}"))
        say(*[f"Saved {path}"] * (not quiet))


def wrapped(rules: "Rules", rule: "Rule", lead: str, longest: float = math.inf) -> list[str]:
    """A rule on lines that break between its conditions."""
    parts = rules.condition_texts(rule)
    if sum(map(len, parts)) > longest:
        parts = [f"{len(rule.conditions)} conditions (see --full)"]
    lines = [lead + parts[0]]
    for part in (
        *(f"and {part}" for part in parts[1:]),
        f"=> {rules.conclusion_text(rule.conclusion)}",
    ):
        lines[-1:] = (
            [f"{lines[-1]} {part}"] if len(lines[-1] + part) < WIDTH else [lines[-1], f"    {part}"]
        )
    return lines
