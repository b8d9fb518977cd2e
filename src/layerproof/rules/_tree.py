"""Decision trees, whose purest nodes are candidate rules, and how far those can be trusted."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from layerproof.rules._rule import Condition, Conditions, to_step
from layerproof.stats import lower_bound

RISK = 0.05
MAX_FEATURES = 128
"""Tried at each split."""


@dataclass(frozen=True, eq=False)
class Leaf:
    """The rows with lower < values <= upper. A side that was never split on is infinite."""

    lower: NDArray[np.float64]
    upper: NDArray[np.float64]
    target: int
    """The commonest among its rows."""
    support: int
    hits: int
    """Rows with that target."""

    def holds(self, values: NDArray[Any]) -> NDArray[np.bool_]:
        used = np.flatnonzero(np.isfinite(self.lower) | np.isfinite(self.upper))
        own = values[:, used]
        return np.asarray(((own > self.lower[used]) & (own <= self.upper[used])).all(1))

    def conditions(self, neurons: Sequence[int] | NDArray[np.intp]) -> Conditions:
        above = (Condition.on(n, ">", b) for n, b in _finite(neurons, self.lower))
        below = (Condition.on(n, "<=", b) for n, b in _finite(neurons, self.upper))
        return tuple(sorted((*above, *below), key=lambda condition: condition.neurons))


def grow_leaves(
    values: ArrayLike,
    targets: ArrayLike,
    *,
    max_leaves: int = 256,
    min_support: int = 1,
    seed: int = 0,
    inner: bool = False,
) -> list[Leaf]:
    """The leaves of a tree that predicts whole `targets` from `values` (N, F), largest first.

    Thresholds are rounded to a few digits. Boolean values are split at 0. With `inner`, the nodes
    above the leaves are listed too.
    """
    from sklearn.tree import DecisionTreeClassifier

    given = np.asarray(values)
    # The tree works in float32, and takes values that are within 1e-7 for equal.
    centre, spread = given.mean(0), given.std(0)
    scaled = ((given - centre) / np.where(spread > 0, spread, 1)).astype(np.float32)
    model = DecisionTreeClassifier(
        criterion="entropy",
        max_leaf_nodes=max(2, max_leaves),
        min_samples_leaf=min_support,
        max_features=min(MAX_FEATURES, given.shape[1]),
        random_state=seed % 2**32,
    )
    tree = model.fit(scaled, targets).tree_
    leaves, stack = [], [(0, np.tile([[-np.inf], [np.inf]], given.shape[1]))]
    while stack:
        node, ends = stack.pop()
        left, right, at = tree.children_left[node], tree.children_right[node], tree.feature[node]
        if left < 0 or inner:
            shares, support = tree.value[node, 0], int(tree.n_node_samples[node])
            target, hits = int(model.classes_[shares.argmax()]), round(shares.max() * support)
            leaves.append(Leaf(ends[0], ends[1], target, support, hits))
        if left >= 0:
            threshold = tree.threshold[node] * spread[at] + centre[at]
            below, above = ends.copy(), ends.copy()
            rounded = 0.0 if given.dtype == bool else to_step(threshold, spread[at] / 200)
            below[1, at], above[0, at] = min(rounded, ends[1, at]), max(rounded, ends[0, at])
            stack += [(left, below), (right, above)]
    return sorted(leaves, key=lambda leaf: -leaf.hits)


def likely_bound(hits: int, support: int, rules: int, risk: float = RISK) -> float:
    """A lower bound on one rule's precision that holds for all `rules` at once, but for `risk`.

    The rows must be independent, and must have neither produced nor selected the rules.
    """
    return lower_bound(hits, support, risk / rules)


def _finite(neurons: Any, bounds: NDArray[np.float64]) -> list[tuple[int, float]]:
    return [(neurons[at], bounds[at]) for at in np.flatnonzero(abs(bounds) < math.inf)]
