"""Large and precise boxes in a wide layer, where a tree's leaves are one or the other.

Each step adds the bound that shuts out the most other rows for the fewest of the conclusion's own.
A row that is shut out keeps a little of its weight, so that later bounds shut it out again, and
unseen rows like it stay out too.
"""

import math

import numpy as np
from numpy.typing import NDArray

from layerproof.rules._rule import Array, Condition, Conditions, to_step
from layerproof.rules._table import Table

MAX_STEPS, MIN_ROWS, LEAST_KEPT = 120, 30, 0.1
COLUMNS, ROWS = 256, 400
"""Looked at in one step."""
SHARES = np.array([0.005, 0.025, 0.08])
"""Of the conclusion's rows, that a bound may cut off."""
KEPT_WEIGHT, STEP_COST = 0.05, 0.01


def peeled(
    table: Table,
    having: NDArray[np.bool_],
    rows: tuple[NDArray[np.intp], NDArray[np.intp]],
    precision: float,
    random: np.random.Generator,
) -> Conditions | None:
    """Shaped on the first `rows`, until it is precise enough on the second as well."""
    values, (own, others) = table.values, rows
    inside, outside = own[having[own]], own[~having[own]]
    weights, bounds = np.ones(len(outside)), dict[tuple[int, bool], float]()
    fewest = max(MIN_ROWS, LEAST_KEPT * len(inside))
    for _ in range(MAX_STEPS):
        if len(inside) < fewest:
            break
        confirmed = having[others].sum() >= precision * len(others) + 0.5 * (precision < 1)
        if confirmed and weights.sum() <= (1 / precision - 1) * len(inside) + 0.5:
            found = (
                Condition.on(table.neurons[at], "<=" if upper else ">=", bound)
                for (at, upper), bound in sorted(bounds.items())
            )
            return tuple(found)
        if not len(outside):
            break
        columns = random.permutation(values.shape[1])[:COLUMNS]
        samples = (
            random.choice(inside, ROWS),
            random.choice(outside, ROWS, p=weights / weights.sum()),
        )
        column, upper, bound = _best_bound(*(values[np.ix_(part, columns)] for part in samples))
        at, sign = int(columns[column]), 1 if upper else -1
        bound = bounds[at, upper] = sign * min(sign * bound, sign * bounds.get((at, upper), bound))
        inside, others = (
            part[sign * values[part, at] <= sign * bound] for part in (inside, others)
        )
        weights = np.where(sign * values[outside, at] > sign * bound, KEPT_WEIGHT, 1) * weights
        outside, weights = outside[weights > 1e-4], weights[weights > 1e-4]
    return None


def _best_bound(inside: Array, outside: Array) -> tuple[int, bool, float]:
    """The column, whether the bound is an upper one, and where it lies."""
    signed = np.sort(np.hstack([-inside, inside]), 0)
    tops = signed[-1 - (SHARES * len(signed)).astype(int), None]
    gone, lost = (np.hstack([-outside, outside]) > tops).mean(1), (signed > tops).mean(1)
    share, place = np.unravel_index((gone / (lost + STEP_COST)).argmax(), gone.shape)
    upper, column = divmod(int(place), inside.shape[1])
    # Outward and clear of it, since many rows may share that very value, as on a blank background.
    top = float(tops[share, 0, place])
    step = max(float(signed[:, place].std()) / 100, abs(top) / 1e4)
    top = top and to_step(top + step / 100, step, math.ceil)
    return column, bool(upper), top if upper else -top
