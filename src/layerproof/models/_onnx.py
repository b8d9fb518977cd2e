"""An ONNX file as a `Model`, run by onnxruntime."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor

from layerproof.data import Inputs, Raw, count_rows, take
from layerproof.errors import ModelError, describe
from layerproof.models._dataflow import Dataflow, Step
from layerproof.models._layers import Layer
from layerproof.models._model import (
    Chooser,
    Model,
    Reducer,
    Tapped,
    arrange,
    cycled,
    describe_inputs,
    token_mask,
)
from layerproof.models._onnx_digest import graph_digest
from layerproof.models._onnx_graph import PER_BATCH, all_nodes, as_floats, operands, prune, scales

FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE)
TYPES = {**dict.fromkeys(FLOATS, torch.float32), onnx.TensorProto.UINT8: torch.uint8}
NOT_NUMBERS = (onnx.TensorProto.STRING, onnx.TensorProto.UNDEFINED)


class OnnxModel(Model):
    """Layers are named as the graph's tensors. A fixed batch size is met by running in parts."""

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        try:
            self._proto = onnx.load(path, format="protobuf")
        except Exception as error:
            raise ModelError(f"{path}: not a readable ONNX file ({describe(error)})") from error
        graph = self._proto.graph
        constants = {tensor.name for tensor in graph.initializer}
        self.inputs = {i.name: i.type.tensor_type for i in graph.input if i.name not in constants}
        if not self.inputs:
            raise ModelError(f"{path}: not an ONNX model with an input")
        if any(kind.elem_type in NOT_NUMBERS for kind in self.inputs.values()):
            raise ModelError(f"{path} takes strings or sequences; export a model of numeric arrays")
        self.output = self._class_scores()
        first = next(iter(self.inputs.values()))
        self.batch = max(first.shape.dim[0].dim_value, 0) if first.shape.dim else 0
        self.input_type = TYPES.get(first.elem_type, torch.int64)
        self.row_by_row = any(node.op_type in PER_BATCH for node in all_nodes(graph))
        """It is quantised dynamically, and only alone does an input get a result of its own."""
        versions = {entry.domain or "ai.onnx": entry.version for entry in self._proto.opset_import}
        self.opset = versions.get("ai.onnx", 0)
        self._tracing: Any = None

    @property
    def size(self) -> int:
        return sum(tensor.ByteSize() for tensor in self._proto.graph.initializer)

    def input_names(self, count: int) -> list[str]:
        return list(self.inputs) if count == len(self.inputs) else super().input_names(count)

    def fingerprint(self) -> str:
        return graph_digest(self._proto.graph)

    def examples(self) -> list[Raw]:
        return [
            {
                name: torch.ones(2, *(max(d.dim_value, 0) or free for d in kind.shape.dim[1:]))
                for name, kind in self.inputs.items()
            }
            for free in (8, 224)
        ]

    def trace(self, inputs: Inputs) -> tuple[Dataflow, int]:
        flow, rows = Dataflow(output=self.output), self.batch or count_rows(inputs)
        graph = self._proto.graph
        varying = set(self.inputs)
        matrices = {tensor.name for tensor in graph.initializer if len(tensor.dims) > 1}
        for node in graph.node:
            read = tuple(name for name in operands(node) if name in varying)
            outputs = tuple(filter(None, node.output))
            weighted = not matrices.isdisjoint(node.input)
            if not read:
                if weighted or any(len(attribute.t.dims) > 1 for attribute in node.attribute):
                    matrices.update(outputs)
            elif node.op_type != "ZipMap":
                varying.update(outputs)
                flow.steps.append(Step(node.op_type.lower(), read, outputs, weighted))
                flow.names.update({name: (name, node.op_type) for name in outputs})
        self._tracing = self._tracing or self._session(list(flow.names), optimise=False)
        results = self._run(self._tracing, self.named(cycled(inputs, range(rows))))
        for name, result in zip(flow.names, results, strict=True):
            if isinstance(result, np.ndarray) and result.dtype.kind == "f":
                flow.shapes[name] = result.shape
            if name == self.output:
                flow.scores = torch.from_numpy(result)
        return flow, rows

    def tap(self, layers: Sequence[Layer], reducers: Sequence[Reducer]) -> Tapped:
        self._tracing = None
        names = list(dict.fromkeys([self.output, *(layer.name for layer in layers)]))
        session = self._session(names, optimise=True)

        def run_once(inputs: Inputs) -> list[Tensor]:
            named = self.named(inputs)
            found = dict(zip(names, map(torch.from_numpy, self._run(session, named)), strict=True))
            mask = token_mask(named)
            return [found[self.output]] + [
                reducer(arrange(found[layer.name], layer), mask if layer.tokens else None)
                for layer, reducer in zip(layers, reducers, strict=True)
            ]

        def run(inputs: Inputs) -> tuple[Tensor, list[Tensor]]:
            rows, size = count_rows(inputs), self.batch
            if self.row_by_row:  # Copies of a row fill a fixed batch, and leave its scales alone.
                alone = (cast(Inputs, take(inputs, [row] * (size or 1))) for row in range(rows))
                parts = [[result[:1] for result in run_once(row)] for row in alone]
            elif not size or size == rows:
                scores, *readings = run_once(inputs)
                return scores, readings
            else:
                starts = range(0, rows, size)
                parts = [run_once(cycled(inputs, range(at, at + size))) for at in starts]
            scores, *readings = (torch.cat(column)[:rows] for column in zip(*parts, strict=True))
            return scores, readings

        return run

    def exit_at(self, layer: Layer) -> Callable[[Inputs, Chooser], Tensor | None]:
        if self.batch:
            raise ModelError(f"{self.name} has a fixed batch size; export it with an open one")
        if layer.name in scales(self._proto.graph):
            raise ModelError(f"{layer.name} holds integers, so {self.name} cannot be cut there")
        head = self._session([layer.name], optimise=True)
        tail = self._session([self.output], optimise=True, start=layer.name)

        def run(inputs: Inputs, choose: Chooser) -> Tensor | None:
            (activations,) = self._run(head, self.named(inputs))
            if not len(rows := choose(torch.from_numpy(activations))):
                return None
            return torch.from_numpy(tail.run(None, {layer.name: activations[rows.numpy()]})[0])

        return run

    def cut(self, outputs: Sequence[str], start: str = "") -> onnx.ModelProto:
        """A copy that gives these tensors, dequantised. With `start`, that is the only input."""
        proto = onnx.ModelProto()
        proto.CopyFrom(self._proto)
        outputs = as_floats(proto.graph, outputs)
        prune(proto.graph, outputs, start)
        if start:
            kind = next(iter(self.inputs.values())).elem_type
            kind = kind if kind in FLOATS else onnx.TensorProto.FLOAT
            del proto.graph.input[:]
            proto.graph.input.append(onnx.helper.make_tensor_value_info(start, kind, None))
        del proto.graph.output[:]
        proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        return proto

    def _class_scores(self) -> str:
        """The output called logits, or the first of floats, or what scikit-learn's ZipMap reads."""
        graph = self._proto.graph
        names = [out.name for out in graph.output if out.type.tensor_type.elem_type in FLOATS]
        names += [node.input[0] for node in graph.node if node.op_type == "ZipMap"]
        if not names:
            raise ModelError(f"{self.name} has no floating-point output, so no class scores")
        return "logits" if "logits" in names else str(names[0])

    def _session(self, outputs: Sequence[str], *, optimise: bool, start: str = "") -> Any:
        proto = self.cut(outputs, start)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = torch.get_num_threads()
        # Idle workers that spin would take the cores from the probes, which run in torch.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # A plan for memory is made anew for each batch size, and after an exit that always varies.
        options.enable_mem_pattern = not start
        if not optimise:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            return onnxruntime.InferenceSession(
                proto.SerializeToString(), options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:
            raise ModelError(f"{self.name}: onnxruntime refuses it ({describe(error)})") from error

    def named(self, inputs: Inputs) -> dict[str, Tensor]:
        """A batch by the names of the graph's inputs."""
        if not isinstance(inputs, dict):
            given = (inputs,) if isinstance(inputs, Tensor) else inputs
            inputs = dict(zip(self.inputs, given, strict=False))
        if missing := [name for name in self.inputs if name not in inputs]:
            raise ModelError(f"{self.name} also needs the input {missing[0]!r}; pass dict batches")
        return inputs

    def _run(self, session: Any, named: dict[str, Tensor]) -> list[Any]:
        feed = {}
        for name, kind in self.inputs.items():
            wanted, given = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type), named[name]
            feed[name] = np.ascontiguousarray(given.numpy(force=True), wanted)
            if wanted.kind != "f" and not np.array_equal(feed[name], given.numpy(force=True)):
                raise ModelError(f"{self.name} takes {wanted}, which cannot hold these inputs")
        try:
            return list(session.run(None, feed))
        except Exception as error:
            shapes = ", ".join(
                str([size.dim_value or "any" for size in kind.shape.dim])
                for kind in self.inputs.values()
            )
            raise ModelError(
                f"{self.name} takes shape {shapes}, and failed on {describe_inputs(named)}, "
                f"with {describe(error)}"
            ) from error
