"""Do without a bound on an input when going further can only make the facts harder to satisfy."""

import math
from fractions import Fraction

import numpy as np

from layerproof.graphs._graphs import Array
from layerproof.graphs._logic.formula import Compare, Output, walk
from layerproof.graphs._proof.abstraction import Abstraction
from layerproof.graphs._proof.boxes import dense
from layerproof.network import Affine

MAX_PRODUCTS = 50_000
_rational = np.vectorize(Fraction, otypes=[object])


def pin_unbounded(abstraction: Abstraction) -> bool:
    """Fix each input with an infinite end at its other end. False if a solution could be lost.

    The facts are `and` and `or` over sums that must be at most 0. If no sum can fall as an input
    moves away from its finite end, then moving it back keeps every solution. The slopes are bounded
    in rationals, with each ReLU's anywhere in [0, 1].
    """
    network, free = abstraction.network, abstraction.inputs
    ends = list(zip(free.lower, free.upper, strict=True))
    loose = [at for at, pair in enumerate(ends) if not all(map(math.isfinite, pair))]
    affines = [*(layer.pre for layer in network.layers), network.output]
    if (
        len(loose) * sum(math.prod(t.shape) for a in affines for t in a.terms.values())
        > MAX_PRODUCTS
    ):
        return False
    unit = _rational(np.eye(network.input_size)[:, loose])
    slopes = [(unit, unit)]
    for affine in affines[:-1]:
        low, high = _slopes(affine, slopes)
        slopes.append((np.minimum(low, 0), np.maximum(high, 0)))
    for compare in (part for part in walk(abstraction.plain) if isinstance(part, Compare)):
        weights = np.zeros((1, network.output.size))
        for term, weight in compare.sum.terms:
            if isinstance(term, Output):
                weights[0, term.column] = weight
        exact = all(Fraction(float(weight)) == weight for _, weight in compare.sum.terms)
        low, high = _slopes(network.output.mapped(weights, inexact=not exact), slopes)
        for at, least, most in zip(loose, low[0], high[0], strict=True):
            if (ends[at][1] == math.inf and least < 0) or (ends[at][0] == -math.inf and most > 0):
                return False
    for at in loose:
        free.lower[at] = free.upper[at] = next(filter(math.isfinite, (*ends[at], 0.0)))
    return True


def _slopes(affine: Affine, slopes: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    low = high = np.zeros((affine.size, slopes[0][0].shape[1]), object)
    for source, term in affine.terms.items():
        weights = _rational(dense(term))[:, :, None]
        error = _rational(dense(affine.term_errors.get(source, 0 * term)))[:, :, None]
        corners = np.array(
            [w * s for w in (weights - error, weights + error) for s in slopes[source]]
        )
        low, high = low + corners.min(0).sum(1), high + corners.max(0).sum(1)
    return low, high
