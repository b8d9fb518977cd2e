"""Prove boxes of inputs piece by piece, on all cores, and never the same piece twice."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from layerproof.parallel import Workers
from layerproof.rules._prover import Prover
from layerproof.rules._rule import Array, Conclusion
from layerproof.rules._search.task import in_parallel
from layerproof.verify import inputs

PIECE_SECONDS, PATIENCE = 0.4, 6.0
"""What a piece should take, and the most seconds that it may."""
MAX_PIECES, RETRY_PIECES, PROBES = 256, 8, 4
SMALL_SHARE = 0.05
"""A proved part of a box that is smaller is not worth cutting out."""


@dataclass
class Outcome:
    """The box is proved if nothing stood in the way."""

    proved: bool = False
    witnesses: list[Array] = field(default_factory=list)
    hard: list[Array] = field(default_factory=list)
    """Pieces that were given up."""


class Atlas:
    """The closed boxes (2, inputs) in which one conclusion is proved."""

    def __init__(self, prover: Prover, conclusion: Conclusion, workers: Workers) -> None:
        self._prover, self._conclusion, self._workers = prover, conclusion, workers
        self._proved = np.zeros((0, *prover.region.ends.shape))
        self._scale = np.ptp(prover.region.ends, axis=0).clip(1e-300)
        self._spent = np.zeros(2)
        """Seconds and volume, of the latest pieces mostly."""
        self._rate = 0.0
        """Seconds that the whole region would take."""

    def prove(self, box: Array, deadline: float, retries: float) -> Outcome:
        """Ends at the first witness. A piece that times out is cut up and tried `retries` times."""
        outcome = Outcome()
        if not self._rate:
            self._probe(box, deadline)
        waiting = [(piece, 0) for part in self.missing(box) for piece in self._pieces(part)]
        while waiting and not (outcome.witnesses or outcome.hard):
            jobs, waiting, unanswered = waiting, [], len(waiting)
            # Where all is quick, starting workers would take longer than the work.
            quick = self._rate * sum(self._volume(piece) for piece, _ in jobs) < PIECE_SECONDS / 4
            for at, (status, witness, seconds) in in_parallel(
                lambda job, end: self._decide(job[0], min(end, time.monotonic() + PATIENCE)),
                jobs,
                Workers(1) if quick else self._workers,
                deadline,
            ):
                (piece, tries), unanswered = jobs[at], unanswered - 1
                self._note(piece, status, seconds)
                if witness is not None:
                    outcome.witnesses.append(witness)
                    break
                if status == "timed-out" and tries < retries:
                    waiting += [(part, tries + 1) for part in self._cut(piece, RETRY_PIECES)]
                elif status != "unsat":
                    outcome.hard.append(piece)
            if unanswered or time.monotonic() > deadline:
                return Outcome(False, outcome.witnesses)
        outcome.proved = not (waiting or outcome.witnesses or outcome.hard)
        if outcome.proved:
            inner = ((box[0] <= self._proved[:, 0]) & (self._proved[:, 1] <= box[1])).all(1)
            self._proved = np.concatenate([self._proved[~inner], box[None]])
        return outcome

    def missing(
        self, box: Array, proved: Array | None = None, least: float = SMALL_SHARE
    ) -> Iterator[Array]:
        """Boxes that cover what is not yet proved of this one."""
        proved = self._proved if proved is None else proved
        lower, upper = np.maximum(proved[:, 0], box[0]), np.minimum(proved[:, 1], box[1])
        widths = box[1] - box[0]
        shares = np.where(widths > 0, (upper - lower).clip(0) / widths.clip(1e-300), lower <= upper)
        overlaps: NDArray[np.float64] = shares.prod(1)
        if overlaps.sum() <= least:
            yield box
            return
        best, rest, proved = overlaps.argmax(), box.copy(), proved[overlaps > 0]
        for at in np.argsort(shares[best]):
            for side, face in enumerate((lower[best, at], upper[best, at])):
                if face != rest[side, at]:
                    slab = rest.copy()
                    slab[1 - side, at] = rest[side, at] = face
                    yield from self.missing(slab, proved, least)

    def _volume(self, box: Array) -> float:
        """As a share of the region's."""
        return float(((box[1] - box[0]) / self._scale)[self._scale > 1e-300].prod())

    def _pieces(self, box: Array) -> list[Array]:
        return self._cut(box, min(self._rate * self._volume(box) / PIECE_SECONDS, MAX_PIECES))

    def _cut(self, box: Array, count: float) -> list[Array]:
        boxes = [box]
        for _ in range(round(math.log2(max(count, 1)))):
            at = ((boxes[0][1] - boxes[0][0]) / self._scale).argmax()
            boxes = [half.copy() for whole in boxes for half in (whole, whole)]
            for below, above in zip(boxes[::2], boxes[1::2], strict=True):
                below[1, at] = above[0, at] = below[:, at].mean()
        return boxes

    def _probe(self, box: Array, deadline: float) -> None:
        """Learn the rate from ever smaller boxes at the centre, until one is quick."""
        for _ in range(PROBES):
            status, _, seconds = self._decide(box, min(deadline, time.monotonic() + PIECE_SECONDS))
            self._spent[:] = 0
            self._note(box, status, seconds)
            if status != "timed-out" or time.monotonic() > deadline:
                return
            share = (1 - 16 ** (-1 / max(int(np.count_nonzero(box[1] - box[0])), 1))) / 2
            box = box + share * (box[::-1] - box)

    def _note(self, piece: Array, status: str, seconds: float) -> None:
        if status == "unsat":
            self._proved = np.concatenate([self._proved, piece[None]])
        if status != "sat":
            self._spent = 0.97 * self._spent + [seconds, self._volume(piece)]
            self._rate = self._spent[0] / max(self._spent[1], 1e-300)

    def _decide(self, piece: Array, deadline: float) -> tuple[str, Array | None, float]:
        prover = self._prover
        premise = inputs(prover.bare, prover.subject.schema).between(*piece)
        result = prover.on_network(premise, self._conclusion, deadline - time.monotonic())
        witness = None if result.witness is None else prover.in_units(result)
        return result.status, witness, result.stats.seconds
