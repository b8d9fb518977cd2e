"""Read an ONNX file, and run it or any one of its nodes in onnxruntime."""

import gzip
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper

from layerproof.errors import ModelError, describe


def read(path: Path) -> onnx.ModelProto:
    """The model, with its external data loaded and its functions inlined."""
    content = path.read_bytes()
    try:
        packed = path.suffix.lower() == ".gz"
        model = onnx.ModelProto()
        model.ParseFromString(gzip.decompress(content) if packed else content)
        if model.functions:
            from onnx.inliner import inline_local_functions

            model = inline_local_functions(model)
        _load_external_data(model.graph, path.parent.resolve())
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(f"not a readable ONNX file ({describe(error)})") from error
    return model


def _load_external_data(graph: onnx.GraphProto, folder: Path) -> None:
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    if graph.sparse_initializer or any(a.HasField("sparse_tensor") for a in attributes):
        raise ModelError("it holds sparse tensors; export it with dense weights")
    for tensor in (*graph.initializer, *(attribute.t for attribute in attributes)):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            for place in (entry.value for entry in tensor.external_data if entry.key == "location"):
                if not (folder / place).resolve().is_relative_to(folder):
                    raise ModelError(f"its external data {place!r} lies outside the model's folder")
            onnx.external_data_helper.load_external_data_for_tensor(tensor, str(folder))
            tensor.data_location = onnx.TensorProto.DEFAULT
            del tensor.external_data[:]


class Session:
    """A model in onnxruntime, on one thread, with its arithmetic as it is written."""

    def __init__(self, model: onnx.ModelProto) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            self._session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:
            raise ModelError(f"onnxruntime refuses it ({describe(error)})") from error

    def __call__(self, feed: Mapping[str, np.ndarray]) -> list[Any]:
        try:
            return list(self._session.run(None, feed))
        except Exception as error:
            raise ModelError(f"onnxruntime fails on it ({describe(error)})") from error


def evaluate(node: onnx.NodeProto, inputs: list[Any], model: onnx.ModelProto) -> list[Any]:
    """The outputs of one node of `model` on these arrays, with None for an input left out."""
    node = onnx.NodeProto(op_type=node.op_type, output=node.output, attribute=node.attribute)
    node.input.extend("" if array is None else f"input {at}" for at, array in enumerate(inputs))
    feed = {name: np.asarray(array) for name, array in zip(node.input, inputs, strict=True) if name}
    graph = helper.make_graph(
        [node],
        "node",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feed.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in node.output if name],
    )
    # Before version 4, onnxruntime would want each folded constant listed as an input.
    version = max(model.ir_version, 4)
    single = onnx.ModelProto(graph=graph, ir_version=version, opset_import=model.opset_import)
    results = iter(Session(single)(feed))
    return [next(results) if name else None for name in node.output]
