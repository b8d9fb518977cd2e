"""Look for a graph on which a formula holds by running the model, and make what is found small."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data

from layerproof.errors import DataError
from layerproof.graphs._domain import Domain
from layerproof.graphs._graphs import Array, Form, Graphs
from layerproof.graphs._logic.evaluate import Evaluator
from layerproof.graphs._logic.formula import Count, Formula, Match, free, mentions, walk
from layerproof.graphs._model import GraphModel
from layerproof.graphs._sampling import pool

MAX_MATCHED = 24
"""Nodes of a graph that is searched for a costly formula."""
MAX_CUTS, MAX_ROUNDS = 24, 60


@dataclass(frozen=True)
class Counterexample:
    """A graph of the property's domain on which the model was run, and broke the property."""

    x: tuple[tuple[float, ...], ...]
    edges: tuple[tuple[int, int], ...]
    edge_attr: tuple[tuple[float, ...], ...]
    node: int | None
    """Where it fails. None for a graph-level model."""
    outputs: tuple[float, ...]
    """The model's, for that node or for the graph."""
    form: Form
    edge_features: int
    float64: bool = False
    """The model's precision, which is otherwise float32."""

    @property
    def arrays(self) -> Graphs:
        edge_attr = np.reshape(self.edge_attr, (len(self.edges), self.edge_features))
        return Graphs.single(np.array(self.x), np.array(self.edges).T, edge_attr)

    @property
    def graph(self) -> Any:
        """As a PyG `Data`, in the user's units and the model's precision."""
        form, dtype = self.form, torch.float64 if self.float64 else torch.float32
        x = torch.tensor(self.x, dtype=dtype)
        x = x[:, 0] if form.flat_nodes else x
        edges = torch.tensor(self.arrays.edge_attr, dtype=dtype)
        data = Data(
            x.long() if form.whole_nodes else x,
            torch.tensor(self.edges, dtype=torch.int64).reshape(-1, 2).T.contiguous(),
        )
        if form.weighted:
            data.edge_weight, edges = edges[:, -1], edges[:, :-1]
        if edges.shape[1]:
            edges = edges.long() if form.whole_edges else edges
            data.edge_attr = edges[:, 0] if form.flat_edges else edges
        return data


class Attack:
    def __init__(self, model: GraphModel, domain: Domain, seed: int) -> None:
        self.model, self.domain, self.seed = model, domain, seed

    @cached_property
    def pool(self) -> Evaluator:
        return self.evaluator(pool(self.domain, np.random.default_rng(self.seed)))

    @cached_property
    def _small(self) -> Evaluator:
        graphs = self.pool.graphs
        return self.evaluator(graphs.take(np.flatnonzero(graphs.sizes <= MAX_MATCHED)))

    def evaluator(self, graphs: Graphs) -> Evaluator:
        return Evaluator(graphs, self.domain.head, self.model.predict(graphs))

    def search(
        self, formula: Formula, domain: Domain, among: Evaluator | None = None
    ) -> Graphs | None:
        """The smallest of the pool's graphs, or of others, on which the formula holds somewhere."""
        among = among or (self._small if _is_costly(formula) else self.pool)
        found = np.flatnonzero(self._found(formula, domain, among))
        sizes = (among.graphs.sizes + among.graphs.edge_sizes)[found]
        return among.graphs.take([found[sizes.argmin()]]) if len(found) else None

    def confirm(self, formula: Formula, domain: Domain, graph: Graphs) -> Counterexample | None:
        """The graph is run alone, on the CPU. Every counterexample is made here."""
        x, edge_attr = (self.model.host.tensors(graph)[at].numpy() for at in (0, 2))
        graph = replace(graph, x=x, edge_attr=edge_attr)
        graph = graph if domain.directed else graph.mirrored()
        if not domain.contains(graph)[0]:
            return None
        run = Evaluator(graph, self.domain.head, self.model.host.predict(graph))
        if not self._found(formula, domain, run)[0]:
            return None
        assert run.outputs is not None
        at = int((run.holds(formula) & np.isfinite(run.outputs).all(1)).argmax())
        return Counterexample(
            tuple(map(tuple, graph.x.tolist())),
            tuple(map(tuple, graph.edge_index.T.tolist())),
            tuple(map(tuple, graph.edge_attr.tolist())),
            at if domain.head.task == "node" else None,
            tuple(run.outputs[at].tolist()),
            self.model.form,
            self.model.widths[1],
            self.model.dtype == torch.float64,
        )

    def shrunk(self, formula: Formula, domain: Domain, graph: Graphs) -> Graphs:
        """Take out ever shorter runs of nodes, and loops and duplicates, while it still holds."""
        if domain.head.task == "node" and len(graph.x) > MAX_MATCHED:
            node = int(self.evaluator(graph).holds(formula).argmax())
            near = [graph.around(node, self.model.hops + more) for more in (0, 1)]
            near = near if domain.directed else [each.mirrored() for each in near]
            graph = self.search(formula, domain, self.evaluator(Graphs.union(near))) or graph
        parts = 2
        for _ in range(MAX_ROUNDS):
            nodes, (source, target) = len(graph.x), graph.edge_index
            runs = np.array_split(np.arange(nodes), min(parts, nodes)) if nodes > 1 else []
            first = np.isin(
                np.arange(len(source)), np.unique(source * nodes + target, return_index=True)[1]
            )
            plainer = [
                graph.keep(edges=kept) for kept in (first, source != target) if not kept.all()
            ]
            smaller = [graph.keep(~np.isin(np.arange(nodes), run)) for run in runs] + plainer
            found = smaller and self.search(formula, domain, self.evaluator(Graphs.union(smaller)))
            if not found and parts >= min(nodes, MAX_CUTS):
                break
            graph, parts = (
                (found, max(2, parts - 1)) if found else (graph, min(2 * parts, MAX_CUTS))
            )
        return graph

    def _found(self, formula: Formula, domain: Domain, among: Evaluator) -> Array:
        assert among.outputs is not None
        try:
            holds = among.holds(formula) & np.isfinite(among.outputs).all(1)
        except DataError:  # Too many matches to tell.
            holds = np.zeros(len(among.owners), bool)
        return np.isin(np.arange(len(among.graphs)), among.owners[holds]) & domain.contains(
            among.graphs
        )


def _is_costly(formula: Formula) -> bool:
    """On a star, a pattern or a comparison across two hops takes time for each pair of leaves."""
    outer = (part.body for part in walk(formula) if isinstance(part, Count))
    inner = (part for body in outer for part in walk(body) if isinstance(part, Count))
    return mentions(formula, Match) or any(len(free(part)) > 1 for part in inner)
