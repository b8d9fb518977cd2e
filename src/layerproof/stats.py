"""Exact binomial bounds, and measures of how well a score ranks mistakes last."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special


def binomial_tail(events: ArrayLike, trials: ArrayLike, rate: float) -> NDArray[np.float64]:
    """The chance of at most this many events, were their true rate `rate`."""
    return np.asarray(special.bdtr(events, trials, rate))


def lower_bound(events: int, trials: int, risk: float) -> float:
    """Clopper-Pearson: the true rate is below this with probability at most `risk`."""
    return float(special.betaincinv(events, trials - events + 1, risk)) if events else 0.0


def upper_bound(events: int, trials: int, risk: float) -> float:
    """Clopper-Pearson: the true rate is above this with probability at most `risk`."""
    return 1 - lower_bound(trials - events, trials, risk)


def events_allowed(trials: int, rate: float, risk: float) -> int:
    """The most events that still show the true rate to be at most `rate`; -1 if none would."""
    counts = np.arange(math.ceil(trials * rate) + 1).clip(max=trials)
    return int((binomial_tail(counts, trials, rate) <= risk).sum()) - 1


def trials_needed(rate: float, risk: float, events: int = 0) -> int:
    """The fewest trials in which this many events show the true rate to be at most `rate`."""
    low, high = events, events + 1
    while _too_few(events, high, rate, risk):
        low, high = high, 2 * high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if _too_few(events, middle, rate, risk) else (low, middle)
    return high


def _too_few(events: int, trials: int, rate: float, risk: float) -> bool:
    return bool(special.betaincc(events + 1, trials - events, rate) > risk)


def auroc(scores: NDArray[np.floating], right: NDArray[np.bool_]) -> float | None:
    """The chance that a right prediction outscores a wrong one, ties counting half.

    None unless there are both right and wrong predictions.
    """
    good, bad = scores[right], np.sort(scores[~right])
    if not len(good) or not len(bad):
        return None
    below = np.searchsorted(bad, good, "left") + np.searchsorted(bad, good, "right")
    return float(below.mean() / (2 * len(bad)))


def risk_curve(scores: NDArray[np.floating], right: NDArray[np.bool_]) -> NDArray[np.float64]:
    """The error among the k best-scored rows, for k from 1. Tied rows share their mistakes."""
    _, group, sizes = np.unique(-scores, return_inverse=True, return_counts=True)
    mistakes = np.repeat(np.bincount(group, weights=~right) / sizes, sizes)
    return np.asarray(mistakes.cumsum() / np.arange(1, len(scores) + 1))
