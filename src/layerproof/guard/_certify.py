"""Choose a threshold that keeps the user's promises, by Learn-then-Test (Angelopoulos et al. 2021).

The score and every other check must be fixed before the rows given here are seen.

`max_error`. Rank the rows by score. The mistakes among the best k are binomial, which gives an
exact p-value for "the error above this threshold exceeds max_error". A few starting ranks, which
depend on the number of rows alone, share the risk. From each we walk down the ranks until a test
fails; a walk that reaches the next start hands its share on.

Why that is valid although the thresholds come from the same rows: a walk certifies a bad threshold
only if it starts at one, or passes a threshold whose true error is exactly max_error. In the first
case, given the start's score, the rows above it are a fresh sample. In the second, given how many
rows lie between such crossings, their mistakes are binomial at max_error. Each start is in one
case or the other, so the shares add up to the risk. Ties are broken at random for the walk, and
the threshold is put between two distinct scores, past a start.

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
ROUND_RATES = [
    step * 10.0**power for power in range(-7, 0) for step in (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8)
]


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


def certify(rows: Outcomes, request: Request, classes: Classes, seed: int) -> float:
    """The lowest certified threshold. Inputs that score at least this are accepted."""
    floor = max(
        (
            _miss_floor(rows, at, rate, request.risk, classes)
            for at, rate in request.max_miss.items()
        ),
        default=-math.inf,
    )
    scores, wrong = rows.score[rows.eligible].astype(np.float64), ~rows.right[rows.eligible]
    order = np.lexsort((np.random.default_rng(seed).random(len(scores)), -scores))
    scores, mistakes = scores[order], wrong[order].cumsum()
    # Entry k - 1 stands for accepting the best k rows. Halfway to the next row, rounding in a
    # later run of the model moves no row across.
    below = np.append(scores[1:], -math.inf)
    thresholds = np.append(
        np.maximum((scores + below) / 2, np.nextafter(below, math.inf))[:-1], scores[-1:]
    )
    usable = (scores > below) & (thresholds > floor)
    if request.max_error is None:
        if not usable.any():
            raise CertificationError("no threshold that meets --max-miss accepts any input")
        return float(thresholds[usable][-1])
    certified = usable & _walk(mistakes, request.max_error, request.risk)
    if not certified.any():
        raise CertificationError(_advice(mistakes, usable, request, len(rows.score)))
    return float(thresholds[certified][-1])


def _walk(mistakes: NDArray[np.int64], rate: float, risk: float) -> NDArray[np.bool_]:
    """Which numbers of accepted rows are certified, given the running count of mistakes."""
    tails = binomial_tail(mistakes, np.arange(1, len(mistakes) + 1), rate)
    certified = np.zeros(len(mistakes), bool)
    starts = [rank - 1 for rank in _starts(len(mistakes), rate, risk)]
    carried = 0.0
    for start, stop in zip(starts, [*starts[1:], len(mistakes)], strict=False):
        level = carried + risk / len(starts)
        passed = np.logical_and.accumulate(tails[start:stop] <= level)
        certified[start:stop] = passed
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
            f"calibration rows of that class, and there are {count}{best}"
        )
    missed = np.sort(rows.score[members & rows.eligible & ~rows.right])[::-1]
    if len(missed) <= allowed:
        return -math.inf
    # A hair above, so that rounding in a later run does not let that input's like through.
    return float(missed[allowed]) + 1e-6 * abs(float(missed[allowed]))


def _advice(
    mistakes: NDArray[np.int64], usable: NDArray[np.bool_], request: Request, rows: int
) -> str:
    """Why `max_error` was refused: the rate that these rows allow, and the rows that it needs."""
    rate, risk = request.max_error or 0.0, request.risk
    together = " together with --max-miss" if request.max_miss else ""
    parts = [f"no threshold can certify max_error {rate:g}{together} on {rows} calibration rows."]
    for other in ROUND_RATES:
        if other > rate and (certified := usable & _walk(mistakes, other, risk)).any():
            share = (certified.nonzero()[0][-1] + 1) / rows
            parts.append(f"They can certify {other:.2g}, accepting {share:.0%} of inputs.")
            break
    fewest = trials_needed(rate, risk) + 1
    if len(mistakes) < fewest:
        parts.append(f"{rate:g} needs at least {fewest} accepted rows, even with no mistakes.")
    elif (scale := _scale_needed(mistakes, usable, rate, risk / MAX_STARTS)) is not None:
        parts.append(f"{rate:g} needs roughly {math.ceil(scale * rows / 100) * 100} rows.")
    else:
        parts.append("Even the best-scored inputs are wrong too often, so more rows may not help.")
    return " ".join(parts)


def _scale_needed(
    mistakes: NDArray[np.int64], usable: NDArray[np.bool_], rate: float, risk: float
) -> float | None:
    """How many times as many rows would do, if their mistakes fell as these do."""
    ranks = usable.nonzero()[0] + 1
    for scale in (1.5, 2, 3, 5, 10, 20, 50, 100):
        # Half a mistake more, since a short run without any proves little.
        trials = (ranks * scale).astype(np.int64)
        expected = np.ceil((mistakes[ranks - 1] + 0.5) * scale).clip(max=trials)
        tails = binomial_tail(expected, trials, rate)
        if (tails <= risk).any():
            return scale
    return None
