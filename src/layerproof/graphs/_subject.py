"""Bring a model, its graphs and their schema together."""

import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import nn

from layerproof.data import Schema
from layerproof.devices import pick_device
from layerproof.errors import DataError, ModelError
from layerproof.graphs._calling import CPU, Calling
from layerproof.graphs._domain import Domain, Head
from layerproof.graphs._features import declared, describe_table
from layerproof.graphs._graphs import Array, Form, Graphs
from layerproof.graphs._model import GraphModel
from layerproof.graphs._read import read_graphs
from layerproof.graphs._sampling import random_graphs
from layerproof.models import TorchModel, load_model

SchemaSource: TypeAlias = Schema | str | os.PathLike[str] | None
Device: TypeAlias = str | torch.device | None
SAMPLE = 64
"""Graphs on which the meaning of the outputs, and the use of edge features, are judged."""


@dataclass(frozen=True)
class Subject:
    model: GraphModel
    fingerprint: str
    domain: Domain
    graphs: Graphs | None
    declared: bool
    """A schema describes the features."""
    notes: tuple[str, ...]
    """What was assumed."""


def torch_model(gnn: Any) -> TorchModel:
    model = load_model(gnn)
    if not isinstance(model, TorchModel):
        raise ModelError(f"{model.name}: a graph model is a torch module, or file.py:factory")
    return model


def open_subject(
    gnn: Any,
    source: Any = None,
    schema: SchemaSource = None,
    task: str | None = None,
    regression: bool | None = None,
    device: Device = CPU,
) -> Subject:
    """With no device it is CUDA, if there is one and the model runs there."""
    place = pick_device(device)
    if task not in (None, "node", "graph"):
        other = "link prediction is not supported" if task in ("link", "edge") else f"not {task!r}"
        raise ModelError(f"the task is node or graph; {other}")
    if isinstance(schema, str | os.PathLike):
        schema = Schema.load(schema)
    schema, original = schema or Schema(), torch_model(gnn)
    Calling.of(original.module, original.name)
    module = original.module
    readings = _blanks(module, schema) if source is None else read_graphs(source)
    model, graphs, notes = _first_that_runs(module, original.name, readings, schema)
    if task not in (None, model.task):
        raise ModelError(f"{model.name} gives a row for each {model.task}, not for each {task}")
    spread = np.linspace(0, len(graphs) - 1, min(len(graphs), SAMPLE)).astype(int)
    sample = graphs.take(spread)
    edges = declared(schema, True)
    if (blind := _without_edge_features(model, sample, schema)) and not edges.features:
        model, graphs = blind, replace(graphs, edge_attr=graphs.edge_attr[:, :0], form=blind.form)
        sample = graphs.take(spread)
    rows = slice(0 if source is None else None)
    domain = Domain(
        describe_table(declared(schema, False), graphs.x[rows], edge=False),
        describe_table(edges, graphs.edge_attr[rows], edge=True),
        _head(model, graphs.labels, schema, regression),
        directed=source is None or bool(graphs.one_way.any()),
        ignores_edges=not model.widths[1] and model.ignores_edge_features(sample),
    )
    if model.width == 1:
        if source is None:
            sample = random_graphs(domain, SAMPLE, np.random.default_rng(0))
        domain = replace(domain, head=replace(domain.head, threshold=_threshold(model, sample)))
    if any(getattr(part, "cached", False) is True for part in original.module.modules()):
        notes.append("Layers with cached=True ignore a new graph, so they were run without it.")
    try:
        model = model.placed(place, sample)
    except ModelError as error:
        if device is not None:
            raise ModelError(f"{error}; use the device cpu") from error
        notes.append(f"{error}, so the CPU was used.")
    given = None if source is None else graphs
    return Subject(model, original.fingerprint(), domain, given, bool(schema.inputs), tuple(notes))


def _widths(module: nn.Module, *names: str) -> list[int]:
    """Those that its layers declare, and then small ones."""
    found = (getattr(part, name, None) for part in module.modules() for name in names)
    sizes = [size[0] if isinstance(size, tuple) else size for size in found]
    return list(dict.fromkeys([*(s for s in sizes if isinstance(s, int) and s > 0), *range(1, 9)]))


