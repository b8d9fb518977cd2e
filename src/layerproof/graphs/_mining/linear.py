"""Sparse linear models of the quantities that are numbers."""

import math
import warnings

import numpy as np
from sklearn.linear_model import orthogonal_mp

from layerproof.graphs._graphs import Array
from layerproof.graphs._logic.formula import Sum, Total
from layerproof.graphs._mining.conditions import Miner

MAX_TERMS, MAX_COUNTS, ROWS_PER_TERM, MAX_WEIGHT = 6, 4, 15, 12


def sparse_fits(x: Array, y: Array) -> Array:
    """(fits, columns of x): weights by orthogonal matching pursuit, each with one more term."""
    if not (count := min(MAX_TERMS, int((np.ptp(x, axis=0) > 0).sum()), len(y) // ROWS_PER_TERM)):
        return np.zeros((0, x.shape[1]))
    spread = np.where(np.ptp(x, axis=0) > 0, x.std(0), 1) * math.sqrt(len(y))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It stops early, and says so, once nothing is left to fit.
        path = orthogonal_mp(
            (x - x.mean(0)) / spread, y - y.mean(), n_nonzero_coefs=count, return_path=True
        )
    return np.asarray(path.reshape(x.shape[1], -1).T / spread)


def tallies(miner: Miner, leads: Array, among: Array) -> list[Sum]:
    """Sums of counts, with small whole weights, that follow a class's lead in these rows.

    Pooling adds up what it finds, which thresholds on single counts can only approach in steps.
    """
    sums = {at: q for at, q in enumerate(miner.quantities) if isinstance(q, Sum)}
    counts = {
        at: q
        for at, q in sums.items()
        if len(q.terms) == 1 and isinstance(t := q.terms[0][0], Total) and t.kind == "count"
    }
    # How far a clear case leads says nothing about where the boundary is.
    limit = np.quantile(abs(leads[among]), 0.6)
    fits = sparse_fits(miner.values[among][:, list(counts)], leads[among].clip(-limit, limit))
    found = []
    for weights in fits[1:MAX_COUNTS:2]:
        whole = (weights * MAX_WEIGHT / (abs(weights).max() or 1)).round().astype(int)
        whole //= np.gcd.reduce(whole) or 1
        found.append(sum((q * int(w) for q, w in zip(counts.values(), whole, strict=True)), Sum()))
    return [tally for tally in found if len(tally.terms) > 1]
