"""A sequential test: bet that some ladder's events are more frequent than their bounds allow.

A ladder's bounds cut [0, 1] into masses p. A bet names other masses q, and multiplies its wealth by
q / p for the rung on which an input falls. That factor has mean 1 if every bound is met exactly. It
grows towards the rarer events, so its mean is at most 1 whenever the bounds hold.

A capital of 1 is shared among the bets, and among all the steps at which a change might begin. All
those accounts, with the capital not yet staked, sum to a nonnegative supermartingale. By Ville's
inequality it ever reaches 1 / risk with probability at most `risk`. We keep only each bet's richest
account, which is less. A step's factor is a product, so the order of its rows cannot matter.

Logarithms are rounded down to whole units. Their sums are then exact, however rows are batched.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import special

from layerproof.guard._monitor.ladders import Ladder

STEP = 10
"""The rows between two looks at the wealth."""
UNITS = 2.0**16
"""In one nat."""
PATIENCE = 20_000
"""The capital that is unstaked after n rows is 1 / (1 + ln(1 + n / PATIENCE))."""
CHANGES = np.array(
    [
        *((1, shift) for shift in (0.08, 0.2, 0.4, 0.8, 1.6, 3.2, 6)),
        *((share, shift) for share in (0.03, 0.1, 0.3) for shift in (2, 3, 6)),
    ]
)
"""What the bets expect: that in this share of the inputs, each event's log-odds rise so far."""


class Bets:
    """While the ladders' bounds hold, it ever raises its alarm with probability at most `risk`."""

    def __init__(self, ladders: Sequence[Ladder], risk: float) -> None:
        self._causes, self._goal = [ladder.cause for ladder in ladders], -math.log(risk)
        self._gains = _gains(ladders)
        self._shares = np.log([ladder.share / len(CHANGES) for ladder in ladders for _ in CHANGES])
        self.wealth = np.full(len(self._shares), -np.inf)
        """Of each bet's richest account, in logarithmic units."""
        self.pending = np.zeros(len(self._gains), np.int64)
        """The tally of the rows since the last step."""
        self.settled = 0
        """How many rows came before those."""
        self.cause: str | None = None
        """Set by the alarm, for good."""

    @property
    def evidence(self) -> float:
        return max(0.0, float(self._total(self.wealth)) / self._goal)

    @property
    def due(self) -> int:
        """How many more rows complete a step."""
        return STEP - int(self.pending[0])

    def follow(self, events: NDArray[np.bool_]) -> int | None:
        """Take rows in order. If they raise the alarm, return how many of them that took."""
        first = self.due
        if len(events) < first:
            self.pending += tally(events)
            return None
        end = len(events) - (len(events) - first) % STEP
        tallies = np.full((1 + (end - first) // STEP, len(self.pending)), STEP)
        tallies[0] = self.pending + tally(events[:first])
        tallies[1:, 1:] = events[first:end].reshape(-1, STEP, events.shape[1]).sum(1, np.uint8)
        self.pending = tally(events[end:])
        step = self._settle(tallies)
        return None if step is None else first + STEP * step

    def leap(self, counts: NDArray[np.int64]) -> bool:
        """Take a tally of rows as one step. Return whether it raised the alarm."""
        tallies, self.pending = (self.pending + counts)[None], np.zeros_like(self.pending)
        return self._settle(tallies) is not None

    def _settle(self, tallies: NDArray[np.int64]) -> int | None:
        sizes = tallies[:, 0]
        stakes = _stakes(self.settled + sizes.cumsum() - sizes, sizes)
        gains = tallies.astype(np.float64) @ self._gains
        wealth = gains.cumsum(0)
        # w[t] = max(w[t - 1], stake[t]) + gain[t], unrolled.
        best = stakes[:, None] + gains - wealth
        best[0] = np.maximum(best[0], self.wealth)
        wealth += np.maximum.accumulate(best)
        self.wealth, self.settled = wealth[-1].copy(), self.settled + int(sizes.sum())
        if self.cause is None:
            # The shares sum to 1 at most, so the total is no more than the richest bet's.
            for step in np.flatnonzero(wealth.max(1) >= self._goal * UNITS).tolist():
                if self._total(wealth[step]) >= self._goal:
                    richest = (wealth[step] / UNITS + self._shares).argmax()
                    self.cause = self._causes[richest // len(CHANGES)]
                    return int(step)
        return None

    def _total(self, wealth: NDArray[np.float64]) -> np.float64:
        return np.float64(np.logaddexp.reduce(wealth / UNITS + self._shares))


def tally(events: NDArray[np.bool_]) -> NDArray[np.int64]:
    """The number of rows, and then the number in each event."""
    return np.concatenate([[len(events)], events.sum(0)])


def _stakes(starts: NDArray[np.int64], sizes: NDArray[np.int64]) -> NDArray[np.float64]:
    """The fall in the unstaked capital over each step, in a form that does not cancel."""
    before, after = (1 + np.log1p(rows / PATIENCE) for rows in (starts, starts + sizes))
    fall = np.log1p(sizes / (PATIENCE + starts)) / (before * after)
    return np.asarray(np.floor(UNITS * np.log(fall)))


def _gains(ladders: Sequence[Ladder]) -> NDArray[np.float64]:
    """(1 + events, bets): what a row adds to each bet's log wealth, and each of its events."""
    share, shift = CHANGES.T
    gains = np.zeros((1 + sum(len(one.bounds) for one in ladders), len(ladders), len(CHANGES)))
    row = 1
    for at, ladder in enumerate(ladders):
        edges = np.array([0, *ladder.bounds, 1])[:, None]
        moved = np.diff(special.expit(special.logit(edges) + shift), axis=0)
        logs = np.floor(UNITS * np.log(1 - share + share * moved / np.diff(edges, axis=0)))
        gains[0, at], gains[row : row + len(logs) - 1, at] = logs[-1], -np.diff(logs, axis=0)
        row += len(logs) - 1
    return gains.reshape(len(gains), -1)
