"""What the model does on one substructure alone, with the features of its matches in the data."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from layerproof.graphs._domain import Domain
from layerproof.graphs._graphs import Array, Graphs
from layerproof.graphs._logic.evaluate import Evaluator, Rows
from layerproof.graphs._logic.formula import SELF, TRUE, Link, Match, Read, Sum
from layerproof.graphs._mining.substructures import Substructure
from layerproof.graphs._model import GraphModel
from layerproof.graphs._sampling import random_rows

MATCHES, CAP = 2000, 8
"""Matches in all, and at any one place."""
CELLS = 4_000_000
MAX_TREES, MAX_TREE = 4, 4
MAX_COMPARED = 4
"""Real or integer features whose differences along edges are offered to the tree."""


@dataclass(frozen=True)
class Tree:
    """A substructure without its types, in which each node but node 0 sends to one parent."""

    parents: tuple[int, ...]
    """Of nodes 1 onwards. Edge k leaves node k + 1."""

    @property
    def size(self) -> int:
        return len(self.parents) + 1

    def depth(self, node: int) -> int:
        return 1 + self.depth(self.parents[node - 1]) if node else 0


def trees(substructures: Sequence[Substructure]) -> list[Tree]:
    """A single node, and then the commonest shapes in which each depth adds something new."""
    found = {Tree(()): None}
    for piece in substructures:
        order, parents = [0], []
        for node in order:
            children = [a for a, b in piece.edges if b == node and a not in order]
            order += children
            parents += [order.index(node)] * len(children)
        if not piece.cycles and len(order) == len(piece.types) <= MAX_TREE:
            found[Tree(tuple(parents))] = None
    chains = [tree for tree in found if len({*tree.parents}) == len(tree.parents)]
    return list(dict.fromkeys([*sorted(chains, key=lambda tree: tree.size), *found]))[:MAX_TREES]


@dataclass(frozen=True)
class Sample:
    """Copies of a tree. Node k is called nk and edge k is called ek."""

    tree: Tree
    run: Evaluator
    rows: Rows
    outputs: Array
    matched: int
    """The first this many have the features of real matches."""

    def features(self, nodes: Sequence[int], edges: Sequence[int]) -> Iterator[Read]:
        for at in range(self.tree.size):
            yield from (Read(f"n{at}", column) for column in nodes)
            yield from (Read(f"e{at - 1}", column, True) for column in edges if at)

    def differences(
        self, domain: Domain, nodes: Sequence[int], edges: Sequence[int]
    ) -> Iterator[Sum]:
        """Of each node from node 0, also with the edge between them added or taken off."""
        wide = [
            [c for c in own if not domain.table(edge).columns[c].binary][:MAX_COMPARED]
            for edge, own in ((False, nodes), (True, edges))
        ]
        for at, column in itertools.product(range(1, self.tree.size), wide[0]):
            yield (gap := Sum.of(Read(f"n{at}", column)) - Sum.of(Read("n0", column)))
            for other, sign in itertools.product(
                wide[1] if self.tree.depth(at) == 1 else (), (1, -1)
            ):
                yield gap + Sum.of(Read(f"e{at - 1}", other, True)) * sign


def sample(
    tree: Tree, model: GraphModel, domain: Domain, data: Evaluator, rows: Rows, seed: int
) -> Sample:
    """Half from matches at these instances, and half with those features mixed or drawn anew."""
    random, graphs = np.random.default_rng(seed), data.graphs
    count = max(
        200, min(MATCHES if model.batches else 200, CELLS // (tree.size * sum(model.widths)))
    )
    found = _matches(tree, data, rows, count, random)
    parts = []
    for table, values, places in zip(
        (domain.nodes, domain.edges), (graphs.x, graphs.edge_attr), found, strict=True
    ):
        drawn = random_rows(table, count * places.shape[1], random)
        if len(table) > 64 and len(values):  # Wide features are sparse, unlike random ones.
            drawn = random.choice(values, len(drawn))
        parts.append(np.concatenate([values[places.ravel()], drawn]))
    copies, edges = len(parts[0]) // tree.size, np.array([range(1, tree.size), tree.parents], int)
    starts = np.arange(copies) * tree.size
    edge_index = (edges[:, None, :] + starts[:, None]).reshape(2, -1)
    alone = replace(
        Graphs(parts[0], edge_index, parts[1], np.full(copies, tree.size)), form=graphs.form
    )
    rows = {"": starts if domain.head.task == "node" else np.arange(copies)}
    rows |= {f"n{at}": starts + at for at in range(tree.size)}
    rows |= {f"e{at}": np.arange(copies) * (tree.size - 1) + at for at in range(tree.size - 1)}
    run = Evaluator(alone, domain.head, outputs := model.predict(alone))
    return Sample(tree, run, rows, outputs[rows[""]], len(found[0]))


def _matches(
    tree: Tree, data: Evaluator, rows: Rows, count: int, random: np.random.Generator
) -> tuple[Array, Array]:
    """The nodes (matches, nodes) and the edges (matches, edges) of up to `count` matches."""
    sites = random.permutation(rows[""])[:count]
    if not tree.parents:
        nodes = sites if SELF in rows else np.flatnonzero(np.isin(data.graphs.batch, sites))
        return random.permutation(nodes)[:count, None], np.zeros((0, 0), int)
    names = [SELF if SELF in rows else "n0", *(f"n{at}" for at in range(1, tree.size))]
    links = tuple(
        Link(names[at + 1], names[parent], name=f"e{at}") for at, parent in enumerate(tree.parents)
    )
    found = data.matches(Match(links, TRUE), CAP, sites[: count // 2])
    chosen = random.permutation(len(found[""]))[:count]
    nodes, edges = (
        np.array([found[name][chosen] for name in own]).T
        for own in (names, [x.name for x in links])
    )
    return nodes, edges
