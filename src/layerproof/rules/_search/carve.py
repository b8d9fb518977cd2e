"""Carve a provable polytope out of some points of a layer.

The polytope starts as their bounding box. While the attack finds a vertex at which the conclusion
fails, its multipliers tell which ceilings are to blame. Those come down past the fewest points that
will do (peeling, as in Friedman and Fisher's PRIM), or a new condition cuts the vertex off. Then
every ceiling is raised, and lowered again only as far as the attack demands, so that the rule also
holds for points that were not seen. The verifier has the last word, and its witnesses are fed back.
"""

import math
import time
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from layerproof.rules._prover import Prover
from layerproof.rules._rule import Array, Conclusion, Condition, Conditions, to_step
from layerproof.rules._search.directions import cutting_directions
from layerproof.rules._search.vertices import STARTS, Polytope, Vertices
from layerproof.rules._surface import Surface

ROUNDS, CLEAN_ROUNDS, MAX_IDLE = 250, 3, 15
"""In all; without a failing vertex before the next step; before an unused condition goes."""
PEEL, PEEL_BESIDE_CUTS = 0.05, 0.01
"""The largest share of the points that one round gives up."""
RAISE = 1.0
"""As a share of the points' extent."""
LEAST_KEPT = 0.03
"""With a smaller share of the points left, a start from fewer would have done better."""
PROOF_SECONDS, MAX_WITNESSES = 3.0, 10


@dataclass(frozen=True)
class Style:
    slack: float
    """The share of the points' typical excess that the attack insists on. It shortens the proof."""
    least_gain: float


