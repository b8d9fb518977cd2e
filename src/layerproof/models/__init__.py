"""Load and run any user's model, and tap its layers."""

import importlib
from typing import TYPE_CHECKING, Any

from layerproof.models._dataflow import Dataflow
from layerproof.models._feed import Feeder, InputForm
from layerproof.models._layers import Head, Layer, Structure
from layerproof.models._load import load_model, load_on
from layerproof.models._model import Model, Reducer, Tapped, token_mask
from layerproof.models._onnx_digest import graph_digest
from layerproof.models._onnx_graph import all_nodes, operands, prune
from layerproof.models._reader import Reader
from layerproof.models._tensors import tensors_in
from layerproof.models._torch import TorchModel
from layerproof.models._torch_trace import Tracer
from layerproof.models._tracing import full_precision, tracing
from layerproof.models._weights import Watch

if TYPE_CHECKING:
    from layerproof.models._onnx import OnnxModel

__all__ = [
    "Dataflow",
    "Feeder",
    "Head",
    "InputForm",
    "Layer",
    "Model",
    "OnnxModel",
    "Reader",
    "Reducer",
    "Structure",
    "Tapped",
    "TorchModel",
    "Tracer",
    "Watch",
    "all_nodes",
    "full_precision",
    "graph_digest",
    "load_model",
    "load_on",
    "operands",
    "prune",
    "tensors_in",
    "token_mask",
    "tracing",
]


def __getattr__(name: str) -> Any:
    """Spares torch users the time that onnxruntime takes to import."""
    if name == "OnnxModel":
        return importlib.import_module("layerproof.models._onnx").OnnxModel
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
