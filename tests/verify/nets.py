"""Small networks in files, for the tests of queries."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from layerproof.network import Network

TOY = [[[1, -1], [1, 1]], [[0.5, -0.2], [-0.5, 0.1]], [[1, -1], [-1, 1]]]


def write_onnx(path, weights, biases=None, ending=None, dtype=np.float32):
    """Dense layers with ReLUs between. The tensors are z0, h0, z1, ..."""
    nodes, stored, last = [], [], "x"
    for k, matrix in enumerate(weights):
        bias = biases[k] if biases else np.zeros(len(matrix))
        stored += [
            numpy_helper.from_array(np.array(matrix, dtype), f"w{k}"),
            numpy_helper.from_array(np.array(bias, dtype), f"b{k}"),
        ]
        nodes.append(helper.make_node("Gemm", [last, f"w{k}", f"b{k}"], [f"z{k}"], transB=1))
        last = f"z{k}"
        if after := "Relu" if k < len(weights) - 1 else ending:
            nodes.append(helper.make_node(after, [last], [f"h{k}"]))
            last = f"h{k}"
    kind = TensorProto.FLOAT if dtype == np.float32 else TensorProto.DOUBLE
    graph = helper.make_graph(
        nodes,
        "net",
        [helper.make_tensor_value_info("x", kind, [1, len(weights[0][0])])],
        [helper.make_tensor_value_info(last, kind, [1, len(weights[-1])])],
        stored,
    )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path
    )
    return path


def dense(folder, weights, biases=None, ending=None, dtype=np.float32):
    return Network.load(write_onnx(folder / "net.onnx", weights, biases, ending, dtype))


def clipping(folder, lower="0,0", upper="1,1"):
    """A .nnet network that gives back its two inputs, clipped, if they are above -10."""
    header = ["2,2,2,2", "2,2,2", "0", lower, upper, "0,0,0", "1,1,1"]
    layers = ["1,0", "0,1", "10", "10", "1,0", "0,1", "-10", "-10"]
    (folder / "net.nnet").write_text("\n".join(header + layers))
    return Network.load(folder / "net.nnet")


def schema_file(folder, text):
    (folder / "schema.toml").write_text(text, encoding="utf-8")
    return folder / "schema.toml"
