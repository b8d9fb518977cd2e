"""Choose a few rules that together predict the targets."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from layerproof.graphs._graphs import Array
from layerproof.graphs._mining.conditions import Rule

NEARLY_ALL = 0.995
"""From this precision on, a rule is taken to be meant for every graph."""
COVERED = 0.97
MIN_PRECISION, TELLING = 0.55, 0.8
SCHEDULES: tuple[tuple[float, ...], ...] = ((0,), (0.6, 0), (0.7, 0.5, 0), (0.8, 0.65, 0))
MAX_ROWS = 4000
EXAMPLES, ALIKE = 3, 0.92
"""Rules that are added to show a substructure, and the overlap from which two are the same."""


def is_conjecture(rule: Rule) -> bool:
    return rule.hits >= NEARLY_ALL * rule.support


def cover(masks: Sequence[Array], costs: Sequence[int], most: int, least: int) -> list[int]:
    """Greedily, each adding at least `least` rows; then without those that later ones replace."""
    if not masks:
        return []
    table, chosen = np.array(masks), list[int]()
    while len(chosen) < most:
        gains = table[:, ~table[chosen].any(0)].sum(1)
        best = max(range(len(masks)), key=lambda at: (gains[at], table[at].sum(), -costs[at]))
        if gains[best] < least:
            break
        chosen.append(best)
    for at in reversed(list(chosen)):
        if (table[at] & ~table[[other for other in chosen if other != at]].any(0)).sum() < least:
            chosen.remove(at)
    return chosen


def select(rules: Sequence[Rule], targets: Array, most: int) -> list[Rule]:
    """As a list in which the first match decides: the most precise first."""
    least = max(2, len(targets) // 1000)
    sure = [rule for rule in rules if is_conjecture(rule) and rule.support >= 5]
    chosen = [sure[at] for at in cover([r.mask for r in sure], [r.cost for r in sure], most, least)]
    if (
        not chosen
        or np.mean(np.any([rule.mask for rule in chosen], 0)) < COVERED
        or _lacking(chosen, rules)
    ):
        useful = [
            r
            for r in rules
            if r.hits >= MIN_PRECISION * r.support and (r.conditions or is_conjecture(r))
        ]
        chosen = _decision_list(useful, targets, most)
    return sorted(chosen, key=lambda rule: -rule.merit)


def examples(single: Sequence[Rule], most: int) -> list[Rule]:
    """Precise rules about one substructure each. Of those that are alike, the first in `single`."""
    found: list[Rule] = []
    telling = [rule for rule in single if rule.merit >= TELLING]
    for rule in sorted(telling, key=lambda rule: -rule.hits):
        simplest = next(other for other in telling if _alike(rule, other))
        if not any(_alike(simplest, other) for other in found):
            found.append(simplest)
    return found[: min(EXAMPLES, most // 5)]


def with_examples(
    rules: Sequence[Rule], shown: list[Rule], targets: Array, most: int
) -> list[Rule]:
    """The examples have places of their own, unless exact rules say all there is to say."""
    chosen = select(rules, targets, most - len(shown))
    if not all(map(is_conjecture, chosen)):
        chosen = [
            rule
            for rule in chosen
            if not any(_alike(rule, other) and rule.merit <= other.merit for other in shown)
        ] + shown
    return sorted(chosen, key=lambda rule: -rule.merit)


def _alike(one: Rule, other: Rule) -> bool:
    return bool((one.mask & other.mask).sum() >= ALIKE * (one.mask | other.mask).sum())


def _lacking(chosen: Sequence[Rule], rules: Sequence[Rule]) -> set[int]:
    """The targets that have a fair rule, but none among the chosen."""
    fair = {rule.target for rule in rules if rule.merit > 0.5 and rule.conditions}
    return fair - {rule.target for rule in chosen}


def _decision_list(rules: Sequence[Rule], targets: Array, most: int) -> list[Rule]:
    """The best of several greedy searches, and then a rule for each target that it lacks."""
    if not rules:
        return []
    rules = sorted(rules, key=lambda rule: (-rule.merit, rule.cost))
    search = _Search(rules, targets, most)
    chosen = max(
        (reduce(search.improved, stages, list[int]()) for stages in SCHEDULES), key=search.worth
    )
    for target in sorted(_lacking([rules[at] for at in chosen], rules)):
        own = [at for at, rule in enumerate(rules) if rule.target == target]
        others = [rules[at].target for at in chosen]
        if len(chosen) == most and (
            spare := [at for at in chosen if others.count(rules[at].target) > 1]
        ):
            chosen.remove(max(spare, key=lambda at: search.worth([x for x in chosen if x != at])))
        chosen += [max(own, key=search.gains(chosen, 0).__getitem__)] * (len(chosen) < most)
    return [rules[at] for at in chosen]


class _Search:
    """Over sets of rules, of which the first that matches decides.

    A row that none matches is worth `idle`. Starting with that high keeps broad, poor rules out
    until the precise ones are in.
    """

    def __init__(self, rules: Sequence[Rule], targets: Array, most: int) -> None:
        rows = slice(None, None, 1 + len(targets) // MAX_ROWS)
        self.masks = np.array([rule.mask[rows] for rule in rules])
        self.right = self.masks & (
            targets[rows] == np.array([rule.target for rule in rules])[:, None]
        )
        self.most, self.least = most, max(2, self.masks.shape[1] // 1000)

    def worth(self, chosen: list[int], idle: float = 0) -> float:
        return float(self._decided(chosen, idle)[1].sum())

    def gains(self, chosen: list[int], idle: float) -> Array:
        first, values = self._decided(chosen, idle)
        taken = self.masks & (np.arange(len(self.masks))[:, None] < first)
        return np.asarray(np.count_nonzero(taken & self.right, 1) - taken @ values)

    def improved(self, chosen: list[int], idle: float) -> list[int]:
        """Add the rule that gains most, and drop any that no longer gains enough, in turn."""
        for _ in range(2 * self.most):
            if (found := self.gains(chosen, idle)).max() < self.least:
                break
            chosen = [*chosen, added := int(found.argmax())]
            kept = [self.worth([x for x in chosen if x != at], idle) for at in chosen]
            spare = len(chosen) > self.most or self.worth(chosen, idle) - max(kept) < self.least
            if spare and chosen.pop(int(np.argmax(kept))) == added:
                break
        return chosen

    def _decided(self, chosen: list[int], idle: float) -> tuple[Array, Array]:
        count, rows = self.masks.shape
        first, values = np.full(rows, count), np.full(rows, idle, np.float32)
        for at in sorted(chosen, reverse=True):
            first[self.masks[at]], values[self.masks[at]] = at, self.right[at, self.masks[at]]
        return first, values
