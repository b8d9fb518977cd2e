"""For an ONNX model: trace the guard around a gap, and then put the model's own nodes in it."""

from collections.abc import Callable, Sequence
from typing import Any

import onnx
import torch
from onnx import helper, inliner, numpy_helper, version_converter
from torch import Tensor

from layerproof.data import Inputs, count_rows
from layerproof.errors import ModelError
from layerproof.guard._export.surgery import rename
from layerproof.guard._export.tail import OPSET
from layerproof.models import Layer, Model, OnnxModel, Reducer, Tapped, token_mask

DOMAIN = "layerproof"


class Gap(Model):
    """Stands for an ONNX model in a trace, where each pass leaves a node of the right shapes."""

    def __init__(self, source: OnnxModel, examples: Sequence[Inputs]) -> None:
        """The examples are the model's own inputs. A second one has another length."""
        self.name, self._source, self._examples = source.name, source, examples
        self._layers: Sequence[Layer] = ()
        self.opset = max(OPSET, source.opset)

    def tap(self, layers: Sequence[Layer], reducers: Sequence[Reducer]) -> Tapped:
        self._layers, source = layers, self._source
        whole = source.tap(layers, [lambda activations, _: activations] * len(layers))
        shapes = [[x.shape[1:] for x in (s, *rest)] for s, rest in map(whole, self._examples)]
        known = list(source.named(self._examples[0]).values())
        other = list(source.named(self._examples[-1]).values())
        varying = [at for at, x in enumerate(known) if x.shape[1:] != other[at].shape[1:]]

        def run(inputs: Inputs) -> tuple[Tensor, list[Tensor]]:
            named = source.named(inputs)
            at = varying[0] if varying else None
            longer = 0 if at is None else list(named.values())[at].shape[1] - known[at].shape[1]
            sizes = [
                [
                    count_rows(inputs),
                    *(a if a == b else a + longer for a, b in zip(*s, strict=True)),
                ]
                for s in zip(shapes[0], shapes[-1], strict=True)
            ]
            scores, *found = torch.onnx.ops.symbolic_multi_out(
                f"{DOMAIN}::Model",
                [named[name] for name in source.inputs],
                dtypes=[torch.float32] * len(sizes),
                shapes=sizes,
                version=1,
            )
            mask = token_mask(named)
            return scores, [
                reducer(activations, mask if layer.tokens else None)
                for activations, layer, reducer in zip(found, layers, reducers, strict=True)
            ]

        return run

    def fill(self, proto: onnx.ModelProto, *, rows: int | None) -> None:
        """Replace each stand-in node, for batches of so many rows or any. Passes share weights."""
        source = self._source.cut([self._source.output, *(layer.name for layer in self._layers)])
        if source.functions:
            source = inliner.inline_local_functions(source)
        if self._source.opset < self.opset:
            source = version_converter.convert_version(source, self.opset)
        if self._source.batch not in (0, rows):
            _free_batch(source.graph, self._source.batch)
        weights = {tensor.name: f"model/{tensor.name}" for tensor in source.graph.initializer}
        for tensor in source.graph.initializer:
            tensor.name = weights[tensor.name]
        proto.graph.initializer.extend(source.graph.initializer)
        del source.graph.initializer[:]
        nodes: list[onnx.NodeProto] = []
        for at, node in enumerate(proto.graph.node):
            nodes += (
                self._pass(source.graph, weights, node, at) if node.domain == DOMAIN else [node]
            )
        proto.graph.CopyFrom(_with_nodes(proto.graph, nodes))
        versions = {entry.domain: entry for entry in (*source.opset_import, *proto.opset_import)}
        kept = [helper.make_opsetid(d, e.version) for d, e in versions.items() if d != DOMAIN]
        del proto.opset_import[:]
        proto.opset_import.extend(kept)
        proto.ir_version = max(proto.ir_version, source.ir_version)

    def _pass(
        self, source: onnx.GraphProto, weights: dict[str, str], gap: onnx.NodeProto, at: int
    ) -> list[onnx.NodeProto]:
        graph = onnx.GraphProto()
        graph.CopyFrom(source)
        rename(graph, lambda name: weights.get(name, f"pass{at}/{name}"))
        nodes = [
            helper.make_node("Cast", [given], [f"pass{at}/{name}"], to=kind.elem_type)
            for given, (name, kind) in zip(gap.input, self._source.inputs.items(), strict=True)
        ]
        nodes += graph.node
        for made, wanted, layer in zip(
            graph.output, gap.output, [None, *self._layers], strict=False
        ):
            name = made.name
            if layer and (front := [layer.batch_axis, layer.channel_axis]) != [0, 1]:
                order = front + [axis for axis in range(1 + len(layer.shape)) if axis not in front]
                nodes.append(helper.make_node("Transpose", [name], [f"{wanted}/T"], perm=order))
                name = f"{wanted}/T"
            if wanted:
                nodes.append(helper.make_node("Cast", [name], [wanted], to=onnx.TensorProto.FLOAT))
        return nodes

    def _unsupported(self, *_: Any) -> Any:
        raise ModelError(f"{self.name} cannot be run while it is exported")

    fingerprint: Callable[..., Any] = _unsupported
    exit_at = trace = examples = fingerprint


def _with_nodes(graph: onnx.GraphProto, nodes: Sequence[onnx.NodeProto]) -> onnx.GraphProto:
    return helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)


def _free_batch(graph: onnx.GraphProto, batch: int) -> None:
    """A guess, which the comparison with Python then tests: only reshapes hold the batch size."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            constants[node.output[0]] = node.attribute[0].t
        if node.op_type == "Reshape" and node.input[1] in constants:
            shape = numpy_helper.to_array(constants[node.input[1]]).copy()
            if len(shape) and shape[0] == batch and node.input[0] not in constants:
                shape[0] = 0 if -1 in shape else -1  # 0 keeps the input's size.
                node.input[1] = f"{node.output[0]}/shape"
                graph.initializer.append(numpy_helper.from_array(shape, node.input[1]))
                del node.attribute[:]
