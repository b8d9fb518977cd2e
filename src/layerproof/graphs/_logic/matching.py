"""Find where a pattern occurs in graphs, with rustworkx's VF2."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import rustworkx

from layerproof.graphs._graphs import Array, Graphs

SMALL = 48
"""Nodes. In a larger graph, the search around a root keeps to that root's surroundings."""


class Matcher:
    """Keeps what the patterns share. Loops and duplicate edges make no difference to a match."""

    def __init__(self, graphs: Graphs) -> None:
        self.graphs, size = graphs, len(graphs.x)
        source, target = graphs.edge_index
        keys = np.unique((source * size + target)[source != target])
        self._source, self._target = np.divmod(keys, size)
        self._whole: dict[int, Any] = {}

    def search(
        self, edges: Sequence[tuple[int, int]], allowed: Array, rooted: bool
    ) -> Iterator[tuple[int, Iterator[list[int]]]]:
        """Each site that may have a match, with its matches: a node for each of the pattern's.

        `allowed` is (pattern's nodes, nodes). A site is a graph, or if `rooted` a place for node 0.
        """
        allowed = self._pruned(edges, allowed.copy())
        if not allowed.any(1).all():
            return
        choices = [set(row.nonzero()[0].tolist()) for row in allowed]
        pattern = _digraph(choices, edges)
        if not rooted:
            possible = np.all([self.graphs.any_node(row) for row in allowed], 0)
            for graph in possible.nonzero()[0].tolist():
                yield graph, _matches(self._graph(graph), pattern)
            return
        usable = set().union(*choices)
        radius = (
            max(
                map(len, rustworkx.dijkstra_shortest_paths(pattern.to_undirected(), 0).values()),
                default=1,
            )
            - 1
        )
        for root in sorted(choices[0]):
            graph, pattern = int(self.graphs.batch[root]), pattern.copy()
            pattern[0] = {root}
            small = self.graphs.sizes[graph] <= SMALL
            site = self._graph(graph) if small else self._around(root, radius, usable)
            yield root, _matches(site, pattern)

    def _pruned(self, edges: Sequence[tuple[int, int]], allowed: Array) -> Array:
        """Drop each candidate that lacks enough neighbours among the other candidates."""
        size = allowed.shape[1]
        ways = (
            (self._source, self._target, edges),
            (self._target, self._source, [e[::-1] for e in edges]),
        )
        for _ in range(2):
            for near, far, pairs in ways:
                for node in range(len(allowed)):
                    others = [b for a, b in pairs if a == node]
                    own = allowed[node][near]
                    starts, found = near[own], allowed[others][:, far[own]]
                    for mask, least in [*((row, 1) for row in found), (found.any(0), len(others))]:
                        allowed[node] &= np.bincount(starts[mask], minlength=size) >= least
        return allowed

    def _graph(self, graph: int) -> Any:
        if graph not in self._whole:
            start = int(self.graphs.starts[graph])
            stop = start + int(self.graphs.sizes[graph])
            own = slice(*np.searchsorted(self._source, [start, stop]))
            edges = zip(
                (self._source[own] - start).tolist(),
                (self._target[own] - start).tolist(),
                strict=True,
            )
            self._whole[graph] = _digraph(range(start, stop), list(edges))
        return self._whole[graph]

    @cached_property
    def _lists(self) -> tuple[list[set[int]], list[set[int]]]:
        """For each node, those that it sends to, and those that it is joined to either way."""
        out: list[set[int]] = [set() for _ in self.graphs.x]
        joined: list[set[int]] = [set() for _ in self.graphs.x]
        for source, target in zip(self._source.tolist(), self._target.tolist(), strict=True):
            out[source].add(target)
            joined[source].add(target)
            joined[target].add(source)
        return out, joined

    def _around(self, root: int, radius: int, usable: set[int]) -> Any:
        out, joined = self._lists
        nodes = {root}
        for _ in range(radius):
            nodes |= {other for node in nodes for other in joined[node] & usable}
        places = {node: at for at, node in enumerate([root, *sorted(nodes - {root})])}
        edges = [(at, places[b]) for a, at in places.items() for b in sorted(out[a] & nodes)]
        return _digraph(list(places), edges)


def _digraph(payloads: Sequence[Any], edges: Sequence[tuple[int, int]]) -> Any:
    graph: Any = rustworkx.PyDiGraph()
    graph.add_nodes_from(payloads)
    graph.add_edges_from_no_data(edges)
    return graph


def _matches(graph: Any, pattern: Any) -> Iterator[list[int]]:
    for found in rustworkx.digraph_vf2_mapping(
        graph, pattern, lambda node, allowed: node in allowed, subgraph=True, induced=False
    ):
        yield [graph[node] for node in sorted(found.keys(), key=found.__getitem__)]
