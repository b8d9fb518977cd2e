"""A small graph, laid out for drawing."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import shortest_path

FEW_NODES, MAX_NODES = 14, 36
RADIUS, STEP, BORDER, ROUNDS = 13, 62, 40, 200


@dataclass(frozen=True)
class Node:
    x: float
    y: float
    number: int
    kind: int
    copies: int
    """It stands for this many nodes of one kind with the same edges."""
    looped: bool


@dataclass(frozen=True)
class Link:
    ends: tuple[float, ...]
    """x1, y1, x2, y2"""
    one_way: bool


@dataclass(frozen=True)
class Diagram:
    nodes: list[Node]
    links: list[Link]
    target: int | None
    hidden: int
    """Nodes that are left out, as the furthest from the target."""
    width: float
    height: float


def diagram(kinds: Sequence[int], edges: Sequence[tuple[int, int]], target: int | None) -> Diagram:
    """`kinds` has a number for each node, equal where their features are."""
    copies = _twins(kinds, edges, target)
    drawn = _nearest(list(copies), edges, target or 0)
    place = {node: at for at, node in enumerate(drawn)}
    pairs = {(place[a], place[b]) for a, b in edges if a in place and b in place}
    points = _layout(len(drawn), pairs)
    links = []
    for a, b in sorted(pairs):
        if a != b and ((one_way := (b, a) not in pairs) or a < b):
            along = points[b] - points[a]
            stop = points[b] - (RADIUS + 2) * along / max(np.hypot(*along), 1)
            links.append(Link((*points[a].tolist(), *stop.round(1).tolist()), one_way))
    nodes = [
        Node(x, y, node, kinds[node], copies[node], (at, at) in pairs)
        for at, (node, (x, y)) in enumerate(zip(drawn, points.tolist(), strict=True))
    ]
    hidden = len(kinds) - sum(node.copies for node in nodes)
    width, height = (points.max(0, initial=0) + BORDER).tolist()
    return Diagram(nodes, links, target, hidden, width, height)


def _twins(
    kinds: Sequence[int], edges: Sequence[tuple[int, int]], target: int | None
) -> Counter[int]:
    """The first node of each set of twins, with their number. A small graph is drawn in full."""
    if len(kinds) <= FEW_NODES:
        return Counter(range(len(kinds)))
    around: list[set[tuple[int, bool]]] = [set() for _ in kinds]
    for a, b in edges:
        around[a].add((b, True))
        around[b].add((a, False))
    first: dict[Hashable, int] = {}
    return Counter(
        first.setdefault((kind, frozenset(around[node]), node == target), node)
        for node, kind in enumerate(kinds)
    )


def _nearest(nodes: list[int], edges: Sequence[tuple[int, int]], start: int) -> list[int]:
    found, allowed = dict.fromkeys([start] if nodes else []), set(nodes)
    while len(found) < MAX_NODES:
        ring = {b for pair in edges for a, b in (pair, pair[::-1]) if a in found} & allowed
        if not (new := sorted(ring - found.keys()) or sorted(allowed - found.keys())[:1]):
            break
        found |= dict.fromkeys(new)
    return list(found)[:MAX_NODES]


def _layout(count: int, pairs: set[tuple[int, int]]) -> NDArray[np.float64]:
    """Points whose distances are near the graph's (stress majorisation), widest across."""
    if count < 2:
        return np.full((count, 2), float(BORDER))
    adjacent = np.zeros((count, count))
    for pair in pairs:
        adjacent[pair] = 1
    wanted = shortest_path(adjacent, directed=False, unweighted=True)
    wanted[np.isinf(wanted)] = max(1.5, wanted[np.isfinite(wanted)].max())
    centred = np.eye(count) - 1 / count
    sizes, axes = np.linalg.eigh(-centred @ wanted**2 @ centred / 2)
    points = axes[:, -2:] * np.sqrt(sizes[-2:].clip(0))
    points += np.random.default_rng(0).normal(0, 0.02, points.shape)
    weights = np.divide(1, wanted**2, out=np.zeros_like(wanted), where=wanted > 0)
    inverse = np.linalg.pinv(np.diag(weights.sum(1)) - weights)
    for _ in range(ROUNDS):
        gaps = np.linalg.norm(points[:, None] - points, axis=2) + np.eye(count)
        pulls = weights * wanted / gaps.clip(1e-9)
        points = inverse @ (np.diag(pulls.sum(1)) - pulls) @ points
    points = points @ np.linalg.svd(points, full_matrices=False)[2].T
    points *= STEP * max(1, 2.6 * RADIUS / STEP / max(gaps.min(), 0.2))
    return np.asarray((points - points.min(0) + BORDER).round(1))
