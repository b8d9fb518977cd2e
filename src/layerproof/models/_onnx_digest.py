"""The fingerprint of an ONNX model, the same as a `Model` and as a `Network`."""

import hashlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnx import GraphProto


def graph_digest(graph: "GraphProto") -> str:
    from onnx.numpy_helper import to_array  # Spares torch users its import time.

    digest = hashlib.sha256()
    for node in graph.node:
        digest.update(node.SerializeToString(deterministic=True))
    for tensor in graph.initializer:
        digest.update(tensor.name.encode() + to_array(tensor).tobytes())
    return digest.hexdigest()
