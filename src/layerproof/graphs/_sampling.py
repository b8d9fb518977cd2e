"""Random graphs within a domain, favouring the shapes and the features that break properties."""

import itertools
from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from layerproof.graphs._domain import Domain, Table
from layerproof.graphs._graphs import Array, Graphs

CELLS = 3_000_000
"""Numbers in the features of one pool."""
LARGE_DEGREES = (48, 64, 96, 128, 256, 512, 1024)
MAX_STAR = 8192


def random_rows(table: Table, count: int, random: Generator) -> Array:
    """The ends of a range come up often. The values are ones that float32 holds."""
    shares = (random.random((count, len(table))) * 1.4 - 0.2).clip(0, 1)
    rows: Array = table.lower + shares * (table.upper - table.lower)
    rows = np.where(table.whole, rows.round(), rows).astype(np.float32)
    for end, inward in ((table.lower, 1), (table.upper, -1)):
        rows = np.where(inward * rows < inward * end, np.nextafter(rows, inward * np.inf), rows)
    for group in table.one_hot:
        rows[:, group] = np.eye(len(group))[random.integers(len(group), size=count)]
    return rows


def with_features(nodes: int, edges: Array, domain: Domain, random: Generator) -> Graphs:
    """Often from a small palette, and unevenly, so that `all` and `any` both come out true."""
    parts = []
    for table, count in ((domain.nodes, nodes), (domain.edges, edges.shape[1])):
        rows = random_rows(table, count + 3, random)
        style = random.integers(4)
        chosen = np.arange(count)
        if style == 1:
            chosen = random.choice(3, count, p=random.dirichlet([0.5] * 3))
        elif style:  # Node 0, and a few others, stand out from the rest.
            chosen = (chosen < random.integers(1, 4)) + (chosen == 0).astype(int)
        parts.append(rows[chosen])
    return Graphs.single(parts[0], edges, parts[1])


def random_graphs(domain: Domain, count: int, random: Generator) -> Graphs:
    """Small ones, directed or not, some with loops and duplicate edges. Any degree may occur."""
    parts = []
    for nodes, edges in itertools.islice(_small(random), count):
        graph = with_features(nodes, edges, domain, random)
        parts.append(graph.mirrored() if random.random() < 0.6 else graph)
    return Graphs.union(parts)


def pool(domain: Domain, random: Generator) -> Graphs:
    """Small graphs of every kind, then stars of every small degree and of some large ones."""
    share = min(1.0, CELLS / (30_000 * (len(domain.nodes) + len(domain.edges))))
    most = min(
        MAX_STAR,
        *(
            n
            for n in (domain.max_degree, domain.max_nodes and domain.max_nodes - 1, MAX_STAR)
            if n is not None
        ),
    )
    degrees = [d for d in (*range(41), *LARGE_DEGREES) if d < most] + [most] * (most < MAX_STAR)
    parts = [random_graphs(domain, max(40, int(600 * share)), random)]
    for degree in degrees:
        edges = np.array([np.arange(1, degree + 1), np.zeros(degree, int)])
        for turn in range(int(share * (12 if degree <= 128 else 6) + (degree <= 8))):
            star = with_features(degree + 1, edges, domain, random)
            parts.append(star.mirrored() if turn % 4 < 3 else star)
    return Graphs.union(parts)


def _small(random: Generator) -> Iterator[tuple[int, Array]]:
    for turn in itertools.count():
        nodes = int(random.integers(1, 5 if turn % 2 else 11))
        later, kind = np.arange(1, nodes), random.integers(6)
        if kind == 0:  # A path.
            edges = np.array([later, later - 1])
        elif kind == 1:  # A tree.
            edges = np.array([later, (random.random(nodes - 1) ** 2 * later).astype(int)])
        elif kind == 2:  # Anything, with loops and duplicates.
            edges = random.integers(nodes, size=(2, random.integers(2 * nodes + 1)))
        else:  # From no edges up to a clique.
            density = 1 if kind == 3 and nodes < 8 else random.random() * min(1, 3 / nodes)
            joined = (random.random((nodes, nodes)) < density) & ~np.eye(nodes, dtype=bool)
            edges = np.array(joined.nonzero())
        yield nodes, edges