def _blanks(module: nn.Module, schema: Schema) -> Iterator[Graphs]:
    """Stand-ins for data, with each number of features that the model may take."""
    nodes, edges = (len(declared(schema, edge).features) for edge in (False, True))
    node_widths = [nodes] if nodes else sorted(_widths(module, "in_channels", "in_features"))
    edge_widths = [edges] if edges else [0, *sorted(_widths(module, "edge_dim", "in_channels"))]
    for g, f in itertools.product(edge_widths, node_widths):
        random = np.random.default_rng(0)
        blank = Graphs.single(
            random.random((4, f)) * [[1], [1], [1], [0]],
            np.array([[0, 1], [1, 0]]),
            random.random((2, g)),
        )
        yield blank
        if g == 1:
            yield replace(blank, form=Form(flat_edges=True))
            yield replace(blank, form=Form(weighted=True))


def _variants(module: nn.Module, graphs: Graphs) -> Iterator[tuple[Graphs, list[str]]]:
    floats = replace(graphs.form, whole_nodes=False, whole_edges=False)
    edges_only = replace(graphs.form, whole_nodes=False)
    for form in dict.fromkeys([floats, edges_only, graphs.form]):
        if graphs.x.shape[1]:
            yield replace(graphs, form=form), []
            continue
        for width in _widths(module, "in_channels", "in_features"):
            ones = np.ones((len(graphs.x), width), np.float32)
            note = f"The graphs have no node features, so each node was given {width} ones."
            yield replace(graphs, x=ones, form=form), [note]


def _first_that_runs(
    module: nn.Module, name: str, readings: Iterator[Graphs] | list[Graphs], schema: Schema
) -> tuple[GraphModel, Graphs, list[str]]:
    errors = []
    variants = ((reading, *found) for reading in readings for found in _variants(module, reading))
    for reading, graphs, notes in variants:
        try:
            if len(declared(schema, False).features) not in (0, graphs.x.shape[1]):
                describe_table(declared(schema, False), graphs.x, edge=False)
            model = GraphModel(module, name, graphs, schema)
            if not reading.x.shape[1] and model.makes_own_features(graphs):
                raise ModelError(
                    f"{name} makes its own features for graphs without x; give the graphs "
                    "those features as x"
                )
            return model, graphs, notes
        except (ModelError, DataError) as error:
            errors.append(error)
    # A model that ran, and was refused for what it gave, says more than one that did not run.
    raise next((error for error in errors if error.__cause__ is None), errors[0])


def _without_edge_features(model: GraphModel, sample: Graphs, schema: Schema) -> GraphModel | None:
    """The model run without them, if it never looks at them."""
    if not sample.edge_attr.shape[1]:
        return None
    form = replace(sample.form, weighted=False)
    bare = replace(sample, edge_attr=sample.edge_attr[:, :0], form=form)
    try:
        blind = GraphModel(model.source, model.name, bare, schema)
        same = np.array_equal(blind.predict(bare), model.predict(sample))
    except ModelError:
        return None
    return blind if same and blind.ignores_edge_features(bare) else None


def _head(model: GraphModel, labels: Array | None, schema: Schema, regression: bool | None) -> Head:
    names = tuple(feature.name for feature in schema.outputs)
    if len(names) not in (0, model.width):
        raise DataError(f"the schema has {len(names)} outputs, and {model.name} {model.width}")
    names = names or (("y",) if model.width == 1 else tuple(f"y[{k}]" for k in range(model.width)))
    if regression is None:
        if labels is None or model.ending:
            regression = model.width == 1 and not model.ending
        elif model.width == 1:
            regression = not np.isin(labels, (0, 1)).all()
        else:
            regression = bool((labels != labels.round()).any() and labels.dtype.kind == "f")
    return Head(model.task, names, regression, lowest=schema.prediction == "lowest")


def _threshold(model: GraphModel, sample: Graphs) -> float:
    """An estimate of a 0 or a 1 passes a half, and unlike a logit is never far below 0."""
    outputs = model.predict(sample)
    estimates = outputs.min() > -0.25 and outputs.max() > 0.5
    return 0.5 if estimates or model.ending == "sigmoid" else 0.0
