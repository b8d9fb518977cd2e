"""Unroll a model over one graph's edges into a `Network` of that graph's features."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from layerproof.errors import DataError, ModelError
from layerproof.graphs._graphs import Graphs
from layerproof.graphs._model import GraphModel
from layerproof.graphs._subject import SchemaSource, open_subject
from layerproof.network import Network


def unroll(
    gnn: Any, graph: Any, node: int | None = None, *, schema: SchemaSource = None
) -> Network:
    """The model on this graph's edges, for any features.

    The network's input is `x` and then any edge features that the model reads, both flattened. Its
    output is the row of `node`, or of the graph, or else the rows of all nodes.
    """
    subject = open_subject(gnn, graph, schema)
    graphs = subject.graphs
    if graphs is None or len(graphs) != 1:
        raise DataError("a model is unrolled over one graph")
    if node is not None and subject.model.task == "graph":
        raise ModelError(f"{subject.model.name} has no output for a node, only for the graph")
    if node is not None and not 0 <= node < len(graphs.x):
        raise DataError(f"the graph has no node {node}; its nodes are 0 to {len(graphs.x) - 1}")
    return unrolled(subject.model, graphs, node, ended=True)


def unrolled(model: GraphModel, graph: Graphs, node: int | None, ended: bool = False) -> Network:
    """Without `ended`, the outputs are the scores before any final softmax or sigmoid."""
    every = node is None and model.task == "node" and len(graph.x) > 1
    if ended and every and model.ending not in (None, "sigmoid"):
        raise ModelError(f"{model.name} ends in a {model.ending} for each node, so name one node")
    example = torch.tensor(np.concatenate([graph.x, graph.edge_attr], None), dtype=model.dtype)
    try:
        network = Network.from_torch(_Closed(model, graph, node, ended), example[None])
    except ModelError as error:
        reason = str(error).removeprefix(_Closed.__name__).lstrip(": ")
        raise ModelError(f"{model.name} cannot be unrolled: {reason}") from error
    return replace(network, name=model.name)


class _Closed(nn.Module):
    def __init__(self, model: GraphModel, graph: Graphs, node: int | None, ended: bool) -> None:
        super().__init__()
        self.gnn, self.model, self.node, self.ended = model.module, model, node, ended
        _, self.edge_index, _, self.batch = model.tensors(graph)
        self.shapes = graph.x.shape, graph.edge_attr.shape

    def forward(self, features: Tensor) -> Tensor:
        (nodes, width), edge_shape = self.shapes
        x = features[0, : nodes * width].reshape(nodes, width)
        edges = torch.zeros(edge_shape, dtype=features.dtype)
        if edges.numel():
            edges = features[0, nodes * width :].reshape(edge_shape)
        scores = self.model.scores(x, self.edge_index, edges, self.batch)
        row = (scores if self.node is None else scores[self.node]).reshape(1, -1)
        return self.model.finish(row) if self.ended else row
