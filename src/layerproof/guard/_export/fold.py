"""Take apart the stack of layers that suits torch, for the plain products that suit onnxruntime."""

import numpy as np
from onnx import NodeProto, helper

from layerproof.guard._export.graph import Array, Graph, attribute, become

MAX_FOLDED = 2**16
"""Weights. Beyond this, a product's arithmetic costs more than the nodes that folding saves."""


def split_dense(graph: Graph, node: NodeProto) -> None:
    """relu(stack(x) @ w + b) is the stack of relu(x[i] @ w[i] + b[i]), and needs no padding."""
    if not (found := _stacked_dense(graph, node.input[0])):
        return
    layers = []
    for x, weight, bias in zip(*found, strict=True):
        pad = graph.maker(x, "Pad")
        pads = graph.value(pad.input[1]) if pad and len(pad.input) == 3 else None
        zeros = pad and pads and not _repeats(pad) and graph.value(pad.input[2]) == 0
        if pad and pads and zeros and pads[:3] == [0, 0, 0] and pads[3] > 0:
            x, weight = pad.input[0], weight[: -pads[3]]
        hidden = graph.add("Relu", graph.add("Gemm", x, weight, bias))
        layers.append(graph.add("Unsqueeze", hidden, np.zeros(1, np.int64)))
    become(node, "Concat", *layers, axis=0)


def fold_vote(graph: Graph, node: NodeProto) -> None:
    """A weighted sum of [*(stack(x) @ w + b), z] is one product with all of x, plus some of z."""
    if len(node.input) < 2 or graph.value(node.input[1]) != [0] or attribute(node, "keepdims", 1):
        return
    product = graph.maker(node.input[0], "Mul")
    voters = product and graph.maker(product.input[1], "Concat")
    if not (product and voters and len(voters.input) == 2 and attribute(voters, "axis") == 0):
        return
    shares, last = graph.array(product.input[0]), graph.unsqueezed(voters.input[1])
    found = _stacked_dense(graph, voters.input[0])
    if shares is None or not (found and last):
        return
    layers, weight, bias = found
    if shares.shape == (len(layers) + 1, 1, 1) and weight.size <= MAX_FOLDED:
        folded = (shares[:-1] * weight).reshape(-1, weight.shape[2])
        joined = graph.add("Concat", *layers, axis=1)
        vote = graph.add("Gemm", joined, folded, last, beta=float(shares[-1, 0, 0]))
        become(node, "Add", vote, graph.constant((shares[:-1] * bias).sum(0)))


def _stacked_dense(graph: Graph, name: str) -> tuple[list[str], Array, Array] | None:
    """x, w and b, if this tensor is stack(x) @ w + b with a float32 matrix for each of x."""
    total = graph.maker(name, "Add")
    product = total and graph.maker(total.input[0], "MatMul")
    stack = product and graph.maker(product.input[0], "Concat")
    if not (total and product and stack) or attribute(stack, "axis") != 0:
        return None
    layers = list(filter(None, map(graph.unsqueezed, stack.input)))
    weight, bias = graph.array(product.input[1]), graph.array(total.input[1])
    if weight is None or bias is None or weight.ndim != 3 or weight.dtype != np.float32:
        return None
    whole = len(layers) == len(stack.input) == len(weight) and len(graph.shape(name) or ()) == 3
    return (layers, weight, bias) if whole and bias.shape == weight[:, :1].shape else None


def _repeats(pad: NodeProto) -> bool:
    """Whether it pads with anything but a constant."""
    return any(helper.get_attribute_value(entry) != b"constant" for entry in pad.attribute)
