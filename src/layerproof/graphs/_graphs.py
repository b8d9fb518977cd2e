"""`Graphs`: any number of graphs as one disjoint union, in arrays."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


@dataclass(frozen=True)
class Form:
    """How the user's own graphs hold their features, and so how the model expects them."""

    flat_nodes: bool = False
    """`x` is a vector."""
    flat_edges: bool = False
    weighted: bool = False
    """The last edge feature is `edge_weight`."""
    whole_nodes: bool = False
    """`x` has an integer type, as an embedding needs."""
    whole_edges: bool = False


@dataclass(frozen=True, eq=False)
class Graphs:
    """Nodes and edges are both in the order of their graphs."""

    x: Array
    """(nodes, node features)"""
    edge_index: Array
    """(2, edges): sources, and then targets."""
    edge_attr: Array
    """(edges, edge features), possibly with no columns."""
    sizes: Array
    """The number of nodes in each graph."""
    form: Form = Form()
    labels: Array | None = None
    """They only tell classification from regression."""

    @staticmethod
    def single(x: Array, edge_index: Array, edge_attr: Array) -> "Graphs":
        edges = np.asarray(edge_index, np.int64).reshape(2, -1)
        return Graphs(x, edges, edge_attr, np.array([len(x)]))

    @staticmethod
    def union(parts: Sequence["Graphs"]) -> "Graphs":
        starts = np.cumsum([0, *(len(part.x) for part in parts)])
        return Graphs(
            np.concatenate([part.x for part in parts]),
            np.hstack([part.edge_index + at for part, at in zip(parts, starts, strict=False)]),
            np.concatenate([part.edge_attr for part in parts]),
            np.concatenate([part.sizes for part in parts]),
            parts[0].form,
        )

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def starts(self) -> Array:
        return np.asarray(self.sizes.cumsum() - self.sizes)

    @cached_property
    def batch(self) -> Array:
        """The graph of each node."""
        return np.repeat(np.arange(len(self)), self.sizes)

    @cached_property
    def edge_sizes(self) -> Array:
        return np.bincount(self.batch[self.edge_index[0]], minlength=len(self))

    @cached_property
    def degrees(self) -> Array:
        """The number of edges into each node."""
        return np.bincount(self.edge_index[1], minlength=len(self.x))

    @cached_property
    def _by_target(self) -> tuple[Array, Array]:
        return np.argsort(self.edge_index[1], kind="stable"), self.degrees.cumsum() - self.degrees

    def incoming(self, nodes: Array) -> tuple[Array, Array]:
        """For each edge into one of these nodes, that node's place in `nodes`, and the edge."""
        order, starts = self._by_target
        places, found = spans(starts[nodes], self.degrees[nodes])
        return places, order[found]

    @cached_property
    def one_way(self) -> Array:
        """Which edges have no reverse."""
        source, target = self.edge_index
        return ~np.isin(target * len(self.x) + source, source * len(self.x) + target)

    def any_node(self, mask: Array) -> Array:
        """Which graphs have a node in the mask."""
        return np.bincount(self.batch[mask], minlength=len(self)) > 0

    def take(self, chosen: Array | Sequence[int]) -> "Graphs":
        """These graphs, in this order. They may repeat."""
        chosen = np.asarray(chosen, np.int64)
        sizes = self.sizes[chosen]
        nodes = spans(self.starts[chosen], sizes)[1]
        edge_starts = self.edge_sizes.cumsum() - self.edge_sizes
        places, edges = spans(edge_starts[chosen], self.edge_sizes[chosen])
        shift = (sizes.cumsum() - sizes - self.starts[chosen])[places]
        edge_index = self.edge_index[:, edges] + shift
        return Graphs(self.x[nodes], edge_index, self.edge_attr[edges], sizes, self.form)

    def keep(self, nodes: Array | None = None, edges: Array | None = None) -> "Graphs":
        """What these masks leave. Every graph must keep a node."""
        nodes = np.ones(len(self.x), bool) if nodes is None else nodes
        edges = np.asarray(nodes[self.edge_index].all(0) & (True if edges is None else edges))
        edge_index = (nodes.cumsum() - 1)[self.edge_index[:, edges]]
        sizes = np.bincount(self.batch[nodes], minlength=len(self))
        return Graphs(self.x[nodes], edge_index, self.edge_attr[edges], sizes, self.form)

    def around(self, node: int, hops: int) -> "Graphs":
        """The edges by which messages reach a node in this many hops. It becomes node 0."""
        nodes, frontier, edges = np.array([node]), np.array([node]), [np.zeros(0, np.int64)]
        for _ in range(hops):
            edges.append(self.incoming(frontier)[1])
            frontier = np.setdiff1d(self.edge_index[0, edges[-1]], nodes)
            nodes = np.concatenate([nodes, frontier])
        kept, order = np.concatenate(edges), np.argsort(nodes)
        edge_index = order[np.searchsorted(nodes, self.edge_index[:, kept], sorter=order)]
        found = Graphs.single(self.x[nodes], edge_index, self.edge_attr[kept])
        return replace(found, form=self.form)

    def mirrored(self) -> "Graphs":
        """With a reverse, of equal features, for each edge that has none."""
        edge_index = np.hstack([self.edge_index, self.edge_index[::-1, self.one_way]])
        edge_attr = np.concatenate([self.edge_attr, self.edge_attr[self.one_way]])
        order = np.argsort(self.batch[edge_index[0]], kind="stable")
        return replace(self, edge_index=edge_index[:, order], edge_attr=edge_attr[order])

    def chunks(self, rows: int) -> Iterator["Graphs"]:
        """Runs of whole graphs, each with about this many nodes and edges."""
        runs = (self.sizes + self.edge_sizes).cumsum() // max(rows, 1)
        if runs[0] == runs[-1]:
            yield self
        else:
            yield from map(
                self.take, np.split(np.arange(len(self)), np.diff(runs).nonzero()[0] + 1)
            )


def spans(starts: Array, counts: Array) -> tuple[Array, Array]:
    """The ranges with these starts and lengths, joined: which range each item is of, and itself."""
    places = np.repeat(np.arange(len(counts)), counts)
    return places, np.arange(len(places)) + (starts - counts.cumsum() + counts)[places]
