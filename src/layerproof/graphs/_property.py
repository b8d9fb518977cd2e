"""`GraphProperty`: premise => conclusion, with exactly what is known about it."""

from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from layerproof.errors import DataError
from layerproof.graphs._domain import Domain
from layerproof.graphs._draw import draw
from layerproof.graphs._graphs import Array, Graphs
from layerproof.graphs._logic import formula as logic
from layerproof.graphs._logic.evaluate import Evaluator, Rows
from layerproof.graphs._logic.formula import Formula
from layerproof.graphs._logic.text import write
from layerproof.graphs._proof import Counterexample, Structure
from layerproof.graphs._read import read_graphs

Status: TypeAlias = Literal["proved", "proved-locally", "likely", "refuted", "empty", "unknown"]
MARKED = 256
"""Matches of a pattern whose nodes are marked, in each graph."""


@dataclass(frozen=True)
class Evidence:
    """How a property fared on instances that neither produced nor selected it."""

    instances: int
    """Nodes or graphs, as the task has it."""
    matches: int
    hits: int
    """The matches at which the model's output satisfied the conclusion."""
    graphs: int
    """Those with a match."""
    bound: float | None
    """With 95% confidence for all properties at once, the precision at a random match of a random
    matching graph is at least this. None if the instances were nodes of the graphs mined."""

    @property
    def precision(self) -> float | None:
        return self.hits / self.matches if self.matches else None

    @property
    def coverage(self) -> float:
        return self.matches / self.instances if self.instances else 0.0


@dataclass(frozen=True, repr=False)
class GraphProperty:
    premise: Formula
    claim: Formula
    status: Status
    """`proved` is for every graph in the domain, `proved-locally` for the substructure alone."""
    domain: Domain
    evidence: Evidence | None = None
    substructure: Structure | None = None
    """A graph on which it is proved for all features, where that is less than its status says."""
    counterexample: Counterexample | None = None
    """Always present if it is refuted."""
    reason: str = ""
    """Why it is not proved."""
    margin: float = 0.0
    """A proof holds even with outputs this far from their values in real arithmetic."""
    notes: tuple[str, ...] = ()

    @property
    def conclusion(self) -> int | str:
        """A class as its index, and anything else as text."""
        if isinstance(self.claim, logic.Class) and not self.claim.negated:
            return self.claim.index
        return write(self.claim, self.domain)

    @property
    def precision(self) -> float | None:
        return self.evidence.precision if self.evidence else None

    @property
    def coverage(self) -> float | None:
        return self.evidence.coverage if self.evidence else None

    def match(self, graph: Any) -> Array:
        """A mask of the nodes at which the premise holds, for one graph or for several in order.

        For a graph-level model it marks, in each graph where the premise holds, the nodes of the
        patterns that the premise asks for, or all nodes if it asks for none.
        """
        run = Evaluator(fitted(graph, self.domain), self.domain.head)
        holds, graphs = self.applies(run), run.graphs
        if self.domain.head.task == "node":
            return holds
        marked = np.zeros(len(graphs.x), bool)
        _mark(
            run, self.premise, {name: rows[holds] for name, rows in run.instances.items()}, marked
        )
        return np.asarray(marked | (holds & ~graphs.any_node(marked))[graphs.batch])

    def holds(self, graph: Any, outputs: Any) -> Array:
        """For each node or graph, whether the model's outputs there satisfy the conclusion."""
        run = Evaluator(fitted(graph, self.domain), self.domain.head)
        values = np.asarray(outputs.detach().cpu() if hasattr(outputs, "detach") else outputs)
        shape = len(run.owners), len(self.domain.head.names)
        if values.size != shape[0] * shape[1]:
            raise DataError(f"expected outputs of shape {shape}, not {values.shape}")
        run.outputs = values.reshape(shape).astype(np.float64)
        return run.holds(self.claim)

    def applies(self, run: Evaluator) -> Array:
        """At which instances. If it is proved, then at none in a graph outside its domain."""
        graphs = run.graphs
        if self.status in ("proved", "empty"):
            inside = self.domain.contains(graphs)
        else:
            broken = np.asarray(~np.isfinite(graphs.x).all(1))
            broken[graphs.edge_index[0, ~np.isfinite(graphs.edge_attr).all(1)]] = True
            inside = ~graphs.any_node(broken)
        with np.errstate(invalid="ignore"):
            return np.asarray(run.holds(self.premise) & inside[run.owners])

    def draw(self) -> str:
        """As a small graph, in SVG."""
        return draw([self])

    def _repr_svg_(self) -> str:
        return self.draw()

    def __str__(self) -> str:
        return f"{write(self.premise, self.domain)} => {write(self.claim, self.domain)}"

    def __repr__(self) -> str:
        return f"<GraphProperty {self.status}: {self}>"


def fitted(source: Any, domain: Domain) -> Graphs:
    """Graphs with the features that the domain has."""
    readings, nodes, edges = read_graphs(source), domain.nodes, domain.edges
    for graphs in readings:
        x, edge_attr = graphs.x, graphs.edge_attr
        if not x.shape[1] and (nodes.lower == nodes.upper).all():
            x = np.tile(nodes.lower, (len(x), 1))
        if domain.ignores_edges or not len(edge_attr):
            edge_attr = np.zeros((len(edge_attr), len(edges)))
        if (x.shape[1], edge_attr.shape[1]) == (len(nodes), len(edges)):
            return replace(graphs, x=x, edge_attr=edge_attr)
    raise DataError(
        f"the properties are of graphs with {len(nodes)} node features and {len(edges)} edge "
        f"features, and these have {readings[0].x.shape[1]} and {readings[0].edge_attr.shape[1]}"
    )


def _mark(run: Evaluator, formula: Formula, rows: Rows, marked: Array) -> None:
    """The nodes by which the formula holds, in rows where it does."""
    if isinstance(formula, logic.Junction):
        for part in formula.parts:
            holds = run.holds(part, rows)
            _mark(run, part, {name: values[holds] for name, values in rows.items()}, marked)
    elif isinstance(formula, logic.Count) and not formula.most and formula.body != logic.TRUE:
        inner = run.around(formula.at, rows)[1]
        holds = run.holds(formula.body, inner)
        inner = {name: values[holds] for name, values in inner.items()}
        marked[inner[logic.bound_by(formula.at)[0]]] = True
        _mark(run, formula.body, inner, marked)
    elif isinstance(formula, logic.Match) and not formula.negated:
        for found in (run.matches(formula), run.matches(formula, MARKED)):
            for name in formula.names:
                marked[found[name][np.isin(found[""], rows[""])]] = True
