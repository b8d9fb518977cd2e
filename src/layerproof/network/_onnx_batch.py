"""Check that a model with a fixed batch size treats each row as the import treats its one."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from layerproof.errors import ModelError
from layerproof.network._builder import Value
from layerproof.network._onnx_file import Session, evaluate


def check_rows(
    model: onnx.ModelProto, row: Mapping[str, Any], feed: dict[str, np.ndarray], batch: int
) -> None:
    """`row` has every tensor of the run on one row, and `feed` a whole batch.

    Each node is tried on fresh values of its own: within the model, an inactive ReLU could hide it.
    """
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    names = [name for node in model.graph.node for name in node.output if name in row]
    del exposed.graph.output[:]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    whole = {**row, **feed, **dict(zip(names, Session(exposed)(feed), strict=True))}
    for node in model.graph.node:
        varies = any(isinstance(row.get(name), Value) for name in node.output)
        if varies and not _by_rows(node, model, row, whole, batch):
            raise ModelError(f"node {node.name or node.output[0]!r} mixes the rows of a batch")


def _by_rows(
    node: onnx.NodeProto,
    model: onnx.ModelProto,
    row: Mapping[str, Any],
    whole: Mapping[str, Any],
    batch: int,
) -> bool:
    outputs = [(at, name) for at, name in enumerate(node.output) if name in row]
    if any(whole[name].size != batch * row[name].size for _, name in outputs):
        return False
    if node.op_type == "Reshape":  # It keeps the order.
        return True
    random, fresh = np.random.default_rng(0), {}
    for name in filter(None, node.input):
        if isinstance(row[name], Value):
            fresh[name] = random.normal(size=(batch, *row[name].shape)).astype(whole[name].dtype)
        elif whole[name].dtype.kind == "f" and not np.array_equal(row[name], whole[name]):
            return False  # It was computed from the batch size.
    inputs = [fresh[n].reshape(whole[n].shape) if n in fresh else whole.get(n) for n in node.input]
    together = evaluate(node, inputs, model)
    for end in (0, -1):  # Whatever treats a row in between otherwise has failed on its size.
        alone = evaluate(
            node, [fresh[n][end] if n in fresh else row.get(n) for n in node.input], model
        )
        for at, _ in outputs:
            ours, theirs = alone[at].ravel(), together[at].reshape(batch, -1)[end]
            if not np.allclose(ours, theirs, 0, 0.01 * float(np.abs(theirs).max(initial=0))):
                return False
    return True
