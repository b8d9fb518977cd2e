"""A rule for each ONNX operator. It gets the node, then its inputs, with None for one left out."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import onnx

from layerproof.errors import ModelError
from layerproof.network import _operators as ops
from layerproof.network._builder import (
    Operand,
    Value,
    build,
    end,
    lift,
    rearranged,
    relu,
    variable,
    weighted_sum,
)
from layerproof.network._network import Ending
from layerproof.network._onnx_file import evaluate
from layerproof.network._windows import Window, average_pool, convolve, max_pool

FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT16)

Rule: TypeAlias = Callable[..., Any]
Reduction: TypeAlias = Callable[[Value, np.ndarray], Value]


@dataclass(frozen=True)
class Node:
    proto: onnx.NodeProto
    model: onnx.ModelProto
    batch: int
    """The batch size that the model is fixed to. We run it on one row."""
    input_dtype: np.dtype

    @property
    def name(self) -> str:
        """That of its output, as `Model` names a layer."""
        return str(self.proto.output[0])

    @property
    def opset(self) -> int:
        return int(max(o.version for o in self.model.opset_import if o.domain in ("", "ai.onnx")))

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute. The default of a float is rounded to float32, as a stored one is."""
        for attribute in self.proto.attribute:
            if attribute.name == name:
                value = onnx.helper.get_attribute_value(attribute)
                return value.decode() if isinstance(value, bytes) else value
        return float(np.float32(default)) if isinstance(default, float) else default

    def run(self, *inputs: Any) -> list[Any]:
        if any(isinstance(value, Value) for value in inputs):
            raise ModelError("its indices, sizes or condition depend on the input")
        return evaluate(self.proto, list(inputs), self.model)


def _move(node: Node, x: Operand, *settings: Any) -> list[Value]:
    return rearranged(lambda indices: node.run(indices, *settings), x)


def _reshape(node: Node, x: Value, shape: Any) -> Value:
    if isinstance(shape, Value):
        raise ModelError("its shape depends on the input")
    sizes = [x.shape[axis] if size == 0 else int(size) for axis, size in enumerate(shape)]
    if node.batch > 1 and sizes and sizes[0] > 0 and sizes[0] % node.batch == 0:
        sizes[0] //= node.batch
    return x.reshape(sizes)


def _pad(node: Node, x: Value, *settings: Any) -> list[Value]:
    """The fill is element 0, so padding the indices with zeros puts it in place."""
    fill = settings[1] if len(settings) > 1 and settings[1] is not None else node.get("value", 0.0)
    attributes = [attribute for attribute in node.proto.attribute if attribute.name != "value"]
    plain = replace(node, proto=onnx.NodeProto(op_type="Pad", output=["y"], attribute=attributes))
    others = [None if at == 1 else setting for at, setting in enumerate(settings)]
    return rearranged(lambda _, indices: plain.run(indices, *others), fill, x)


def _transposed(x: Operand, flag: int) -> Operand:
    if not flag:
        return x
    return x.take(x.indices.T) if isinstance(x, Value) else np.transpose(x)


def _gemm(node: Node, a: Operand, b: Operand, c: Operand | None = None) -> Value:
    a, b = _transposed(a, node.get("transA")), _transposed(b, node.get("transB"))
    return ops.gemm(a, b, c, node.get("alpha", 1.0), node.get("beta", 1.0))


def _window(node: Node, x: Value, kernel: Sequence[int]) -> Window:
    rank = len(kernel)
    strides, dilations = node.get("strides", [1] * rank), node.get("dilations", [1] * rank)
    pads, automatic = node.get("pads", [0] * 2 * rank), node.get("auto_pad", "NOTSET")
    if automatic == "VALID":
        pads = [0] * 2 * rank
    elif automatic.startswith("SAME"):
        totals = [
            max(0, (math.ceil(n / stride) - 1) * stride + (k - 1) * dilation + 1 - n)
            for n, k, stride, dilation in zip(x.shape[2:], kernel, strides, dilations, strict=True)
        ]
        less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
        pads = less + more if automatic == "SAME_UPPER" else more + less
    return Window(kernel, strides, dilations, pads[:rank], pads[rank:], bool(node.get("ceil_mode")))


def _conv(node: Node, x: Operand, kernel: Any, bias: Operand | None = None) -> Value:
    x = lift(x)
    return convolve(x, kernel, bias, _window(node, x, kernel.shape[2:]), node.get("group", 1))


def _average_pool(node: Node, x: Value) -> Value:
    window = _window(node, x, node.get("kernel_shape"))
    return average_pool(x, window, bool(node.get("count_include_pad")))


def _max_pool(node: Node, x: Value) -> Value:
    return max_pool(x, _window(node, x, node.get("kernel_shape")))


def _placed_as_in_onnxruntime(rule: Rule) -> Rule:
    """Try implicit padding on one channel, since onnxruntime departs from the standard in places.

    It does for SAME with a dilation, or with a stride longer than the kernel. Then it is unclear
    which function the file means.
    """

    def checked(node: Node, x: Operand, *parameters: Any) -> Value:
        result: Value = rule(node, x, *parameters)
        if node.get("auto_pad", "NOTSET") == "NOTSET" and not node.get("ceil_mode"):
            return result
        kept = [attribute for attribute in node.proto.attribute if attribute.name != "group"]
        proto = onnx.NodeProto(op_type=node.proto.op_type, output=["y"], attribute=kept)
        plain, channel = replace(node, proto=proto), variable((1, 1, *lift(x).shape[2:]))
        random = np.random.default_rng(0)
        kernel = [1 + random.random((1, 1, *k.shape[2:]), np.float32) for k in parameters[:1]]
        probes = 1 + random.random((16, *channel.shape[1:]), np.float32)
        ours = build("", channel, rule(plain, channel, *kernel))(probes)
        theirs = plain.run(probes, *kernel)[0]
        if theirs.shape[2:] != result.shape[2:] or not np.allclose(ours.flat, theirs.flat, 1e-4):
            raise ModelError(
                "onnxruntime and the ONNX standard place its windows differently; export it with "
                "explicit pads, and without ceil_mode"
            )
        return result

    return checked


