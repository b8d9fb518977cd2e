"""Cut nodes from a traced graph. At batch 1, each costs as much as the arithmetic of most.

Every rule rewrites a node to one with the same result. Pruning then drops the rest.
"""

from collections.abc import Callable

import numpy as np
import onnx
from onnx import NodeProto

from layerproof.guard._export.fold import fold_vote, split_dense
from layerproof.guard._export.graph import Graph, attribute, become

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


def trim(graph: onnx.GraphProto) -> None:
    """The graph must still have the exporter's shapes."""
    Graph(graph).rewrite(RULES)


def skip_zeroing(graph: onnx.GraphProto) -> bool:
    """Let an input's NaN and infinity reach a model that cannot fail on them, if this is one.

    The row is rejected all the same. Whether its neighbours are unaffected is left to test.
    """
    for node in graph.node:
        if node.op_type not in TAKES_NAN and attribute(node, "to") not in FLOATS:
            return False
    known, inputs, skipped = Graph(graph), {value.name for value in graph.input}, False
    for node in graph.node:
        if node.op_type == "Where" and node.input[1] in inputs and known.value(node.input[2]) == 0:
            less = known.maker(node.input[0], "Less")
            size = (
                less and known.value(less.input[1]) == np.inf and known.maker(less.input[0], "Abs")
            )
            if size and size.input[0] == node.input[1]:
                become(node, "Identity", node.input[1])
                skipped = True
    return skipped


def _unstack(graph: Graph, node: NodeProto) -> None:
    """stack([a, ..., z])[0] is a, and [-1] is z."""
    stack, index = graph.maker(node.input[0], "Concat"), graph.value(node.input[1])
    if not stack or index not in (0, -1) or attribute(node, "axis") or attribute(stack, "axis"):
        return
    if part := graph.unsqueezed(stack.input[index]):
        become(node, "Identity", part)


def _unpad(graph: Graph, node: NodeProto) -> None:
    """A slice that takes off just what was padded on at the end."""
    if not (pad := graph.maker(node.input[0], "Pad")) or len(node.input) < 5:
        return
    pads, shape = graph.value(pad.input[1]), graph.shape(node.output[0])
    plain = graph.value(node.input[1]) == [0] and graph.value(node.input[4]) == [1]
    at_the_end = pads and min(pads) >= 0 and not any(pads[: len(pads) // 2])
    if plain and at_the_end and shape and shape == graph.shape(pad.input[0]):
        become(node, "Identity", pad.input[0])


def _same_shape(graph: Graph, node: NodeProto) -> None:
    if (shape := graph.shape(node.output[0])) and shape == graph.shape(node.input[0]):
        become(node, "Identity", node.input[0])


def _norm(graph: Graph, node: NodeProto) -> None:
    """sqrt(sum(x^2))."""
    total = graph.maker(node.input[0], "ReduceSum")
    square = total and graph.maker(total.input[0], "Pow")
    if total and square and graph.value(square.input[1]) == 2 and len(total.input) == 2:
        keep = attribute(total, "keepdims", 1)
        become(node, "ReduceL2", square.input[0], total.input[1], keepdims=keep)


def _uncast(graph: Graph, node: NodeProto) -> None:
    """A float32 is at least a float64 if it is at least that number rounded up."""
    cast, bar = graph.maker(node.input[0], "Cast"), graph.array(node.input[1])
    if cast and bar is not None and bar.dtype == np.float64 and graph.is_float32(cast.input[0]):
        with np.errstate(over="ignore"):
            near = bar.astype(np.float32)
            above = np.where(near < bar, np.nextafter(near, np.float32(np.inf)), near)
        become(node, node.op_type, cast.input[0], graph.constant(above))


RULES: dict[str, Callable[[Graph, NodeProto], None]] = {
    "Gather": _unstack,
    "Slice": _unpad,
    "Reshape": _same_shape,
    "Sqrt": _norm,
    "GreaterOrEqual": _uncast,
    "Relu": split_dense,
    "ReduceSum": fold_vote,
}