class Carving:
    def __init__(
        self,
        prover: Prover,
        surface: Surface,
        points: Array,
        spread: Array,
        style: Style,
        random: np.random.Generator,
    ) -> None:
        """`spread` is each neuron's usual size, for those that these points do not vary."""
        self._prover, self._surface, self._style, self._random = prover, surface, style, random
        self._polytope, self._spread = Polytope(surface, random), spread
        excess, width = surface.excess(points), points.shape[1]
        self._need = style.slack * max(float(np.median(excess)), 0) + 2 * prover.margin
        self._points, self._box = points[excess > self._need], 2 * width
        self._directions = np.vstack([np.eye(width), -np.eye(width)])
        self._heights = self._directions @ self._points.T
        self._limits = np.concatenate([prover.reach[1], -prover.reach[0]])
        self._raised, self._idle = np.zeros((2, self._box))

    def run(self, conclusion: Conclusion, deadline: float) -> Conditions | None:
        """Proved conditions, if any are found."""
        clean, raised, earlier, witnesses = 0, False, self._points[:0], 0
        fewest = max(1, LEAST_KEPT * len(self._points))
        for _ in range(ROUNDS):
            if len(self._points) < fewest or (left := deadline - time.monotonic()) < 0:
                return None
            if not clean:
                self._polytope.set(self._directions[self._box :], self._ceiling())
            vertices = self._polytope.attack(self._points, earlier)
            self._idle[(vertices.multipliers[vertices.excess < 3 * self._need] > 0).any(0)] = 0
            vertices = vertices.take(vertices.excess < 0.7 * self._need)
            clean, earlier = 0 if len(vertices.points) else clean + 1, self._points[:0]
            if 0 < clean < CLEAN_ROUNDS:
                continue
            if clean and not raised:
                clean, raised, self._raised = 0, True, RAISE * self._extents()
                continue
            if clean:
                conditions = self._conditions()
                result = self._prover.on_tail(conditions, conclusion, min(left, PROOF_SECONDS))
                if result.witness is None or (witnesses := witnesses + 1) > MAX_WITNESSES:
                    return conditions if result.status == "unsat" else None
                # The attack is blind there, so each witness is taken to fail by more than the last.
                clean, vertices = 0, self._polytope.descend(result.witness.inputs[None])
                worse = np.minimum(vertices.excess, self._need * (1 - 2.0**witnesses))
                vertices = vertices._replace(excess=worse)
            earlier = self._random.permutation(vertices.points)[: STARTS * 3 // 4]
            if len((vertices := self._lower(vertices)).points):
                self._reshape(vertices)
        return None

    def _ceiling(self) -> Array:
        ceiling = self._heights.max(1) + self._raised
        ceiling[: self._box] = np.minimum(ceiling[: self._box], self._limits)
        return np.asarray(ceiling)

    def _extents(self) -> Array:
        return np.asarray(
            np.ptp(self._heights, axis=1) + 0.1 * abs(self._directions) @ self._spread
        )

    def _conditions(self) -> Conditions:
        """Rounded down where a ceiling was raised, and else up with more digits."""
        tops, bounds = self._heights.max(1), dict[bytes, float]()
        rows = zip(
            self._directions + 0.0, tops, self._ceiling(), self._extents() / 100, strict=True
        )
        for at, (direction, top, ceiling, step) in enumerate(rows):
            down = to_step(ceiling, step, math.floor)
            bound = down if down >= top else to_step(top, step / 100, math.ceil)
            if at >= self._box or max(ceiling, bound) < self._limits[at]:
                key = direction.tobytes()
                bounds[key] = min(bound, bounds.get(key, bound))
        found = (Condition.at_most(np.frombuffer(key), bound) for key, bound in bounds.items())
        return tuple(sorted(found, key=lambda each: (len(each.neurons), each.neurons)))

    def _deficits(self, vertices: Vertices) -> Array:
        return np.asarray((self._need - vertices.excess).clip(0.3 * self._need))

    def _lower(self, vertices: Vertices) -> Vertices:
        """Take back what was raised. Returns the vertices for which that is not enough."""
        self._raised = start = (self._ceiling() - self._heights.max(1)).clip(0)
        deficits = self._deficits(vertices)
        for multipliers, deficit in zip(vertices.multipliers, deficits, strict=True):
            left = deficit - multipliers @ (start - self._raised)
            if left > 0 and (room := multipliers @ self._raised) > 0:
                self._raised = self._raised * np.where(multipliers, max(1 - left / room, 0), 1)
        return vertices.take(vertices.multipliers @ start < 0.7 * deficits)

    def _reshape(self, vertices: Vertices) -> None:
        slopes = self._surface.slope(self._surface.run(vertices.points))
        gain = self._style.least_gain
        cuts = cutting_directions(self._points, vertices.points, slopes, gain, self._random)
        deficits = self._deficits(vertices)
        shares, most = deficits / deficits.sum(), PEEL_BESIDE_CUTS if len(cuts) else PEEL
        kept = self._peeled(shares @ vertices.multipliers, shares @ deficits, most)
        self._idle[(vertices.multipliers > 0).any(0)] = self._idle[: self._box] = 0
        used, fresh = self._idle < MAX_IDLE, np.zeros(len(cuts))
        self._points = self._points[kept]
        self._directions = np.vstack([self._directions[used], cuts])
        self._heights = np.vstack([self._heights[used].compress(kept, 1), cuts @ self._points.T])
        self._raised = np.append(self._raised[used], fresh)
        self._idle = np.append(self._idle[used] + 1, fresh)

    def _peeled(self, multipliers: Array, deficit: float, most: float) -> NDArray[np.bool_]:
        """Which points stay. Each ceiling comes down while each point given up earns a price."""
        count, active = len(self._points), np.flatnonzero(multipliers)
        ranks = np.unique(np.geomspace(1, 1 + 0.3 * count, 12).astype(int) - 1)
        heights = self._heights[active]
        tops = np.sort(heights, 1)[:, -1 - ranks]
        gains = (tops[:, :1] - tops) * multipliers[active, None]
        if not gains.any():  # The blame is unclear, so a quarter goes, those furthest out first.
            distances = abs(self._points - self._points[0]) @ (1 / self._spread.clip(1e-30))
            return np.asarray(distances.argsort().argsort() < count * 3 // 4)
        prices = (gains[:, 1:] / ranks[1:]).max() * 0.99 * 0.7 ** np.arange(30)
        depths = (gains - prices[:, None, None] * ranks).argmax(2)
        each = np.arange(len(active))
        enough = (gains[each, depths].sum(1) >= 1.1 * deficit) | (
            ranks[depths].sum(1) >= most * count
        )
        depth = depths[enough.argmax() if enough.any() else -1]
        return np.asarray((heights <= tops[each, depth, None]).all(0))
