"""`GraphModel`: run a user's model on any graphs."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing

from layerproof.data import Feature, Schema
from layerproof.devices import exact_float32
from layerproof.errors import LayerproofError, ModelError, describe
from layerproof.graphs._calling import CPU, LINK_PREDICTION, Calling, private_copy, tripwire
from layerproof.graphs._domain import Task
from layerproof.graphs._endings import ENDINGS, Endings
from layerproof.graphs._features import declared
from layerproof.graphs._graphs import Array, Graphs

CELLS = 20_000_000
"""Numbers in a layer of one batch, roughly."""
UNSEEN_HOPS = 2
"""Assumed of a model that passes its messages without `MessagePassing`."""


class GraphModel:
    """Takes features, and gives outputs, in the user's units. `sample` shows their form.

    It runs a copy of `source`, on the CPU until it is `placed` elsewhere.
    """

    def __init__(self, source: nn.Module, name: str, sample: Graphs, schema: Schema) -> None:
        self.source, self.name, self.form = source, name, sample.form
        self.module = module = private_copy(source, name)
        self.device = CPU
        self._host: GraphModel | None = None
        self.widths = sample.x.shape[1], sample.edge_attr.shape[1]
        self._calling = Calling.of(module, name)
        weights = (tensor for tensor in module.parameters() if tensor.is_floating_point())
        self.dtype = next(weights, torch.empty(0)).dtype
        if self.dtype not in (torch.float32, torch.float64):
            raise ModelError(f"{name} is in {self.dtype}; convert it with .float()")
        inputs = (declared(schema, edge).features for edge in (False, True))
        self._scaling = [self._scale(features) for features in (*inputs, schema.outputs)]
        self._skip: int | None = None
        self.task, self.width = self._read_task(sample)
        self.ending: str | None = None
        self.hops = self._observe(_path(sample, 5), _path(sample, 7))
        self.batches = self._independent(sample)

    @property
    def host(self) -> "GraphModel":
        """On the CPU. Proofs and counterexamples rest on this one alone."""
        return self._host or self

    def fresh(self, device: torch.device = CPU) -> "GraphModel":
        """With a new copy of the module, which has seen none of our graphs."""
        found = copy.copy(self)
        found.module, found.device = private_copy(self.source, self.name, device), device
        found._scaling = [None if rows is None else rows.to(device) for rows in self._scaling]
        found._host = None if device == CPU else self.host
        return found

    def unbatched(self, graph: Graphs) -> "GraphModel | None":
        """It is given no `batch`. None if it takes none anyway, or fails on this graph without."""
        if not self._calling.takes_batch:
            return None
        found = self.fresh()
        found._calling = replace(self._calling, batched=False)
        found.ending = found._skip = None
        try:
            outputs = found._call(*found.tensors(graph), 1)
        except ModelError:
            return None
        if outputs.numel() != self.width * (len(graph.x) if self.task == "node" else 1):
            raise ModelError(f"it gives outputs of shape {tuple(outputs.shape)}")
        found._observe(graph)
        return found

    def placed(self, device: torch.device, sample: Graphs) -> "GraphModel":
        """It must give the same outputs there."""
        if device == self.device:
            return self
        try:
            found, graph = self.fresh(device), _path(sample, 7)
            ours, theirs = (model.predict(graph, ended=False) for model in (self, found))
        except (ModelError, RuntimeError) as error:
            cause = describe(error.__cause__ or error)
            raise ModelError(f"{self.name} does not run on {device} ({cause})") from error
        if not np.allclose(ours, theirs, 0, 1e-3 * (1 + abs(np.nan_to_num(ours)).max()), True):
            raise ModelError(f"{self.name} gives other outputs on {device} than on the CPU")
        return found

    @contextmanager
    def exactly(self) -> Iterator[None]:
        """In its own precision, whatever the caller has switched on."""
        with exact_float32(), torch.autocast(self.device.type, enabled=False):
            yield

    def tensors(self, graphs: Graphs) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Copies of x, edge_index, edge_attr and batch, since a model may write to them."""
        x, edges = (self.tensor(rows, self.dtype) for rows in (graphs.x, graphs.edge_attr))
        return x, self.tensor(graphs.edge_index), edges, self.tensor(graphs.batch)

    def tensor(self, values: Array, dtype: torch.dtype | None = None) -> Tensor:
        return torch.tensor(values, dtype=dtype, device=self.device)

    def scores(
        self,
        x: Tensor,
        edge_index: Tensor,
        edges: Tensor,
        batch: Tensor,
        count: int = 1,
        extra: dict[str, Tensor] | None = None,
        noted: list[object] | None = None,
    ) -> Tensor:
        """(nodes or graphs, outputs), before any final softmax or sigmoid.

        The call that is left out is added to `noted`.
        """
        with Endings(self._skip, noted) if self.ending else nullcontext():
            raw = self._call(x, edge_index, edges, batch, count, extra).reshape(-1, self.width)
        return raw if self._scaling[2] is None else raw * self._scaling[2][1] + self._scaling[2][0]

    def finish(self, scores: Tensor) -> Tensor:
        return ENDINGS[self.ending](scores) if self.ending else scores

    def predict(self, graphs: Graphs, ended: bool = True) -> Array:
        """(nodes or graphs, outputs) in float64, as the model gives them for each graph alone."""
        rows = CELLS // max(64, *self.widths) if self.batches else 0
        found = []
        with torch.no_grad(), self.exactly():
            for part in graphs.chunks(rows):
                scores = self.scores(*self.tensors(part), len(part))
                if len(scores) != (len(part.x) if self.task == "node" else len(part)):
                    raise ModelError(
                        f"{self.name} gave {len(scores)} rows for {len(part.x)} nodes in "
                        f"{len(part)} graphs; give each scatter its dim_size"
                    )
                found.append(
                    (self.finish(scores) if ended else scores).to(torch.float64, copy=True)
                )
        return torch.cat(found).numpy(force=True)

    def ignores_edge_features(self, graphs: Graphs) -> bool:
        """For a model that runs without them: whether it leaves them alone if it is given some."""
        touched: list[str] = []
        graph = _path(graphs, 5)
        wire = tripwire(len(graph.edge_attr), touched)
        try:
            offered = self._call(*self.tensors(graph), 1, {"edge_attr": wire, "edge_weight": wire})
        except ModelError:
            return False
        plain = self._call(*self.tensors(graph), 1)
        return not touched and torch.equal(offered.nan_to_num(), plain.nan_to_num())

    def makes_own_features(self, graphs: Graphs) -> bool:
        """Whether it runs without `x`, and then gives other outputs than with these graphs'."""
        graph = _path(graphs, 7)
        try:
            without = self._call(*self.tensors(graph), 1, {"x": None, "num_nodes": len(graph.x)})
        except ModelError:
            return False
        given = self._call(*self.tensors(graph), 1)
        return without.shape != given.shape or not torch.allclose(without, given, equal_nan=True)

    def _scale(self, features: Sequence[Feature]) -> Tensor | None:
        rows = [(float(feature.mean), float(feature.std)) for feature in features]
        return torch.tensor(rows, dtype=self.dtype).T if any(f.scaled for f in features) else None

    def _call(
        self,
        x: Tensor,
        edge_index: Tensor,
        edges: Tensor,
        batch: Tensor,
        count: int,
        extra: dict[str, Any] | None = None,
    ) -> Tensor:
        x, edges = (
            rows if scale is None or not rows.shape[1] else (rows - scale[0]) / scale[1]
            for rows, scale in zip((x, edges), self._scaling, strict=False)
        )
        try:
            result: Any = self._calling(
                self.module, self.form, x, edge_index, edges, batch, count, extra
            )
        except LayerproofError:
            raise
        except Exception as error:
            if "edge_label_index" in str(error):
                raise ModelError(f"{self.name} {LINK_PREDICTION}") from error
            raise ModelError(
                f"{self.name} failed on a graph with {self.widths[0]} node features and "
                f"{self.widths[1]} edge features, with {describe(error)}"
            ) from error
        if not isinstance(result, Tensor):
            raise ModelError(
                f"{self.name} returns a {type(result).__name__}; wrap it so that it returns one "
                "tensor, with a row for each node or graph"
            )
        return result

    def _read_task(self, sample: Graphs) -> tuple[Task, int]:
        shapes = [tuple(self._call(*self.tensors(_path(sample, n)), 1).shape) for n in (5, 7)]
        if shapes[0] == shapes[1] and np.prod(shapes[0][:-1]) == 1:
            return "graph", int(np.prod(shapes[0]))
        if shapes[0][1:] == shapes[1][1:] and len(shapes[0]) in (1, 2):
            if (shapes[0][0], shapes[1][0]) == (5, 7):
                return "node", int(np.prod(shapes[0][1:]))
            if (shapes[0][0], shapes[1][0]) == (8, 12):
                raise ModelError(f"{self.name} gives a row for each edge, so it {LINK_PREDICTION}")
        if shapes == [(5, 5), (7, 7)]:
            raise ModelError(f"{self.name} scores each pair of nodes, so it {LINK_PREDICTION}")
        raise ModelError(
            f"{self.name} gives shapes {shapes[0]} and {shapes[1]} for graphs of 5 and 7 nodes; it "
            "must give a row for each node, or one for each graph"
        )

    def _observe(self, *graphs: Graphs) -> int:
        """Find the ending. Returns the number of times that messages are passed.

        On one graph, a softmax over the nodes could pass for one over the outputs.
        """
        calls: list[None] = []
        layers = (part for part in self.module.modules() if isinstance(part, MessagePassing))
        hooks = [
            p.register_propagate_forward_pre_hook(lambda *_: calls.append(None)) for p in layers
        ]
        endings = set()
        for graph in graphs:
            calls.clear()
            with torch.inference_mode(False), torch.no_grad(), Endings() as seen:
                outputs = self._call(*self.tensors(graph), 1)
            endings.add((seen.final(outputs.reshape(-1, self.width)), len(seen.calls) - 1))
        for hook in hooks:
            hook.remove()
        if self._scaling[2] is None and len(endings) == 1:
            self.ending, self._skip = endings.pop()
        return len(calls) or UNSEEN_HOPS

    def _independent(self, sample: Graphs) -> bool:
        """Whether graphs can share a batch. Refuses a model that does not repeat itself."""
        parts = [_path(sample, 5), _path(sample, 7, closed=True), _path(sample, 5, closed=True)]
        self.batches = True
        alone = [self.predict(part) for part in parts]
        if not np.allclose(alone[0], self.predict(parts[0]), 1e-5, 1e-7, equal_nan=True):
            raise ModelError(f"{self.name} gives other outputs each time, even in eval mode")
        try:
            together = self.predict(Graphs.union(parts))
        except (ModelError, RuntimeError):
            return False
        return np.allclose(np.concatenate(alone), together, 1e-4, 1e-5, equal_nan=True)


def _path(sample: Graphs, nodes: int, closed: bool = False) -> Graphs:
    """An undirected path or cycle with features from the sample."""
    random, steps = np.random.default_rng(nodes + closed), np.arange(nodes - (not closed))
    rows = sample.edge_attr if len(sample.edge_attr) else np.ones((1, sample.edge_attr.shape[1]))
    edges = np.array([steps, (steps + 1) % nodes])
    path = Graphs.single(random.choice(sample.x, nodes), edges, random.choice(rows, len(steps)))
    return replace(path.mirrored(), form=sample.form)
