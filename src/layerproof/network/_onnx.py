"""Import an ONNX model, by running its graph on a symbolic input."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from layerproof.errors import ModelError
from layerproof.models import graph_digest
from layerproof.network._builder import UNSUPPORTED, Shape, Value, at_node, build, variable
from layerproof.network._compare import compared
from layerproof.network._network import Network
from layerproof.network._onnx_batch import check_rows
from layerproof.network._onnx_file import Session, evaluate, read
from layerproof.network._onnx_rules import FLOATS, RULES, Node

RANDOM = ("Random", "Bernoulli", "Multinomial")


def import_onnx(path: Path) -> Network:
    model = read(path)
    given = _input(model.graph)
    dimensions = given.type.tensor_type.shape.dim
    if not given.type.tensor_type.HasField("shape") or any(d.dim_value < 1 for d in dimensions[1:]):
        raise ModelError(
            f"the shape of input {given.name!r} is open beyond its batch axis; export it with "
            "fixed sizes"
        )
    shape = tuple(max(d.dim_value, 1) for d in dimensions)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(given.type.tensor_type.elem_type)

    def attempt(batch: int) -> Network:
        x = variable((1, *shape[1:]) if batch > 1 else shape)
        values = _execute(model, {given.name: x}, batch, dtype)
        if batch > 1:
            check_rows(model, values, {given.name: np.zeros(shape, dtype)}, batch)
        tensors = {name: value for name, value in values.items() if isinstance(value, Value)}
        network = build(path.name, x, values.get(model.graph.output[0].name), tensors)
        network = replace(network, fingerprint=graph_digest(model.graph))
        return compared(network, _runner(Session(model), given.name, shape, dtype, batch), dtype)

    batch = shape[0] if len(shape) > 1 else 1
    try:
        return attempt(batch)
    except ModelError:
        if batch > 1:  # If its rows are not independent, the first axis is part of the one input.
            with contextlib.suppress(ModelError):
                return attempt(1)
        raise


def _input(graph: onnx.GraphProto) -> onnx.ValueInfoProto:
    constants = {tensor.name for tensor in graph.initializer}
    inputs = [given for given in graph.input if given.name not in constants]
    if len(inputs) != 1 or len(graph.output) != 1:
        raise ModelError(
            f"a network has one input and one output, but this has {len(inputs)} and "
            f"{len(graph.output)}; export it with the others concatenated or left out"
        )
    if inputs[0].type.tensor_type.elem_type not in FLOATS:
        raise ModelError(f"input {inputs[0].name!r} is not float16, float32 or float64")
    found: onnx.ValueInfoProto = inputs[0]
    return found


def _execute(
    model: onnx.ModelProto, values: dict[str, Any], batch: int, dtype: np.dtype
) -> dict[str, Any]:
    """Every tensor: a `Value` if it depends on the input, and else an array."""
    for tensor in model.graph.initializer:
        with at_node("the initialiser", tensor.name):
            values[tensor.name] = onnx.numpy_helper.to_array(tensor)
    for proto in model.graph.node:
        with at_node(proto.op_type, proto.name or next(iter(proto.output), "")):
            if missing := [name for name in proto.input if name and name not in values]:
                raise ModelError(f"no earlier node gives its input {missing[0]!r}")
            node = Node(proto, model, batch, dtype)
            results = _apply(node, [values.get(name) for name in proto.input])
            if any(proto.output[len(results) :]) and proto.op_type not in ("Dropout", "MaxPool"):
                raise ModelError("only its first output is supported")
            values.update(pair for pair in zip(proto.output, results, strict=False) if pair[0])
    return values


def _apply(node: Node, inputs: list[Any]) -> list[Any]:
    proto = node.proto
    operator = proto.op_type
    # A subgraph can read the input behind our back.
    nested = any(attribute.HasField("g") or attribute.graphs for attribute in proto.attribute)
    if proto.domain not in ("", "ai.onnx") or nested or operator.startswith(RANDOM):
        raise ModelError(UNSUPPORTED)
    if operator == "Constant" and (tensor := node.get("value")) is not None:
        return [onnx.numpy_helper.to_array(tensor)]
    if operator != "Dropout" and not any(isinstance(value, Value) for value in inputs):
        return evaluate(proto, inputs, node.model)
    if operator not in RULES:
        raise ModelError(UNSUPPORTED)
    results = RULES[operator](node, *inputs)
    return results if isinstance(results, list) else [results]


def _runner(
    session: Session, name: str, shape: Shape, dtype: np.dtype, batch: int
) -> Callable[[np.ndarray], np.ndarray]:
    """Runs any number of flat inputs, `batch` at a time."""

    def run(x: np.ndarray) -> np.ndarray:
        rows = np.arange(math.ceil(len(x) / batch) * batch) % len(x)
        with np.errstate(over="ignore"):
            parts = x[rows].astype(dtype).reshape(-1, *shape)
        outputs = np.array([session({name: np.asarray(part)})[0] for part in parts])
        if batch > 1 and outputs.shape[1:2] != (batch,):
            raise ModelError(f"its output has no row for each of the {batch} inputs of a batch")
        return outputs.reshape(len(rows), -1)[: len(x)]

    return run
