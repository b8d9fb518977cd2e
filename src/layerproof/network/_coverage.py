"""What the ONNX importer takes. Asking loads onnx and onnxruntime."""

from layerproof.errors import ModelError

OLDEST_OPSET = 7
"""onnxruntime has no arithmetic operators for earlier ones."""


def onnx_operators() -> list[str]:
    """The operators that may be applied to a tensor that depends on the input."""
    from layerproof.network._onnx_rules import RULES

    return sorted(RULES)


def onnx_opsets() -> range:
    """The opsets that import: up to the newest that the installed onnxruntime runs."""
    import numpy as np
    import onnx

    from layerproof.network._onnx_file import evaluate

    node = onnx.helper.make_node("Relu", ["x"], ["y"])
    for newest in range(onnx.defs.onnx_opset_version(), OLDEST_OPSET, -1):
        model = onnx.ModelProto(opset_import=[onnx.helper.make_opsetid("", newest)])
        try:
            evaluate(node, [np.zeros(1, np.float32)], model)
        except ModelError:
            continue
        return range(OLDEST_OPSET, newest + 1)
    return range(OLDEST_OPSET, OLDEST_OPSET + 1)
