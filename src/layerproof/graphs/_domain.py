"""`Domain`: the graphs that a property speaks of, and what the model says about them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from layerproof.graphs._graphs import Array, Graphs

Task: TypeAlias = Literal["node", "graph"]
SHOWN = 6


@dataclass(frozen=True)
class Column:
    """One feature of a node or an edge, in the user's units."""

    name: str
    lower: float
    upper: float
    whole: bool = False

    @property
    def binary(self) -> bool:
        return self.whole and self.lower >= 0 and self.upper <= 1

    def __str__(self) -> str:
        if self.lower == self.upper:
            return f"{self.name} = {self.lower:g}"
        ends = f"[{self.lower:.7g}, {self.upper:.7g}]"
        return f"{self.name} {'0 or 1' if self.binary else 'whole ' * self.whole + 'in ' + ends}"


@dataclass(frozen=True)
class Table:
    """The features of nodes, or of edges."""

    columns: tuple[Column, ...] = ()
    one_hot: tuple[tuple[int, ...], ...] = ()

    def __len__(self) -> int:
        return len(self.columns)

    @cached_property
    def lower(self) -> Array:
        return np.array([column.lower for column in self.columns], np.float64)

    @cached_property
    def upper(self) -> Array:
        return np.array([column.upper for column in self.columns], np.float64)

    @cached_property
    def whole(self) -> Array:
        return np.array([column.whole for column in self.columns], bool)

    def group_of(self, column: int) -> tuple[int, ...]:
        return next((group for group in self.one_hot if column in group), ())

    def contains(self, rows: Array) -> Array:
        inside = (
            (self.lower <= rows) & (rows <= self.upper) & (~self.whole | (rows == rows.round()))
        )
        found: Array = inside.all(1)
        for group in self.one_hot:
            found &= rows[:, group].sum(1) == 1
        return found

    def __str__(self) -> str:
        parts = [f"one of {_listed([self.columns[c].name for c in g])}" for g in self.one_hot]
        rest = [str(column) for at, column in enumerate(self.columns) if not self.group_of(at)]
        return "; ".join([*parts, _listed(rest)] if rest else parts)


@dataclass(frozen=True)
class Head:
    """What the model's outputs mean."""

    task: Task
    names: tuple[str, ...]
    regression: bool = False
    threshold: float = 0.0
    """With a single output, the class is 1 above this."""
    lowest: bool = False
    """The class is the lowest output."""

    @property
    def classes(self) -> int:
        return max(2, len(self.names))

    def classify(self, outputs: Array) -> Array:
        """The class of each row, or -1 where an output is NaN."""
        if len(self.names) == 1:
            found = (outputs[:, 0] > self.threshold).astype(np.int64)
        else:
            found = outputs.argmin(1) if self.lowest else outputs.argmax(1)
        return np.where(np.isnan(outputs).any(1), -1, found)


@dataclass(frozen=True)
class Domain:
    """Graphs of any shape within these limits. Self-loops and duplicate edges are among them."""

    nodes: Table
    edges: Table
    head: Head
    directed: bool = True
    """If not, every edge has a reverse."""
    max_degree: int | None = None
    """Of edges into a node, counting loops and duplicates."""
    max_nodes: int | None = None
    ignores_edges: bool = False
    """The model reads no edge features, so graphs may have any."""

    def table(self, edge: bool) -> Table:
        return self.edges if edge else self.nodes

    def contains(self, graphs: Graphs) -> Array:
        """Which of the graphs are in it."""
        outside = ~self.nodes.contains(graphs.x)
        if self.max_degree is not None:
            outside |= graphs.degrees > self.max_degree
        edges = ~self.edges.contains(graphs.edge_attr)
        outside[graphs.edge_index[0, edges if self.directed else edges | graphs.one_way]] = True
        return np.asarray(~graphs.any_node(outside) & (graphs.sizes <= (self.max_nodes or np.inf)))

    @property
    def summary(self) -> str:
        size = "any size" if self.max_nodes is None else f"at most {self.max_nodes} nodes"
        degree = "any degree" if self.max_degree is None else f"degree at most {self.max_degree}"
        kind = "directed or undirected" if self.directed else "undirected"
        return f"{kind} graphs of {size} and {degree}"

    def __str__(self) -> str:
        edges = f". Edges: {self.edges}" if len(self.edges) else ""
        return f"{self.summary}. Nodes: {self.nodes}{edges}"


def _listed(items: list[str]) -> str:
    more = len(items) - SHOWN
    return ", ".join(items) if more < 2 else f"{', '.join(items[:SHOWN])} and {more} more"
