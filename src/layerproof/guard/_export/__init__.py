"""A guard and its model as one ONNX file. The graph is traced from the code that Python runs."""

from layerproof.guard._export.exported import Agreement, DisagreementError, Exported

__all__ = ["Agreement", "DisagreementError", "Exported"]
