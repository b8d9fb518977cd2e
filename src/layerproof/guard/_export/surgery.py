"""Edits to a traced graph."""

from collections.abc import Callable, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from layerproof.guard._export.tail import BATCH
from layerproof.models import all_nodes, operands, prune


def rename(graph: onnx.GraphProto, new: Callable[[str], str]) -> None:
    """Give every tensor a new name, in loops and branches too. Nodes lose theirs."""
    for value in (*graph.input, *graph.output, *graph.initializer):
        value.name = new(value.name)
    del graph.value_info[:]
    for node in graph.node:
        node.name = ""
        for names in (node.input, node.output):
            names[:] = [name and new(name) for name in names]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                rename(attribute.g, new)


def keep_outputs(graph: onnx.GraphProto, count: int) -> None:
    """Drop the later outputs, and whatever only they need."""
    del graph.output[count:]
    prune(graph, [value.name for value in graph.output])
    used = {name for node in graph.node for name in operands(node)}
    for at, tensor in reversed(list(enumerate(graph.initializer))):
        if tensor.name not in used:
            del graph.initializer[at]


def strip(proto: onnx.ModelProto) -> None:
    """Remove the exporter's notes, which hold stack traces with the paths of source files."""
    graph = proto.graph
    for part in (graph, *graph.input, *graph.output, *graph.initializer, *all_nodes(graph)):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")


def loop_over_rows(graph: onnx.GraphProto) -> None:
    """Turn a graph for a batch of one into a graph for any batch. The weights stay outside."""
    ports = {value.name for value in (*graph.input, *graph.output)}
    body = helper.make_graph(graph.node, "row", graph.input, graph.output)
    rename(body, lambda name: f"row/{name}" if name in ports else name)
    axis = numpy_helper.from_array(np.zeros(1, np.int64), "row/axis")

    def moved(operator: str, values: Sequence[onnx.ValueInfoProto]) -> list[onnx.NodeProto]:
        nodes = []
        for value in values:
            batched, value.name = value.name, f"{value.name}/alone"
            del value.type.tensor_type.shape.dim[0]
            given, made = (batched, value.name)[:: 1 if operator == "Squeeze" else -1]
            nodes.append(helper.make_node(operator, [given, axis.name], [made]))
        return nodes

    nodes = [*moved("Unsqueeze", body.input), *body.node, *moved("Squeeze", body.output)]
    body = helper.make_graph(nodes, body.name, body.input, body.output, [axis])
    given, made = ([value.name for value in side] for side in (graph.input, graph.output))
    del graph.node[:]
    graph.node.append(helper.make_node("Scan", given, made, body=body, num_scan_inputs=len(given)))
    for value in (*graph.input, *graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = BATCH
