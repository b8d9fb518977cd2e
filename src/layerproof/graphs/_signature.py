"""A model's outputs on one graph. They tell apart models that have the same weights."""

from dataclasses import dataclass, replace

import numpy as np
from torch import nn

from layerproof.data import Schema
from layerproof.errors import ModelError
from layerproof.graphs._domain import Domain
from layerproof.graphs._graphs import Array, Form, Graphs
from layerproof.graphs._model import GraphModel
from layerproof.graphs._sampling import random_rows
from layerproof.models import TorchModel

NODES = 12
EDGES = np.array(
    [
        [1, 2, 3, 4, 5, 0, 0, 2, 6, 6, 7, 8, 8, 9, 10, 3, 5, 10],
        [0, 0, 0, 0, 0, 1, 2, 1, 1, 1, 7, 7, 9, 4, 4, 10, 6, 8],
    ]
)
"""With several degrees, one-way edges, a loop, a duplicate and a lone node. Part of the format."""


@dataclass(frozen=True)
class Signature:
    """Features and outputs are flattened, and as the module itself takes and gives them."""

    x: tuple[float, ...]
    edge_attr: tuple[float, ...]
    form: Form
    outputs: tuple[float, ...] = ()

    @staticmethod
    def of(model: GraphModel, domain: Domain) -> "Signature":
        random = np.random.default_rng(0)
        x, edge_attr = (
            tuple(random_rows(table, count, random).ravel().tolist())
            for table, count in ((domain.nodes, NODES), (domain.edges, EDGES.shape[1]))
        )
        found = Signature(x, edge_attr, model.form)
        return replace(found, outputs=tuple(found._run(model.source, model.name).tolist()))

    def fits(self, model: TorchModel) -> bool:
        ours = np.array(self.outputs)
        theirs = self._run(model.module, model.name)
        room = 1e-4 * (1 + abs(ours).max(initial=0))
        return ours.shape == theirs.shape and np.allclose(ours, theirs, 0, room)

    def _run(self, module: nn.Module, name: str) -> Array:
        """Nothing if it fails on this graph."""
        x, rows = np.reshape(self.x, (NODES, -1)), EDGES.shape[1]
        edge_attr = np.reshape(self.edge_attr, (rows, len(self.edge_attr) // rows))
        graph = replace(Graphs.single(x, EDGES, edge_attr), form=self.form)
        try:
            return np.nan_to_num(GraphModel(module, name, graph, Schema()).predict(graph).ravel())
        except ModelError:
            return np.zeros(0)
