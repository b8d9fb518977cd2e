"""Edges as they are shown to people."""

from collections import Counter
from collections.abc import Iterator, Sequence


def spell_edges(edges: Sequence[tuple[int, int]], both: str, one: str) -> Iterator[str]:
    """An edge and one reverse of it make a pair, joined by `both`, so that no duplicate is lost."""
    left = Counter(edges)
    for a, b in edges:
        if left[a, b]:
            paired = a != b and left[b, a] > 0
            left.subtract([(a, b), (b, a)][: 1 + paired])
            yield f"{min(a, b)}{both}{max(a, b)}" if paired else f"{a}{one}{b}"
