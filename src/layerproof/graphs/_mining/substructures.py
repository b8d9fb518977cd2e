"""The connected pieces that recur in the influential parts of many instances."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from random import Random

import numpy as np
from scipy.stats import rankdata

from layerproof.graphs._graphs import Array, Graphs

Edge = tuple[int, int]
GROWTHS, SHARPNESS = 12, 4
"""Pieces grown in each instance, and the power of an edge's rank by which it is chosen."""
MAX_ROOTED, MAX_NODES = 5, 6
KEPT = {1: 0, 2: 12, 3: 10, 4: 6, 5: 4, 6: 3}
"""For each size: how many are kept for each class, among trees and among the others."""


@dataclass(frozen=True, order=True)
class Substructure:
    """If it is rooted, node 0 is the target."""

    types: tuple[int, ...]
    """For each node, the column that is 1 in the nodes' one-hot group, or -1 if they have none."""
    edges: tuple[Edge, ...]

    @property
    def cycles(self) -> int:
        return len({frozenset(edge) for edge in self.edges}) - len(self.types) + 1


def frequent(
    graphs: Graphs, influence: Array, types: Array, classes: Array, hops: int | None, seed: int
) -> list[Substructure]:
    """The commonest first. Each graph is an instance; with `hops`, it is rooted at its node 0."""
    random = Random(seed)
    counts: dict[int, Counter[Substructure]] = defaultdict(Counter)
    stops = graphs.edge_sizes.cumsum()
    for at, (start, stop) in enumerate(zip(stops - graphs.edge_sizes, stops, strict=True)):
        edges = graphs.edge_index[:, start:stop] - graphs.starts[at]
        own = types[graphs.starts[at] : graphs.starts[at] + graphs.sizes[at]].tolist()
        pieces = _pieces(
            list(map(tuple, edges.T.tolist())), influence[start:stop], own, hops, random
        )
        counts[int(classes[at])].update(set(pieces))
    sizes, total = Counter(classes.tolist()), sum(counts.values(), Counter[Substructure]())
    kept = set()
    for label, own_counts in counts.items():
        others = max(len(classes) - sizes[label], 1)
        groups = defaultdict(list)
        for piece, count in own_counts.items():
            if count >= max(2, 0.02 * sizes[label]):
                share = count / sizes[label]
                groups[len(piece.types), piece.cycles > 0].append(
                    (share, share - (total[piece] - count) / others, piece)
                )
        for (size, _), found in groups.items():
            for key in (0, 1):  # The commonest in this class, and those that most set it apart.
                ranked = sorted(found, key=lambda item, key=key: (-item[key], item[2]))  # type: ignore[misc]
                kept |= {item[2] for item in ranked[: KEPT[size]]}
    return sorted(kept, key=lambda piece: (-total[piece], piece))


def _pieces(
    edges: list[Edge], influence: Array, types: list[int], hops: int | None, random: Random
) -> Iterator[Substructure]:
    """Grow by the more influential edges, and yield every stage."""
    if not edges:
        return
    weights = (rankdata(influence) / len(edges)) ** SHARPNESS
    near: dict[int, dict[int, float]] = defaultdict(dict)
    for (source, target), weight in zip(edges, weights.tolist(), strict=True):
        for a, b in [(target, source), (source, target)][: 1 if hops else 2]:
            near[a][b] = max(near[a].get(b, 0), weight)
    present = set(edges)
    for _ in range(GROWTHS):
        first = 0 if hops else random.choices(edges, weights.tolist())[0][1]
        depths, tree = {first: 0}, []
        while len(depths) < (MAX_ROOTED if hops else MAX_NODES):
            options = [
                (b, a)
                for a in depths
                if depths[a] < (hops or MAX_NODES)
                for b in near[a]
                if b not in depths
            ]
            if not options:
                break
            new, old = random.choices(options, [near[a][b] for b, a in options])[0]
            depths[new], nodes = depths[old] + 1, [*depths, new]
            tree.append((len(nodes) - 1, nodes.index(old)))
            pairs = itertools.permutations(range(len(nodes)), 2)
            among = tuple((a, b) for a, b in pairs if (nodes[a], nodes[b]) in present)
            whole = _canonical(tuple(types[node] for node in nodes), among, bool(hops))
            if hops:
                yield _canonical(tuple(types[node] for node in nodes), tuple(tree), True)
            if whole.cycles or not hops:
                yield whole


@lru_cache(maxsize=1 << 16)
def _canonical(types: tuple[int, ...], edges: Sequence[Edge], rooted: bool) -> Substructure:
    """The least numbering among those that order the nodes by what tells them apart."""
    nodes = range(len(types))
    marks = [(rooted and n > 0, -sum(b == n for _, b in edges), types[n]) for n in nodes]
    keys = [
        (
            marks[n],
            sorted(marks[a] for a, b in edges if b == n),
            sorted(marks[b] for a, b in edges if a == n),
        )
        for n in nodes
    ]
    groups = [
        list(group)
        for _, group in itertools.groupby(sorted(nodes, key=keys.__getitem__), keys.__getitem__)
    ]
    orders = (
        [n for group in groups_ for n in group]
        for groups_ in itertools.product(*map(itertools.permutations, groups))
    )
    return min(
        Substructure(
            tuple(types[n] for n in order),
            tuple(sorted((order.index(a), order.index(b)) for a, b in edges)),
        )
        for order in orders
    )


def node_types(x: Array, groups: Sequence[Sequence[int]]) -> Array:
    """By the first one-hot group."""
    return np.array(groups[0])[x[:, groups[0]].argmax(1)] if groups else np.full(len(x), -1)
