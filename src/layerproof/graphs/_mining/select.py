"""Choose a few rules that together predict the targets."""

from collections.abc import Sequence

import numpy as np

from layerproof.graphs._graphs import Array
from layerproof.graphs._mining.conditions import Rule

NEARLY_ALL = 0.995
"""From this precision on, a rule is taken to be meant for every graph."""
COVERED = 0.97
MIN_PRECISION, TELLING = 0.55, 0.85
EXAMPLES, ALIKE = 5, 0.92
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
        chosen = _decision_list(useful, targets, most, least)
    return sorted(chosen, key=lambda rule: -rule.merit)


def with_examples(chosen: list[Rule], single: Sequence[Rule], most: int) -> list[Rule]:
    """Spend spare places on precise rules about one substructure. `single` is simplest first."""

    def alike(one: Rule, other: Rule) -> bool:
        return bool((one.mask & other.mask).sum() >= ALIKE * (one.mask | other.mask).sum())

    found, telling = list(chosen), [rule for rule in single if rule.merit >= TELLING]
    for rule in (
        sorted(telling, key=lambda rule: -rule.hits) if not all(map(is_conjecture, chosen)) else ()
    ):
        simplest = next(other for other in telling if alike(rule, other))
        if len(found) < min(most, len(chosen) + EXAMPLES) and not any(
            alike(simplest, other) for other in found
        ):
            found.append(simplest)
    return sorted(found, key=lambda rule: -rule.merit)


def _lacking(chosen: Sequence[Rule], rules: Sequence[Rule]) -> set[int]:
    """The targets that have a fair rule, but none among the chosen."""
    fair = {rule.target for rule in rules if rule.merit > 0.5 and rule.conditions}
    return fair - {rule.target for rule in chosen}


def _decision_list(rules: Sequence[Rule], targets: Array, most: int, least: int) -> list[Rule]:
    """Add the rule that gains most rows, and drop any that no longer gains enough, in turn."""
    if not rules:
        return []
    rules = sorted(rules, key=lambda rule: (-rule.merit, rule.cost))
    masks = np.array([rule.mask for rule in rules])
    right = masks & (targets == np.array([rule.target for rule in rules])[:, None])
    places, rows = np.arange(len(rules)), np.arange(len(targets))

    def decided(chosen: list[int]) -> tuple[Array, Array]:
        first = np.where(masks[chosen], places[chosen, None], len(rules)).min(0, initial=len(rules))
        return first, right[first.clip(max=len(rules) - 1), rows] & (first < len(rules))

    def gains(chosen: list[int]) -> Array:
        first, correct = decided(chosen)
        taken = masks & (places[:, None] < first)
        return np.asarray((taken & right).sum(1) - (taken & correct).sum(1))

    chosen: list[int] = []
    for _ in range(3 * most):
        if (found := gains(chosen)).max() < least:
            break
        chosen.append(added := int(found.argmax()))
        kept = [decided([other for other in chosen if other != at])[1].sum() for at in chosen]
        spare = len(chosen) > most or decided(chosen)[1].sum() - max(kept) < least
        if spare and chosen.pop(int(np.argmax(kept))) == added:
            break
    for target in sorted(_lacking([rules[at] for at in chosen], rules)):
        own = [at for at in places.tolist() if rules[at].target == target]
        alike = [
            at for at in chosen if sum(rules[x].target == rules[at].target for x in chosen) > 1
        ]
        if len(chosen) == most and alike:
            chosen.remove(
                max(alike, key=lambda at: decided([x for x in chosen if x != at])[1].sum())
            )
        chosen += [max(own, key=gains(chosen).__getitem__)] * (len(chosen) < most)
    return [rules[at] for at in chosen]
