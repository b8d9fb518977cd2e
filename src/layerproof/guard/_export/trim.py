"""Cut nodes from a traced graph. At batch 1, each costs as much as the arithmetic of most.

Every rule rewrites one node in place, to one with the same result. Pruning then drops the rest.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)
TAKES_NAN = {
    "Abs", "Add", "And", "ArgMax", "Asinh", "AveragePool", "BatchNormalization", "Clip", "Concat",
    "Constant", "ConstantOfShape", "Conv", "Div", "Erf", "Exp", "Expand", "Flatten", "Gather",
    "GatherElements", "Gemm", "GlobalAveragePool", "Greater", "GreaterOrEqual", "HardSigmoid",
    "HardSwish", "Identity", "LayerNormalization", "LeakyRelu", "Less", "LessOrEqual", "Log",
    "MatMul", "MaxPool", "Min", "Mul", "Neg", "Pad", "Pow", "ReduceL2", "ReduceLogSumExp",
    "ReduceMax", "ReduceMean", "ReduceSum", "Relu", "Reshape", "ScatterElements", "Shape",
    "Sigmoid", "Slice", "Softmax", "Sqrt", "Squeeze", "Sub", "Tanh", "Transpose", "Unsqueeze",
    "Where",
}  # fmt: skip
"""None of these can turn NaN into an index that is out of range, which would fail a whole batch."""


class _Graph:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self._makers = {name: node for node in graph.node for name in node.output}
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self._types = {v.name: v.type.tensor_type for v in (*graph.value_info, *graph.output)}

    def maker(self, name: str, operator: str) -> NodeProto | None:
        node = self._makers.get(name)
        while node is not None and node.op_type == "Identity":
            node = self._makers.get(node.input[0])
        return node if node is not None and node.op_type == operator else None

    def value(self, name: str) -> Any:
        """A small constant, as a number or a list."""
        tensor = self._constants.get(name)
        small = tensor is not None and np.prod(tensor.dims) <= 8
        return numpy_helper.to_array(self._constants[name]).tolist() if small else None

    def shape(self, name: str) -> list[int | str] | None:
        if (kind := self._types.get(name)) is None or not kind.HasField("shape"):
            return None
        return [size.dim_param or size.dim_value or name for size in kind.shape.dim]


def trim(graph: onnx.GraphProto) -> None:
    """The graph must still have the exporter's shapes."""
    known = _Graph(graph)
    for node in graph.node:
        if rule := RULES.get(node.op_type):
            rule(known, node)


def skip_zeroing(graph: onnx.GraphProto) -> bool:
    """Let an input's NaN and infinity reach a model that cannot fail on them, if this is one.

    The row is rejected all the same. Whether its neighbours are unaffected is left to test.
    """
    for node in graph.node:
        if node.op_type not in TAKES_NAN and _attribute(node, "to") not in FLOATS:
            return False
    known, inputs, skipped = _Graph(graph), {value.name for value in graph.input}, False
    for node in graph.node:
        if node.op_type == "Where" and node.input[1] in inputs and known.value(node.input[2]) == 0:
            less = known.maker(node.input[0], "Less")
            size = (
                less and known.value(less.input[1]) == np.inf and known.maker(less.input[0], "Abs")
            )
            if size and size.input[0] == node.input[1]:
                _become(node, "Identity", node.input[1])
                skipped = True
    return skipped


def _become(node: NodeProto, operator: str, *inputs: str, **attributes: Any) -> None:
    node.CopyFrom(helper.make_node(operator, inputs, list(node.output), node.name, **attributes))


def _attribute(node: NodeProto, name: str, default: int = 0) -> int:
    return next((int(entry.i) for entry in node.attribute if entry.name == name), default)


def _unstack(graph: _Graph, node: NodeProto) -> None:
    """stack([a, ..., z])[0] is a, and [-1] is z."""
    stack, index = graph.maker(node.input[0], "Concat"), graph.value(node.input[1])
    if stack and index in (0, -1) and _attribute(node, "axis") == _attribute(stack, "axis") == 0:
        part = graph.maker(stack.input[index], "Unsqueeze")
        if part and graph.value(part.input[1]) == [0]:
            _become(node, "Identity", part.input[0])


def _unpad(graph: _Graph, node: NodeProto) -> None:
    """A slice that takes off just what was padded on at the end."""
    if not (pad := graph.maker(node.input[0], "Pad")) or len(node.input) < 5:
        return
    pads, shape = graph.value(pad.input[1]), graph.shape(node.output[0])
    plain = graph.value(node.input[1]) == [0] and graph.value(node.input[4]) == [1]
    at_the_end = pads and min(pads) >= 0 and not any(pads[: len(pads) // 2])
    if plain and at_the_end and shape and shape == graph.shape(pad.input[0]):
        _become(node, "Identity", pad.input[0])


def _same_shape(graph: _Graph, node: NodeProto) -> None:
    if (shape := graph.shape(node.output[0])) and shape == graph.shape(node.input[0]):
        _become(node, "Identity", node.input[0])


def _norm(graph: _Graph, node: NodeProto) -> None:
    """sqrt(sum(x^2))."""
    total = graph.maker(node.input[0], "ReduceSum")
    square = total and graph.maker(total.input[0], "Pow")
    if total and square and graph.value(square.input[1]) == 2 and len(total.input) == 2:
        keep = _attribute(total, "keepdims", 1)
        _become(node, "ReduceL2", square.input[0], total.input[1], keepdims=keep)


RULES: dict[str, Callable[[_Graph, NodeProto], None]] = {
    "Gather": _unstack,
    "Slice": _unpad,
    "Reshape": _same_shape,
    "Sqrt": _norm,
}
