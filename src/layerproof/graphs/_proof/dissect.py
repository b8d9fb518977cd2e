"""From a model to its `Program`, or a refusal that says why it has none."""

import operator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves, tree_map_only

from layerproof.errors import ModelError, describe
from layerproof.graphs._graphs import Graphs
from layerproof.graphs._model import GraphModel
from layerproof.graphs._proof import rows
from layerproof.graphs._proof.program import Program, Step
from layerproof.graphs._proof.purity import check_pure
from layerproof.graphs._proof.routes import Index, route, with_batch
from layerproof.graphs._proof.rows import FACTORIES, RESHAPES, Looped, Sizes
from layerproof.graphs._proof.sizes import SIZED
from layerproof.graphs._proof.unbatched import check_unbatched, same_networks
from layerproof.network.symbolic import Call, apply, operator_name, trace

PROBES = (Sizes(53, 149), Sizes(1013, 2069))
"""Primes, so that no layer's width is taken for a number of rows."""


def dissect(model: GraphModel, ignores_edges: bool = False) -> Program:
    """Every operator must treat each row alone, or move rows along edges, or aggregate them."""
    program = _program(model, ignores_edges)
    check_unbatched(
        model,
        _probe(model, PROBES[0]),
        lambda alone: _same(program, _program(alone, ignores_edges)),
    )
    return program


def _same(ours: Program, theirs: Program) -> bool:
    kinds = [[(s.level, s.kind, s.size) for s in p.aggregations] for p in (ours, theirs)]
    stages = [[*p.stages.values(), p.readout] for p in (ours, theirs)]
    return kinds[0] == kinds[1] and same_networks(*stages)


def _program(model: GraphModel, ignores_edges: bool) -> Program:
    (output, first), (_, second) = (_read(model, sizes, ignores_edges) for sizes in PROBES)
    if first != second:
        raise ModelError(f"{SIZED}, or keeps state from one graph to the next")
    return Program(output, model.widths, model.dtype)


def _probe(model: GraphModel, sizes: Sizes) -> Graphs:
    """The last node has no edges, which shows a scatter that would lose it."""
    return Graphs.single(
        np.zeros((sizes.node, model.widths[0])),
        np.random.default_rng(0).integers(sizes.node - 1, size=(2, sizes.edge)),
        np.zeros((sizes.edge, model.widths[1])),
    )


def _read(model: GraphModel, sizes: Sizes, ignores_edges: bool) -> tuple[Step, list[object]]:
    """The output, and a record of the trace that does not depend on the graph's size."""
    graph, (node_width, edge_width) = _probe(model, sizes), model.widths
    traced = trace(lambda *given: model.scores(*given), *model.tensors(graph))
    given = iter(
        [
            Step("node", "features", (1, node_width)),
            Index("pairs"),
            Step("edge", "features", (1, edge_width)),
            Index("batch"),
        ]
    )
    values: dict[fx.Node, Any] = {}
    record: list[object] = []
    for node in traced.graph.nodes:
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
        if node.op == "placeholder":
            values[node] = next(given)
        elif node.op == "get_attr":
            values[node] = operator.attrgetter(node.target)(traced).detach().clone()
            record.append((values[node].shape, values[node].double().numpy().tobytes()))
        elif node.op == "output":
            break
        else:
            try:
                values[node] = _typed(node, args, kwargs, sizes)
            except (TypeError, ValueError, AttributeError, IndexError, RuntimeError) as error:
                raise ModelError(f"{node.name!r} cannot be followed ({describe(error)})") from error
            record.append(_noted(node, values[node], sizes))
    check_pure(model, graph, any_edges=True, ignores_edges=ignores_edges)
    output = tree_leaves(args)[0]
    if not isinstance(output, Step) or output.level != model.task:
        raise ModelError(f"its output is not computed for each {model.task} by passing messages")
    return output, [*record, str(node.args)]


def _typed(node: fx.Node, args: Any, kwargs: Any, sizes: Sizes) -> Any:
    result = node.meta.get("val")
    dtype = next((leaf.dtype for leaf in tree_leaves(result) if isinstance(leaf, Tensor)), None)
    name = operator_name(node.target)
    call = with_batch(Call(node.target, args, kwargs, node.name, dtype))
    shapes = fx.node.map_arg(node.args, lambda operand: operand.meta.get("val"))
    varying = [leaf for leaf in call.leaves if isinstance(leaf, Step | Looped | Index)]
    if name == "getitem" and isinstance(args[0], list | tuple):
        return args[0][args[1]]
    if name in FACTORIES:
        blanks = tree_map_only(
            Tensor, lambda like: torch.zeros(like.shape, dtype=like.dtype), shapes
        )
        return rows.constant(apply(replace(call, args=blanks)), sizes, uniform=True)
    if name == "arange" and list(args) in ([sizes.node], [0, sizes.node]) and dtype == torch.int64:
        return Index("every")
    if not varying:
        value = apply(call)
        repeats = name == "expand" and (args[0].ndim < value.ndim or len(args[0]) == 1)
        return rows.constant(value, sizes, uniform=repeats)
    if any(isinstance(leaf, Index) for leaf in varying):
        return route(call, shapes, result, sizes)
    return rows.row_by_row(call, shapes, result, sizes)


def _noted(node: fx.Node, value: Any, sizes: Sizes) -> object:
    """Only where a number of rows gives a tensor its rows may it differ between graphs."""
    name = operator_name(node.target)
    shaping = name in (*FACTORIES, *RESHAPES, "expand", "slice", "arange")
    leaves = tree_leaves((node.args, node.kwargs))
    if shaping and isinstance(value, Step | Looped | Index):
        shape = node.meta["val"].shape
        rank = -1 if isinstance(value, Index) and value.role in ("pairs", "every") else 0
        if shape and shape[rank] in leaves and shape[rank] in sizes.levels:
            leaves[leaves.index(shape[rank])] = sizes.levels[shape[rank]]
    return str(node.target), list(map(str, leaves)), list(map(_frozen, tree_leaves(value)))


def _frozen(value: Any) -> object:
    """The numbers that the program keeps of it, and uses on graphs of every size."""
    if isinstance(value, Looped):
        return _frozen(value.edge), _frozen(value.node)
    if not isinstance(value, Step):
        return getattr(value, "shape", None)
    numbers = [leaf for leaf in value.call.leaves if isinstance(leaf, int)] if value.call else []
    return value.shape, numbers, None if value.constant is None else repr(value.constant.tolist())
