"""`Program`: what a model computes for one node, one edge or the graph, whatever the graph is."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any, Literal, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from layerproof.errors import ModelError
from layerproof.graphs._graphs import Array, Graphs
from layerproof.network import Network
from layerproof.network.symbolic import (
    Call,
    Value,
    apply,
    at_node,
    build,
    check_result,
    lift,
    operator_name,
    variable,
)

Level: TypeAlias = Literal["node", "edge", "graph"]
AGGREGATIONS = ("sum", "mean", "max", "min")
CELLS = 2_000_000


@dataclass(frozen=True, eq=False)
class Step:
    """One row of a tensor that has a row for each node or edge, or the whole of a pooled one."""

    level: Level
    kind: str
    """`features`, `constant`, `call`; its operand at an edge's `source` or `target`; or one of
    AGGREGATIONS, of its operand over the incoming edges. Pooling has an edge from every node."""
    shape: tuple[int, ...]
    operand: "Step | None" = None
    call: Call | None = None
    constant: Tensor | None = None

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def message(self) -> "Step":
        assert self.operand is not None
        return self.operand

    @property
    def operands(self) -> list["Step"]:
        found = self.call.leaves if self.call else [self.operand]
        return [leaf for leaf in found if isinstance(leaf, Step)]


class Run:
    """Works out a step's value on demand. A subclass says what the rows are."""

    def __init__(self, dtype: torch.dtype) -> None:
        self._dtype = dtype
        self._known: dict[tuple[Step, int], Any] = {}

    def features(self, row: int, edge: bool) -> Value:
        raise NotImplementedError

    def ends(self, edge: int) -> tuple[int, int]:
        raise NotImplementedError

    def aggregate(self, step: Step, node: int) -> Value:
        raise NotImplementedError

    def flat(self, step: Step, row: int) -> Value:
        found = self._value(step, row)
        if isinstance(found, Value) and found.ending:
            raise ModelError(f"its {found.ending} is not piecewise linear")
        return lift(found.double().numpy() if isinstance(found, Tensor) else found).reshape((-1,))

    def _value(self, step: Step, row: int) -> Any:
        if (step, row) not in self._known:
            self._known[step, row] = self._computed(step, row)
        return self._known[step, row]

    def _computed(self, step: Step, row: int) -> Any:
        if step.kind == "features":
            return self.features(row, step.level == "edge").reshape(step.shape)
        if step.kind in AGGREGATIONS:
            return self.aggregate(step, row).reshape(step.shape)
        if step.kind in ("source", "target"):
            return self._value(step.message, self.ends(row)[step.kind == "target"])
        if step.call is None:
            return step.constant
        given = step.call.args, step.call.kwargs
        args, kwargs = tree_map_only(Step, lambda operand: self._value(operand, row), given)
        with at_node(operator_name(step.call.target), step.call.name):
            result = apply(replace(step.call, args=args, kwargs=kwargs))
            check_result(result, torch.empty(step.shape, dtype=step.call.dtype), self._dtype)
        return result


class Program:
    """A node's state is its features, and then the result of each aggregation.

    A `stage` is a network of a target's state, a source's state and their edge's features.
    """

    def __init__(self, output: Step, widths: tuple[int, int], dtype: torch.dtype) -> None:
        self.output, self.widths, self.dtype = output, widths, dtype
        self.aggregations = [s for s in _reached(output, {}, deep=True) if s.kind in AGGREGATIONS]
        stops = np.cumsum([widths[0], *(step.size for step in self.aggregations)]).tolist()
        self.slots = dict(zip(self.aggregations, map(slice, stops, stops[1:]), strict=True))
        self.state: int = stops[-1]
        self.stages = {step: self._stage(step.message) for step in self.aggregations}
        self.readout = self._stage(output)

    @cached_property
    def last(self) -> set[Step]:
        """The aggregations that the output reads itself."""
        return {step for step in _reached(self.output, {}) if step.kind in AGGREGATIONS}

    @cached_property
    def reads(self) -> dict[tuple[Step, str], set[Step]]:
        """The features and aggregations that each message reads at its `source` and `target`."""
        found: dict[tuple[Step, str], set[Step]] = {}
        for step in self.aggregations:
            for end in ("source", "target"):
                lifts = [part.message for part in _reached(step.message, {}) if part.kind == end]
                leaves = (leaf for part in lifts for leaf in _reached(part, {}))
                found[step, end] = {s for s in leaves if s.kind in ("features", *AGGREGATIONS)}
        return found

    def needs(self, steps: set[Step]) -> list[Step]:
        """These aggregations of a node, and those of the same node that they read, in order."""
        found = set(steps)
        for step in reversed(self.aggregations):
            if step in found:
                found |= self.reads[step, "target"]
        return [step for step in self.aggregations if step in found]

    def __call__(self, graphs: Graphs) -> Array:
        """The model's scores in float64, from the stages alone."""
        return np.concatenate([self._run(part) for part in graphs.chunks(CELLS // self.state)])

    def _run(self, graphs: Graphs) -> Array:
        nodes = np.pad(graphs.x.astype(np.float64), [(0, 0), (0, self.state - self.widths[0])])
        pooled = np.zeros((len(graphs), self.state))
        for step in self.aggregations:
            states, (source, target), edges = nodes, graphs.edge_index, graphs.edge_attr
            if step.level == "graph":
                states, source, target = pooled, np.arange(len(nodes)), graphs.batch
                edges = np.zeros((len(nodes), self.widths[1]))
            sent = self.stages[step](np.hstack([states[target], nodes[source], edges]))
            states[:, self.slots[step]] = _combined(step.kind, sent, target, len(states))
        states = pooled if self.output.level == "graph" else nodes
        return self.readout(np.pad(states, [(0, 0), (0, self.state + self.widths[1])]))

    def _stage(self, step: Step) -> Network:
        run = _Stage(self)
        return build("stage", run.x, run.flat(step, 0))


class _Stage(Run):
    """Node 0 is the target of edge 0, and node 1 its source."""

    def __init__(self, program: Program) -> None:
        super().__init__(program.dtype)
        self.program, self.x = program, variable((2 * program.state + program.widths[1],))

    def features(self, row: int, edge: bool) -> Value:
        start = self.program.state * (2 if edge else row)
        return self.x.take(start + np.arange(self.program.widths[edge]))

    def ends(self, edge: int) -> tuple[int, int]:
        return 1, 0

    def aggregate(self, step: Step, node: int) -> Value:
        return self.x.take(node * self.program.state + np.r_[self.program.slots[step]])


def _reached(step: Step, seen: dict[Step, None], deep: bool = False) -> Iterator[Step]:
    """What it is made of, operands first: within its own row, unless `deep`."""
    if step not in seen:
        seen[step] = None
        for operand in step.operands if deep or step.kind == "call" else ():
            yield from _reached(operand, seen, deep)
        yield step


def _combined(kind: str, sent: Array, target: Array, size: int) -> Array:
    counts = np.bincount(target, minlength=size)[:, None]
    start, combine = {"max": (-np.inf, np.maximum), "min": (np.inf, np.minimum)}.get(
        kind, (0.0, np.add)
    )
    result = np.full((size, sent.shape[1]), start)
    combine.at(result, target, sent)
    return np.where(counts > 0, result / (counts.clip(min=1) if kind == "mean" else 1), 0)
