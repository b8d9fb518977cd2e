"""Events that an input may fall in, each with an upper bound on its chance without drift.

The events concern the top softmax value, each check's level and the predicted class, which the
training rows alone determine. So the calibration rows' values are independent draws, like a clean
stream's. The guard's own score is left out, since some of those rows may have tuned it. A level is
read less its limit, which those rows chose, but that shifts every row alike.

The chance of exceeding the k-th highest of m draws is at most a Beta(k, m + 1 - k) variable, for
any distribution: ties only lower it. A fixed event has Clopper and Pearson's bound. All the bounds
share one risk. Each of these can only shrink an event or raise its bound:

- A threshold is raised by what rounding may add, so a value that many rows share stays below it.
- Rows that the reference lacks, as repeats, are taken to be in every event.
- A broken row is in no event but its own.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from layerproof.guard._checks.check import ROUNDING
from layerproof.guard._judge import Judge
from layerproof.guard._outcomes import Outcomes
from layerproof.guard._record import Summary
from layerproof.guard._reference import MAX_ROWS, TIED, Reference
from layerproof.stats import upper_bound

TAILS = np.array([0.001, 0.005, 0.015, 0.04, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.97])
"""The shares of the calibration rows that lie above the thresholds."""
MAX_GROUPS = 16
"""More classes than this are grouped, by their index modulo this."""
SIGNALS, CLASSES, BROKEN, SAMPLING = 0.7, 0.19, 0.1, 0.01
"""How the risk is shared, and the bets' capital."""
HUGE = 1e30


@dataclass(frozen=True)
class Ladder:
    """Nested events, rarest first: that one of a row's values exceeds each threshold."""

    cause: str
    share: float
    column: int
    thresholds: NDArray[np.float64]
    bounds: NDArray[np.float64]


class Ladders:
    """Every bound holds, except with probability `risk` over the draw of the calibration rows."""

    def __init__(self, reference: Reference, judge: Judge, summary: Summary, risk: float) -> None:
        self._risk, self._classes = risk, len(judge.vouched)
        self._groups = 0 if reference.prediction is None else min(self._classes, MAX_GROUPS)
        self.rows = min(summary.calibration_rows, MAX_ROWS)
        self.missing = _missing(reference, summary.calibration_rows, risk * SAMPLING)
        """At most this many of a random sample of `rows` are not in the reference."""
        broken, usable = summary.evaluation.skipped, summary.evaluation.rows
        ladders = [
            self._fixed("more unreadable or non-finite inputs", BROKEN, 0, broken, broken + usable),
            *self._of_signals(reference, judge),
            *self._of_classes(reference, 1 + 2 * (1 + len(judge.checks))),
        ]
        self.ladders = [ladder for ladder in ladders if len(ladder.bounds)]
        self._columns = [ladder.column for ladder in self.ladders for _ in ladder.bounds]
        self._thresholds = np.array([t for ladder in self.ladders for t in ladder.thresholds])

    def events(self, rows: Outcomes, readable: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """(N, events), ladder after ladder. `rows` are those of the N that are readable."""
        member = rows.prediction[:, None] % MAX_GROUPS == np.arange(self._groups)
        known = np.hstack([_signals(rows.msp, rows.alarms), member, ~member])
        values = np.full((len(readable), 1 + known.shape[1]), -np.inf)
        values[:, 0] = 1
        usable = np.flatnonzero(readable)[rows.finite]
        values[usable, 0], values[usable, 1:] = 0, known[rows.finite]
        return values[:, self._columns] > self._thresholds

    def _of_signals(self, reference: Reference, judge: Judge) -> list[Ladder]:
        signals = _signals(reference.msp.numpy(), reference.alarms.numpy())
        signals[~np.isfinite(reference.log_odds.numpy())] = -np.inf
        names = ["top softmax values", *(f"{check.reason!r} levels" for check in judge.checks)]
        causes = [f"{way} {name}" for way in ("higher", "lower") for name in names]
        limits = np.array([0, *(float(check.limit) for check in judge.checks)]).clip(-HUGE, HUGE)
        share, ranks = SIGNALS / len(causes), np.unique(np.ceil(TAILS * self.rows).astype(int))
        risk, ranks = self._risk * share / len(ranks), ranks[ranks > self.missing]
        bounds = np.array([upper_bound(rank - 1, self.rows, risk) for rank in ranks])
        ranks, bounds = ranks[bounds < 0.999], bounds[bounds < 0.999]
        ladders = []
        for at, limit in enumerate([*limits, *-limits]):
            edges = np.sort(signals[:, at])[self.missing - ranks].clip(min=-2 * HUGE)
            # The last term covers the subtraction of the limit, in float32.
            edges += ROUNDING * (1 + np.abs(edges + limit)) + 1e-6 * np.abs(edges)
            ladders.append(Ladder(causes[at], share, 1 + at, edges, bounds))
        return ladders

    def _of_classes(self, reference: Reference, column: int) -> list[Ladder]:
        if reference.prediction is None:
            return []
        predicted = reference.prediction.numpy()[np.isfinite(reference.log_odds.numpy())]
        clear, share = predicted[predicted != TIED], CLASSES / (2 * self._groups)
        counts = np.bincount(clear % MAX_GROUPS, minlength=self._groups)
        unknown = self.missing + len(predicted) - len(clear)
        grouped = f" (modulo {MAX_GROUPS})" * (self._classes > MAX_GROUPS)
        ladders: list[Ladder] = []
        for way, found in (("more", counts), ("fewer", len(clear) - counts)):
            for group, count in enumerate(found.tolist()):
                cause, at = f"{way} predictions of class {group}{grouped}", column + len(ladders)
                ladders.append(self._fixed(cause, share, at, count + unknown, self.rows))
        return ladders

    def _fixed(self, cause: str, share: float, column: int, count: int, rows: int) -> Ladder:
        bounds = np.array([upper_bound(min(count, rows), rows, self._risk * share)])
        bounds = bounds[bounds < 0.999]
        return Ladder(cause, share, column, np.full(len(bounds), 0.5), bounds)


def _signals(msp: NDArray[np.floating], alarms: NDArray[np.float32]) -> NDArray[np.float64]:
    """Each signal, and then each negated. A level that is NaN fails its check, so it is high."""
    values = np.fmin(np.column_stack([msp, alarms]).astype(np.float64), HUGE).clip(min=-HUGE)
    return np.hstack([values, -values])


def _missing(reference: Reference, total: int, risk: float) -> int:
    """Among the first MAX_ROWS of all the rows in random order, by Hoeffding's inequality."""
    repeats = total - (len(reference.msp) if reference.fresh is None else int(reference.fresh))
    likely = MAX_ROWS * repeats / total + math.sqrt(MAX_ROWS * -math.log(risk) / 2)
    return repeats if total <= MAX_ROWS else min(repeats, math.ceil(likely))
