"""`Network`: a piecewise-linear graph, and its importers."""

from layerproof.network._affine import Affine
from layerproof.network._coverage import onnx_operators, onnx_opsets
from layerproof.network._matrices import Matrix
from layerproof.network._network import Ending, Network, Relu

__all__ = ["Affine", "Ending", "Matrix", "Network", "Relu", "onnx_operators", "onnx_opsets"]
