"""A guard's evaluation in four charts. Their legends are in the page."""

import math
from functools import partial

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator

from layerproof.guard import Evaluation
from layerproof.report._svg import INK, SOFT, chart
from layerproof.report._words import showable

BLUE, RED, GREY, WASH = "#1f63b5", "#c2410c", "#8b95a3", "#eef1f5"
NOISY = 0.1
"""Below this coverage a single mistake is a large error, which should not set the scale."""
LONGEST_NAME, MAX_TICKS = 16, 12


def charts(evaluation: Evaluation, threshold: float, max_error: float | None) -> dict[str, Markup]:
    """Those that the evaluation has figures for."""
    found = {}
    if evaluation.curve:
        draw = partial(_risk, evaluation, max_error)
        found["risk"] = chart("risk", "Error against the share accepted", draw)
        draw = partial(_in_use, evaluation)
        found["use"] = chart("use", "Accuracy in use against the share set aside", draw)
    if evaluation.histogram.edges:
        draw = partial(_scores, evaluation, threshold)
        found["scores"] = chart("scores", "Scores of right and of wrong predictions", draw)
    if len(evaluation.support) > 1:
        draw = partial(_layers, evaluation)
        found["layers"] = chart("layers", "Each layer's support for the prediction", draw)
    return found


def _risk(evaluation: Evaluation, max_error: float | None, axes: Axes) -> None:
    coverage, error, msp = _curve(evaluation)
    axes.plot(coverage, msp, color=GREY, linestyle=(0, (3, 1.5)))
    axes.plot(coverage, error, color=BLUE)
    if max_error is not None:
        axes.axhline(max_error, color=RED, linewidth=1.2, linestyle=":")
    if (own := evaluation.guard).error is not None:
        _mark(axes, own.coverage, own.error)
    top = 1.1 * max(_worst(evaluation), max_error or 0, *msp[coverage >= NOISY])
    axes.set(xlim=(_start(evaluation), 1), ylim=(-0.02 * top, top))
    axes.set(xlabel="share accepted (coverage)", ylabel="error among accepted (risk)")
    _in_percent(axes)


def _in_use(evaluation: Evaluation, axes: Axes) -> None:
    coverage, error, _ = _curve(evaluation)
    axes.axhline(evaluation.accuracy, color=GREY, linewidth=1.2)
    axes.plot(1 - coverage, 1 - error, color=BLUE)
    if (own := evaluation.guard).error is not None:
        _mark(axes, 1 - own.coverage, 1 - own.error)
    depth = 1.1 * _worst(evaluation)
    axes.set(xlim=(0, 1 - _start(evaluation)), ylim=(1 - depth, 1 + 0.02 * depth))
    axes.set(xlabel="share set aside", ylabel="accuracy in use")
    _in_percent(axes)


def _scores(evaluation: Evaluation, threshold: float, axes: Axes) -> None:
    histogram = evaluation.histogram
    edges, widths = np.array(histogram.edges), np.diff(histogram.edges)
    for counts, sign, colour in ((histogram.right, 1, BLUE), (histogram.wrong, -1, RED)):
        shares = sign * np.array(counts) / max(sum(counts), 1)
        axes.bar(edges[:-1] + widths / 2, shares, 0.88 * widths, color=colour, linewidth=0)
    low, high = edges[0] - widths[0], edges[-1] + widths[0]
    axes.axvspan(low, np.clip(threshold, low, high), color=WASH, linewidth=0, zorder=0)
    axes.axhline(0, color=SOFT, linewidth=0.8)
    if low < threshold < high:
        axes.axvline(threshold, color=INK, linewidth=1.2)
    axes.set(xlim=(low, high), xlabel="score", ylabel="share of each kind")
    axes.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * abs(share):g}%"))


def _layers(evaluation: Evaluation, axes: Axes) -> None:
    support = evaluation.support
    axes.axhline(0.5, color=GREY, linewidth=1.2)
    for side, colour in (("right", BLUE), ("wrong", RED)):
        values = np.array([getattr(layer, side) for layer in support], float)
        axes.plot(values, color=colour, marker="o", markersize=5, clip_on=False)
    places = range(len(support) - 1, -1, -(len(support) // MAX_TICKS + 1))
    names = [_short(support[at].layer) for at in places]
    label = "layer"
    if len(set(names)) < len(names):
        names, label = [str(at + 1) for at in places], "layer, in order; the last is the output"
    crowded = len(names) * max(map(len, names)) > 50
    axes.set_xticks(places, names, rotation=30 * crowded, ha="right" if crowded else "center")
    axes.set(ylim=(0, 1), xlim=(-0.3, len(support) - 0.7), xlabel=label, ylabel="mean support")


def _curve(evaluation: Evaluation) -> np.ndarray:
    """(3, points), through the guard's own threshold."""
    points = {point.coverage: (point.error, point.msp_error) for point in evaluation.curve}
    if evaluation.guard.error is not None and evaluation.msp.error is not None:
        points[evaluation.guard.coverage] = evaluation.guard.error, evaluation.msp.error
    return np.array([(coverage, *errors) for coverage, errors in sorted(points.items())]).T


def _start(evaluation: Evaluation) -> float:
    """A round coverage, a little short of the first mistake and of the chosen threshold."""
    erring = [point.coverage for point in evaluation.curve if point.error or point.msp_error]
    first = min(evaluation.guard.coverage, min(erring, default=0))
    return max(0, math.floor(10 * first - 0.5) / 10)


def _worst(evaluation: Evaluation) -> float:
    errors = [point.error for point in evaluation.curve if point.coverage >= NOISY]
    return max(1 - evaluation.accuracy, evaluation.guard.error or 0, *errors) or 0.01


def _mark(axes: Axes, x: float, y: float) -> None:
    axes.plot(x, y, "o", color=INK, markersize=8, markeredgecolor="white", clip_on=False, zorder=5)


def _in_percent(axes: Axes) -> None:
    low, high = axes.get_ylim()
    ticks = MaxNLocator(7, steps=[1, 2, 5, 10]).tick_values(low, high)
    axes.set_yticks([tick for tick in np.round(ticks, 9) if max(low, 0) <= tick <= min(high, 1)])
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share + 0.0:g}%"))


def _short(name: str) -> str:
    name = " ".join(showable(name).split())
    return name if len(name) <= LONGEST_NAME else f"…{name[1 - LONGEST_NAME :]}"
