"""The shapes behind an evaluation's figures, small enough to store and to draw."""

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel

from layerproof.guard._judge import Judge
from layerproof.guard._outcomes import Outcomes
from layerproof.stats import risk_curve

POINTS, BINS = 100, 40


class Point(BaseModel, frozen=True):
    """What one threshold would do. Accuracy in use is 1 - error; 1 - coverage is set aside."""

    threshold: float
    coverage: float
    error: float
    msp_error: float
    """Of the top softmax value, at the same coverage."""


class Histogram(BaseModel, frozen=True):
    """Of scores. The first and the last bin also hold the few scores beyond them."""

    edges: tuple[float, ...] = ()
    right: tuple[int, ...] = ()
    wrong: tuple[int, ...] = ()


class Support(BaseModel, frozen=True):
    """A snapshot's mean SVscore, on right and on wrong predictions. None where there are none."""

    layer: str
    right: float | None
    wrong: float | None


def curve(rows: Outcomes, judge: Judge) -> tuple[Point, ...]:
    """From the strictest threshold to the loosest, with the checks in force."""
    eligible = rows[rows.eligible]
    if not len(ranked := np.sort(eligible.log_odds)):
        return ()
    own, msp = risk_curve(eligible.log_odds, eligible.right), risk_curve(rows.msp, rows.right)
    bars = np.unique(ranked[np.linspace(0, len(ranked), POINTS, endpoint=False).astype(int)])[::-1]
    counts = len(ranked) - np.searchsorted(ranked, bars)
    return tuple(
        Point(threshold=t, coverage=n / len(rows.label), error=own[n - 1], msp_error=msp[n - 1])
        for t, n in zip(_scores(bars, judge).tolist(), counts.tolist(), strict=True)
    )


def histogram(rows: Outcomes, judge: Judge) -> Histogram:
    scores = _scores(rows.log_odds, judge)
    low, high = (0, 1) if judge.scorer.bounded else np.quantile(scores, [0.002, 0.998])
    edges = np.linspace(low, max(high, low + 1e-3 * (1 + abs(low))), BINS + 1)
    right, wrong = (
        np.histogram(scores[chosen].clip(edges[0], edges[-1]), edges)[0].tolist()
        for chosen in (rows.right, ~rows.right)
    )
    return Histogram(edges=edges.tolist(), right=right, wrong=wrong)


def support(rows: Outcomes, judge: Judge) -> tuple[Support, ...]:
    right, wrong = (
        np.nan_to_num(rows.support[chosen]).mean(0).tolist()
        if chosen.any()
        else [None] * len(judge.layers)
        for chosen in (rows.right, ~rows.right)
    )
    return tuple(
        Support(layer=layer, right=a, wrong=b)
        for layer, a, b in zip(judge.layers, right, wrong, strict=True)
    )


def _scores(odds: NDArray[np.float64], judge: Judge) -> NDArray[np.float64]:
    return judge.scorer.score(torch.from_numpy(odds.copy())).numpy()
