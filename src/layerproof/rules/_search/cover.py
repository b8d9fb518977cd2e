"""Choose the few candidates that cover the most rows. A set of rows is the bits of an integer."""

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from layerproof.rules._rule import Conclusion, Conditions, Status

LENGTH_COST = 0.001
"""The share of a rule's worth that each of its conditions costs."""


@dataclass(frozen=True, eq=False)
class Candidate:
    conditions: Conditions
    conclusion: Conclusion
    rows: int
    """Those that meet the conditions and have the conclusion."""
    status: Status = "proved"
    witness: tuple[float, ...] | None = None

    def worth(self, covered: int) -> float:
        return (self.rows & ~covered).bit_count() / (1 + LENGTH_COST * len(self.conditions))


def as_bits(mask: NDArray[np.bool_]) -> int:
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


def as_mask(bits: int, count: int) -> NDArray[np.bool_]:
    packed = np.frombuffer(bits.to_bytes(-(-count // 8), "little"), np.uint8)
    return np.unpackbits(packed, count=count, bitorder="little").view(bool)


def covered_by(candidates: Iterable[Candidate]) -> dict[Conclusion, int]:
    covered: dict[Conclusion, int] = {}
    for candidate in candidates:
        covered[candidate.conclusion] = covered.get(candidate.conclusion, 0) | candidate.rows
    return covered


def choose(
    candidates: Sequence[Candidate], limit: int, given: Sequence[Candidate] = ()
) -> list[Candidate]:
    """Up to `limit` to follow those `given`, each the best addition to those before it.

    Places are kept for the conclusions that have no rule yet, however rare they are.
    """
    covered = covered_by(given)
    lacking = {c.conclusion for c in candidates if c.rows} - covered.keys()
    queue = [(-c.worth(covered.get(c.conclusion, 0)), at) for at, c in enumerate(candidates)]
    heapq.heapify(queue)
    chosen: list[Candidate] = []
    while queue and len(chosen) < limit:
        candidate = candidates[at := heapq.heappop(queue)[1]]
        worth = candidate.worth(rows := covered.get(candidate.conclusion, 0))
        if not worth or (rows and len(lacking) >= limit - len(chosen)):
            continue
        if queue and worth < -queue[0][0]:
            heapq.heappush(queue, (-worth, at))
            continue
        chosen.append(candidate)
        covered[candidate.conclusion] = rows | candidate.rows
        lacking.discard(candidate.conclusion)
    return chosen
