"""Candidates from decision trees over a layer's on/off patterns and over its values."""

import time
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from layerproof.rules._rule import Conclusion, Conditions
from layerproof.rules._search.cover import Candidate, as_bits, as_mask, choose, covered_by
from layerproof.rules._search.peel import peeled
from layerproof.rules._search.task import Having, matching
from layerproof.rules._table import Table
from layerproof.rules._tree import Leaf, grow_leaves

TREE_VALUES, TREE_ROWS = 1_250_000, 25_000
"""A tree is fitted on that many values, or on that many rows of a wide layer."""
PEEL_ROWS = 60_000
FEW_ROWS = 60
"""With fewer, none are set aside to select the nodes."""
MAX_LEAVES = 256
WORTHWHILE = 0.03
"""The share of the rows that one more round of trees must have added."""


def mine(
    table: Table,
    having: Having,
    precision: dict[Conclusion, float],
    kinds: tuple[str, ...],
    max_rules: int,
    deadline: float,
    random: np.random.Generator,
) -> Iterator[list[Candidate]]:
    """Rounds of trees, each on the rows that the best nodes so far leave uncovered."""
    found: list[Candidate] = []
    left = np.ones(len(table), bool)
    while left.any():
        for kind in kinds:
            if kind == "peeled":
                rules = _peeled(table, left, having, precision, max_rules, random)
            else:
                rules = _nodes(table, left, having, precision, kind, random)
            fresh = []
            for conditions, conclusion in rules:
                met = matching(table, conditions)
                hits, asked = met & having[conclusion], precision[conclusion]
                # It may also hold rows that are already covered, and have another conclusion.
                if left.all() or hits.sum() >= asked * met.sum():
                    fresh.append(Candidate(conditions, conclusion, as_bits(hits), "unknown"))
            found += fresh
            yield fresh
        chosen, before = choose(found, max_rules), left.sum()
        for rows in covered_by(chosen).values():
            left &= ~as_mask(rows, len(table))
        if before - left.sum() < WORTHWHILE * len(table) or time.monotonic() > deadline:
            return
        if left.sum() < 2 * WORTHWHILE * len(table):
            return


def _nodes(
    table: Table,
    left: NDArray[np.bool_],
    having: Having,
    precision: dict[Conclusion, float],
    kind: str,
    random: np.random.Generator,
) -> Iterator[tuple[Conditions, Conclusion]]:
    """The highest nodes that are precise enough, both on the tree's own rows and on others."""
    rows, conclusions = random.permutation(np.flatnonzero(left)), list(having)
    most = max(TREE_VALUES // table.values.shape[1], TREE_ROWS)
    count = len(rows) if len(rows) < FEW_ROWS else min(most, 2 * len(rows) // 3)
    own, others = rows[:count], rows[count : count + most]
    targets = np.full(len(table), -1)
    for at, conclusion in reversed(list(enumerate(conclusions))):
        targets[having[conclusion]] = at
    values, check = (
        table.values[part] > 0 if kind == "patterns" else table.values[part]
        for part in (own, others)
    )
    support, seed = 1 + min(count // 200, 4), int(random.integers(2**32))
    nodes = grow_leaves(
        values, targets[own], max_leaves=MAX_LEAVES, min_support=support, seed=seed, inner=True
    )
    taken: list[Leaf] = []
    for node in sorted(nodes, key=lambda node: -node.support):
        conclusion = conclusions[node.target]
        if node.target < 0 or node.hits < precision[conclusion] * node.support:
            continue
        if any((a.lower <= node.lower).all() and (node.upper <= a.upper).all() for a in taken):
            continue
        hits = having[conclusion][others[node.holds(check)]]
        if len(others) and hits.sum() < precision[conclusion] * len(hits) + 0.5 * (
            precision[conclusion] < 1
        ):
            continue
        taken.append(node)
        yield node.conditions(table.neurons), conclusion


def _peeled(
    table: Table,
    left: NDArray[np.bool_],
    having: Having,
    precision: dict[Conclusion, float],
    most: int,
    random: np.random.Generator,
) -> Iterator[tuple[Conditions, Conclusion]]:
    """A box for each of the conclusions with the most uncovered rows."""
    for conclusion in sorted(having, key=lambda c: -int((having[c] & left).sum()))[:most]:
        rows = random.permutation(np.flatnonzero(left | ~having[conclusion]))[:PEEL_ROWS]
        parts = rows[len(rows) // 4 :], rows[: len(rows) // 4]
        conditions = peeled(table, having[conclusion], parts, precision[conclusion], random)
        if conditions is not None:
            yield conditions, conclusion
