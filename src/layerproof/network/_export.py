"""Write a `Network` as ONNX, for other solvers to read."""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper
from scipy import sparse

from layerproof.errors import ModelError
from layerproof.network._affine import Affine
from layerproof.network._network import Network

MAX_WEIGHTS = 100_000_000
ENDINGS: Mapping[str, str] = {
    "softmax": "Softmax",
    "log_softmax": "LogSoftmax",
    "sigmoid": "Sigmoid",
    "tanh": "Tanh",
}


def to_onnx(network: Network) -> bytes:
    nodes, weights = list[onnx.NodeProto](), list[onnx.TensorProto]()

    def add(operator: str, *inputs: str | np.ndarray, name: str = "") -> str:
        names = []
        for given in inputs:
            if isinstance(given, np.ndarray):
                weights.append(numpy_helper.from_array(given, f"weight{len(weights)}"))
            names.append(given if isinstance(given, str) else weights[-1].name)
        nodes.append(helper.make_node(operator, names, [name or f"value{len(nodes)}"]))
        return str(nodes[-1].output[0])

    def apply(affine: Affine) -> str:
        total: str | np.ndarray = affine.bias
        for k, term in (affine.terms or {0: np.zeros((affine.size, network.input_size))}).items():
            matrix = sparse.csr_array(term).toarray()
            total = add("Add", add("MatMul", f"source{k}", np.ascontiguousarray(matrix.T)), total)
        return str(total)

    affines = [*(layer.pre for layer in network.layers), network.output]
    if sum(np.prod(term.shape) for a in affines for term in a.terms.values()) > MAX_WEIGHTS:
        raise ModelError(f"{network.name} has over {MAX_WEIGHTS:,} weights as dense matrices")
    for k, layer in enumerate(network.layers, 1):
        add("Relu", apply(layer.pre), name=f"source{k}")
    output = apply(network.output)
    output = add(ENDINGS[network.ending], output) if network.ending else output
    ends = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.DOUBLE, [1, size])]
        for name, size in (("source0", network.input_size), (output, network.output.size))
    ]
    graph = helper.make_graph(nodes, "network", ends[0], ends[1], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8)
    return bytes(model.SerializeToString())