def _global(reduction: Reduction) -> Rule:
    return lambda _, x: reduction(x, ops.along(x, range(2, len(x.shape)), keep=True))


def _reduce(reduction: Reduction) -> Rule:
    def rule(node: Node, x: Value, axes: Any = None) -> Value:
        axes = node.get("axes") if axes is None else list(axes)
        if not axes and node.get("noop_with_empty_axes"):
            return x
        return reduction(x, ops.along(x, axes, bool(node.get("keepdims", 1))))

    return rule


def _batch_norm(node: Node, x: Value, *statistics: Operand) -> Value:
    if node.get("training_mode") or not node.get("spatial", 1):
        raise ModelError("it needs fixed statistics for each channel; export it in eval mode")
    scale, shift, mean, variance = statistics
    return ops.batch_norm(x, scale, shift, mean, variance, node.get("epsilon", 1e-5))


def _dropout(_: Node, x: Operand, ratio: Any = None, training: Any = None) -> Operand:
    if training:
        raise ModelError("it is in training mode; export the model in eval mode")
    return x


def _cast(node: Node, x: Value) -> Value:
    if node.get("to") not in FLOATS:
        raise ModelError("only a cast between floating-point types is linear")
    target = onnx.helper.tensor_dtype_to_np_dtype(node.get("to"))
    ops.check_precision(np.finfo(target).nmant, np.finfo(node.input_dtype).nmant)
    return x


def _softmax(ending: Ending) -> Rule:
    def rule(node: Node, x: Value) -> Value:
        if node.opset < 13:  # Then it ran over all axes from the given one on.
            return end(x, ending, node.name, math.prod(x.shape[node.get("axis", 1) :]))
        return end(x, ending, node.name, x.shape[node.get("axis", -1)])

    return rule


def _sum(_: Node, first: Operand, *others: Operand) -> Value:
    return functools.reduce(Value.__add__, others, lift(first))


def _extreme(pick: Callable[[Operand, Operand], Value]) -> Rule:
    """Constants go last, so that no ReLU is spent on two of them."""
    return lambda _, *xs: functools.reduce(pick, sorted(xs, key=lambda x: not isinstance(x, Value)))


RULES: dict[str, Rule] = {
    "Add": _sum,
    "Sum": _sum,
    "Mean": lambda node, *xs: _sum(node, *xs) / len(xs),
    "Sub": lambda _, a, b: lift(a) - b,
    "Neg": lambda _, x: -x,
    "Mul": lambda _, a, b: ops.multiply(a, b),
    "Div": lambda _, a, b: lift(a) / b,
    "MatMul": lambda _, a, b: ops.matmul(a, b),
    "Gemm": _gemm,
    "Conv": _placed_as_in_onnxruntime(_conv),
    "BatchNormalization": _batch_norm,
    "AveragePool": _placed_as_in_onnxruntime(_average_pool),
    "MaxPool": _placed_as_in_onnxruntime(_max_pool),
    "GlobalAveragePool": _global(ops.average),
    "GlobalMaxPool": _global(ops.largest),
    "ReduceSum": _reduce(weighted_sum),
    "ReduceMean": _reduce(ops.average),
    "ReduceMax": _reduce(ops.largest),
    "ReduceMin": _reduce(ops.smallest),
    "Relu": lambda node, x: relu(x, node.name),
    "LeakyRelu": lambda node, x: ops.leaky_relu(x, node.get("alpha", 0.01), node.name),
    "PRelu": lambda node, x, slope: ops.leaky_relu(lift(x), slope, node.name),
    "Abs": lambda _, x: ops.absolute(x),
    "Max": _extreme(ops.maximum),
    "Min": _extreme(ops.minimum),
    "Clip": lambda node, x, low=None, high=None: ops.clip(
        lift(x), node.get("min", low), node.get("max", high)
    ),
    "Identity": lambda _, x: x,
    "Dropout": _dropout,
    "Cast": _cast,
    "Shape": lambda node, x: np.array(x.shape[node.get("start") : node.get("end")], np.int64),
    "Size": lambda _, x: np.array(x.size, np.int64),
    "Flatten": lambda node, x: x.reshape((math.prod(x.shape[: node.get("axis", 1)]), -1)),
    "Reshape": _reshape,
    "Pad": _pad,
    "Concat": lambda node, *xs: rearranged(node.run, *xs),
    "Where": lambda node, mask, a, b: rearranged(functools.partial(node.run, mask), a, b),
    **dict.fromkeys(("Transpose", "Squeeze", "Unsqueeze", "Slice", "Split", "Expand"), _move),
    **dict.fromkeys(("Gather", "GatherElements", "GatherND", "Tile"), _move),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), _move),
    "Softmax": _softmax("softmax"),
    "LogSoftmax": _softmax("log_softmax"),
    "Sigmoid": lambda node, x: end(x, "sigmoid", node.name),
    "Tanh": lambda node, x: end(x, "tanh", node.name),
}
