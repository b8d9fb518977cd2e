"""Conclusions about an output that is a number."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import torch

from layerproof.graphs._graphs import Array
from layerproof.graphs._logic import formula as logic
from layerproof.graphs._logic.formula import (
    EDGE,
    NEIGHBOUR,
    SELF,
    Compare,
    Formula,
    Output,
    Read,
    Sum,
)
from layerproof.graphs._mining.conditions import Miner, Quantity
from layerproof.graphs._mining.linear import sparse_fits
from layerproof.graphs._mining.local import Sample
from layerproof.graphs._model import GraphModel

NAMES = {"n0": SELF, "n1": NEIGHBOUR, "e0": EDGE}
MIN_SHARE, MIN_MATCHES, MAX_LAWS, MAX_INPUTS = 0.08, 10, 3, 48
ROUNDING = 2e-5
"""Of the outputs' size: the least tolerance, which leaves room for a proof's margin."""


@dataclass(frozen=True)
class Law:
    """One linear piece of the model on a node with one neighbour, or none."""

    value: Sum
    tolerance: Fraction


def laws(found: Sample, model: GraphModel, output: int) -> list[Law]:
    """The commonest pieces, told apart by the model's gradient."""
    reads = list(found.features(range(model.widths[0]), range(model.widths[1])))
    if (
        len(reads) > MAX_INPUTS
        or found.matched < MIN_MATCHES
        or (slopes := _slopes(found, model, output, reads)) is None
    ):
        return []
    x = np.array([found.run.value(Sum.of(read), found.rows) for read in reads]).T
    # A trained model follows its laws only on features like those that it has seen.
    x, y, slopes = (
        x[: found.matched],
        found.outputs[: found.matched, output],
        slopes[: found.matched],
    )
    slopes = slopes * (np.ptp(x, axis=0) > 0)
    step = np.quantile(abs(slopes).max(1), 0.9) / 2 or 1
    pieces, counts = np.unique(
        (slopes / step).round(), axis=0, return_inverse=True, return_counts=True
    )[1:]
    result = []
    for piece in np.argsort(-counts, kind="stable")[:MAX_LAWS]:
        if (own := pieces.ravel() == piece).mean() >= MIN_SHARE:
            weights, constant, tolerance = _short(
                np.median(slopes[own], 0), x[own], y[own], 0.99, abs(y).max()
            )
            terms = (
                (Read(NAMES[r.owner], r.column, r.edge), w)
                for r, w in zip(reads, weights, strict=True)
                if w
            )
            if tolerance < y.std() / 4:
                result.append(Law(Sum(tuple(terms), constant), tolerance))
    return result


def boundaries(found: Sequence[Law]) -> Iterator[Quantity]:
    """Two pieces of a continuous function meet where they are equal."""
    for one, other in itertools.combinations(
        sorted(found, key=lambda law: -len(law.value.terms)), 2
    ):
        for operator in ("<=", "<", ">=", ">") if (gap := one.value - other.value).terms else ():
            test = Compare(gap, operator)
            yield logic.Count(SELF, test) if _is_sent(gap) else test


def claims(law: Law, output: int) -> tuple[Formula, Formula, Formula]:
    """That the output equals the law, is at most it, and is at least it."""
    gap, room = Sum.of(Output(output)) - law.value, Sum.of(law.tolerance)
    equal, below, above = (
        Compare(gap, "=", law.tolerance),
        Compare(gap - room, "<="),
        Compare(gap + room, ">="),
    )
    if _is_sent(gap):
        return logic.Count(SELF, equal), logic.for_all(SELF, below), logic.for_all(SELF, above)
    return equal, below, above


def deviation(miner: Miner, y: Array, output: int, base: Sum) -> Formula | None:
    """The output as its value on the substructure, `base`, plus a linear model of the rest."""
    usable = [at for at, quantity in enumerate(miner.quantities) if isinstance(quantity, Sum)]
    x, rest = (
        miner.values[:, usable] if usable else np.zeros((len(y), 0)),
        y - miner.run.value(base, miner.rows),
    )
    fits = [_short(weights, x, rest, 0.95, abs(y).max()) for weights in sparse_fits(x, rest)]
    if not fits or (best := min(fit[2] for fit in fits)) > y.std():
        return None
    weights, constant, tolerance = next(fit for fit in fits if fit[2] <= best * Fraction(11, 10))
    value = base + Sum.of(constant)
    for at, weight in zip(usable, weights, strict=True):
        value += miner.quantities[at] * weight  # type: ignore[operator]
    return Compare(Sum.of(Output(output)) - value, "=", tolerance)


def sides(y: Array, output: int) -> Iterator[Formula]:
    """That the output is among the lower or the higher third."""
    for share, operator in ((1 / 3, "<="), (2 / 3, ">=")):
        if np.ptp(y) > 0:
            limit = round(Fraction(np.quantile(y, share)), 1 - math.floor(math.log10(y.std())))
            yield logic.compare(Output(output), operator, limit)


def _is_sent(total: Sum) -> bool:
    return bool(logic.free(total) & {NEIGHBOUR, EDGE})


def _slopes(found: Sample, model: GraphModel, output: int, reads: Sequence[Read]) -> Array | None:
    graphs = found.run.graphs
    with torch.inference_mode(False), torch.enable_grad(), model.exactly():
        x, edge_index, edges, batch = model.tensors(graphs)
        given = x.requires_grad_(), edges.requires_grad_()
        scores = model.scores(x.clone(), edge_index, edges.clone(), batch, len(graphs))
        total = model.finish(scores)[model.tensor(found.rows[""]), output].sum()
        try:
            slopes = torch.autograd.grad(total, given, materialize_grads=True)
        except RuntimeError:
            return None
    tables = [table.numpy(force=True) for table in slopes]
    return np.array([tables[read.edge][found.rows[read.owner], read.column] for read in reads]).T


def _short(
    weights: Array, x: Array, y: Array, share: float, size: float
) -> tuple[list[Fraction], Fraction, Fraction]:
    """Weights and a constant as short as fit nearly as well, and a tolerance for `share`."""
    floor, fits = 10 ** math.ceil(math.log10(ROUNDING * size or 1e-6)), []
    first = -math.ceil(math.log10(abs(weights).max() or 1))
    for digits in range(first, first + 6):
        short = [round(Fraction(float(weight)), digits) for weight in weights]
        rest = y - x @ np.array(short, float)
        spread = max(float(np.quantile(abs(rest - np.median(rest)), share)), floor)
        constant = round(Fraction(np.median(rest)), -math.floor(math.log10(spread)))
        fits.append(
            (short, constant, max(float(np.quantile(abs(rest - float(constant)), share)), floor))
        )
    short, constant, error = next(
        fit for fit in fits if fit[2] <= 1.25 * min(fit[2] for fit in fits)
    )
    unit = Fraction(10) ** math.floor(math.log10(error) + 1e-9)
    return short, constant, unit * math.ceil(error / unit - 1e-9)
