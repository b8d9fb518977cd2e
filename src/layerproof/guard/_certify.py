"""Choose a threshold that keeps the user's promises: Learn-then-Test (Angelopoulos et al. 2021).

The score and every other check must be fixed before the rows given here are seen.

`max_error`. Rank the rows by score, breaking ties at random. The mistakes among the best k are
binomial, which gives an exact p-value for "the error above this threshold exceeds max_error". A few
starting ranks, which depend on the number of rows alone, share the risk. From each we walk down the
ranks until a test fails; a walk that reaches the next start hands its share on.

That is valid although the thresholds come from the same rows. Call a threshold whose true error is
exactly max_error a crossing, and condition on how many rows lie between crossings. This fixes which
starts are at bad thresholds, and which crossing lies next below each of the others. The mistakes
above a crossing are then binomial at max_error, and those above a bad start at least as many. A bad
threshold is certified only after a test at one of those places has passed, and each start's share
is spent on one of them, so the chance of that is at most the risk.

`max_miss`. A class's misses only grow as the threshold falls, so one order statistic bounds them.

The promises split the risk evenly, so they hold together.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from layerproof.data import Classes
from layerproof.errors import CertificationError
from layerproof.guard._outcomes import Outcomes
from layerproof.stats import binomial_tail, events_allowed, trials_needed, upper_bound

RISK = 0.05
MAX_STARTS = 5
ROUNDING = 1e-4
"""How far a score may move between two runs on one input, relative to its size."""


@dataclass(frozen=True)
class Request:
    """The promises that the user asked for."""

    max_error: float | None
    max_miss: Mapping[int, float]

    def __bool__(self) -> bool:
        return self.max_error is not None or bool(self.max_miss)

    @property
    def risk(self) -> float:
        """Each promise's share."""
        return RISK / (len(self.max_miss) + (self.max_error is not None))


def certify(
    rows: Outcomes, request: Request, classes: Classes, seed: int, noise: float = 0.0
) -> float:
    """The lowest certified threshold, in log-odds.

    Another batch size rounds otherwise, and may carry many equal inputs across a threshold at once.
    So every threshold within rounding of the chosen one, or within `noise`, is certified too.
    """
    floors = [_miss_floor(rows, *cap, request.risk, classes) for cap in request.max_miss.items()]
    scores, wrong = rows.log_odds[rows.eligible], ~rows.right[rows.eligible]
    order = np.lexsort((np.random.default_rng(seed).random(len(scores)), -scores))
    scores, mistakes = scores[order], wrong[order].cumsum()
    slack = noise + ROUNDING * np.maximum(1, np.abs(scores))
    thresholds = np.append((scores[:-1] + scores[1:]) / 2, scores[-1:] - 2 * slack[-1:])
    fewest, most = (np.searchsorted(-scores, -thresholds + side * slack) for side in (-1, 1))
    usable = (fewest > 0) & (thresholds - slack > max(floors, default=-math.inf))
    if request.max_error is None:
        if not usable.any():
            raise CertificationError("no threshold that meets --max-miss accepts any input.")
        return float(thresholds[usable][-1])
    failures = np.append(0, (~_walk(mistakes, request.max_error, request.risk)).cumsum())
    certified = usable & (failures[most] == failures[fewest - 1])
    if not certified.any():
        together = " together with --max-miss" if request.max_miss else ""
        needed = _rows_needed(mistakes, np.unique(most[usable]), request, len(rows.label))
        raise CertificationError(
            f"no threshold can certify max_error {request.max_error:g}{together}. {needed}"
        )
    return float(thresholds[certified][-1])


def _walk(mistakes: NDArray[np.int64], rate: float, risk: float) -> NDArray[np.bool_]:
    """Entry k - 1: is accepting the best k rows certified, by the running count of mistakes?"""
    tails = binomial_tail(mistakes, np.arange(1, len(mistakes) + 1), rate)
    certified = np.zeros(len(mistakes), bool)
    starts = [rank - 1 for rank in _starts(len(mistakes), rate, risk)]
    carried = 0.0
    for start, stop in zip(starts, [*starts[1:], len(mistakes)], strict=False):
        level = carried + risk / len(starts)
        passed = np.logical_and.accumulate(tails[start:stop] <= level)
        certified[start:stop] = passed
        # A start's own test is of the next row's score, and covers no threshold above that.
        certified[start] = carried > 0 and tails[start] <= carried
        carried = level if passed[-1] else 0.0
    return certified


def _starts(rows: int, rate: float, risk: float) -> list[int]:
    """Ranks about a factor of two apart, each the first at which its count of mistakes passes."""
    fewest, most = trials_needed(rate, risk), 0.6 * rows
    count = min(MAX_STARTS, 1 + round(math.log2(max(1, most / fewest / 1.5))))
    share = risk / count
    ranks = np.geomspace(trials_needed(rate, share), max(most, 1), count)
    allowed = {max(0, events_allowed(round(rank), rate, share)) for rank in ranks}
    starts = sorted({trials_needed(rate, share, mistakes) for mistakes in allowed})
    return [start for start in starts if start < rows]


def _miss_floor(rows: Outcomes, at: int, rate: float, risk: float, classes: Classes) -> float:
    """The score that a threshold must exceed to cap this class's misses."""
    members = rows.label == at
    count = int(members.sum())
    allowed = events_allowed(count, rate, risk)
    if allowed < 0:
        best = f", which can certify {upper_bound(0, count, risk):.3g} at best" if count else ""
        raise CertificationError(
            f"--max-miss {classes.name(at)}={rate:g} needs at least {trials_needed(rate, risk)} "
            f"calibration rows of that class, and there are {count}{best}."
        )
    missed = np.sort(rows.log_odds[members & rows.eligible & ~rows.right])[::-1]
    return float(missed[allowed]) if len(missed) > allowed else -math.inf


def _rows_needed(
    mistakes: NDArray[np.int64], ranks: NDArray[np.int64], request: Request, rows: int
) -> str:
    """How many rows would do, if their mistakes fell as these do."""
    rate = request.max_error or 0.0
    fewest = trials_needed(rate, request.risk) + 1
    if len(mistakes) < fewest:
        return f"That needs at least {fewest} accepted rows, even with no mistakes."
    for scale in (1.5, 2, 3, 5, 10, 20, 50, 100):
        trials = (ranks * scale).astype(np.int64)
        # Half a mistake more, since a short run without any proves little.
        expected = np.ceil((mistakes[ranks - 1] + 0.5) * scale).clip(max=trials)
        if (binomial_tail(expected, trials, rate) <= request.risk / MAX_STARTS).any():
            return f"That needs roughly {math.ceil(scale * rows / 100) * 100} rows."
    return "Even the best-scored inputs are wrong too often, so more rows may not help."
