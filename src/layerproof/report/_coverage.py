"""How much of each conclusion's held-out rows its rules cover, from each rule's own counts."""

from collections import defaultdict
from collections.abc import Sequence

from layerproof.rules import Rule


def coverage_ranges(
    rules: Sequence[Rule], covered: float | None
) -> dict[int | str, tuple[float, float]]:
    """The least and the most share for each conclusion, since rules overlap by unknown amounts.

    `covered` is the number of rows that any rule matches. A conclusion's rules cover at least what
    the best of them does, and at least what the other conclusions' rules and all misses leave of
    `covered`. They cover at most their sum.
    """
    hits: dict[int | str, list[int]] = defaultdict(list)
    rows: dict[int | str, int] = {}
    misses = 0
    for rule in rules:
        own = round(rule.support * (rule.precision or 0))
        misses += rule.support - own
        if rule.recall:
            hits[rule.conclusion].append(own)
            rows[rule.conclusion] = round(own / rule.recall)
    most = {key: min(sum(hits[key]), rows[key]) for key in rows}
    explained = sum(most.values()) + misses
    ranges = {rule.conclusion: (0.0, 0.0) for rule in rules if rule.recall == 0}
    for key, total in rows.items():
        low, high = max(hits[key]), most[key]
        if covered is not None:
            low, high = max(low, round(covered) - (explained - high)), min(high, round(covered))
        ranges[key] = low / total, high / total
    return ranges
