"""Walk and cut ONNX graphs, and read the integer tensors of quantised ones as floats."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import onnx

PER_BATCH = {"DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"}
"""These choose one scale for the whole batch, so an input's result depends on its companions."""
OUTPUT_SCALE = {
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QLinearAdd", "QLinearMul"), 6),
    **dict.fromkeys(("QLinearAveragePool", "QLinearGlobalAveragePool", "QLinearLeakyRelu"), 3),
    **dict.fromkeys(("QLinearSigmoid", "QLinearSoftmax"), 3),
    "QGemm": 7,
    "QLinearConcat": 0,
}
"""Which of an operator's inputs is its result's scale. The zero point comes next."""
KEEP_SCALE = {"Flatten", "MaxPool", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}


def all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """Those in loops and branches included."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g)


def operands(node: onnx.NodeProto) -> Iterator[str]:
    """The names that a node reads, those that its loops and branches read included."""
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from operands(inner)


def prune(graph: onnx.GraphProto, outputs: Sequence[str], start: str = "") -> None:
    """Drop the nodes that these tensors do not need, given the tensor `start`."""
    needed = set(outputs)
    for at, node in reversed(list(enumerate(graph.node))):
        if needed.isdisjoint(node.output) or start in filter(None, node.output):
            del graph.node[at]
        else:
            needed.update(operands(node))


def scales(graph: onnx.GraphProto) -> dict[str, list[str]]:
    """For each tensor that integer operators make, the names of its scale and zero point."""
    found: dict[str, list[str]] = {}
    for node in graph.node:
        if (at := OUTPUT_SCALE.get(node.op_type)) is not None:
            if any(pair := node.input[at : at + 2]):
                found[node.output[0]] = list(pair)
        elif node.op_type in KEEP_SCALE and node.input[0] in found:
            found[node.output[0]] = found[node.input[0]]
    return found


def as_floats(graph: onnx.GraphProto, names: Sequence[str]) -> list[str]:
    """These tensors' names, after adding a node that dequantises each one that needs it."""
    from onnx.helper import make_node  # Spares torch users its import time.

    quantised = scales(graph)
    for name in filter(quantised.__contains__, dict.fromkeys(names)):
        inputs = [name, *quantised[name]]
        graph.node.append(make_node("DequantizeLinear", inputs, [f"{name}:float"]))
    return [f"{name}:float" if name in quantised else name for name in names]
