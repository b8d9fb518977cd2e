"""Combinations of two or three neurons that are worth a condition.

Neurons of a layer are correlated, so a box around some points has corners far from any of them. A
bound on a few neurons together, weighted as the conclusion weighs them, cuts such corners off.
"""

import numpy as np

from layerproof.rules._rule import Array, to_step

TERMS = 3
TRIES, MOST = 24, 4
SPREADS = 2.5
"""About how many standard deviations from their mean the points end."""
SAMPLE = 500


def cutting_directions(
    points: Array, vertices: Array, slopes: Array, least_gain: float, random: np.random.Generator
) -> Array:
    """(K, width): each would win back a share `least_gain` of the fall to one of the vertices."""
    points = points[:SAMPLE]
    centre = points.mean(0)
    falls = slopes * (centre - vertices)
    which = random.integers(len(vertices), size=TRIES)
    directions = _aligned(points - centre, slopes[which], falls[which], random)
    sizes = abs(directions)
    ends = np.sort(directions @ points.T, 1)[:, -1 - len(points) // 100]
    beyond = (directions @ vertices.T - ends[:, None]).clip(0)
    # How much of each slope a multiple of the direction can stand in for.
    multiples = sizes @ abs(slopes).T / (sizes**2).sum(1, keepdims=True).clip(1e-300)
    shared = np.minimum(sizes[:, None] * multiples[..., None], abs(slopes))
    shared = (shared * (directions[:, None] * slopes < 0)).sum(2)
    gains = beyond * shared / sizes.sum(1, keepdims=True).clip(1e-300) / falls.sum(1).clip(1e-300)
    gains[np.count_nonzero(directions, 1) < 2] = 0
    chosen: list[int] = []
    while len(chosen) < MOST and gains[best := int(gains.sum(1).argmax())].max() > least_gain:
        chosen.append(best)
        gains = (gains - 2 * gains[best]).clip(0)
    found = directions[chosen]
    for at in zip(*found.nonzero(), strict=True):
        found[at] = to_step(found[at], abs(found[at]) / 10)
    return found


def _aligned(centred: Array, slopes: Array, falls: Array, random: np.random.Generator) -> Array:
    """Each slope on neurons that fall far to the vertex, but whose sum varies little."""
    covariance, everyone = centred.T @ centred / len(centred), np.arange(len(slopes))
    direction, cross = np.zeros((2, *slopes.shape))
    variance, found = np.zeros((len(slopes), 1)), []
    for term in range(min(TERMS, slopes.shape[1])):
        grown = variance + 2 * slopes * cross + slopes**2 * covariance.diagonal()
        scores = (
            falls - SPREADS * grown.clip(0) ** 0.5 if term else falls * random.random(falls.shape)
        )
        at = np.where(direction == 0, scores, -np.inf).argmax(1)
        direction[everyone, at] = -slopes[everyone, at]
        variance = grown[everyone, at, None]
        cross += slopes[everyone, at, None] * covariance[at]
        found.append(direction / abs(direction).max(1, keepdims=True).clip(1e-300))
    return np.vstack(found[1:] or found)
