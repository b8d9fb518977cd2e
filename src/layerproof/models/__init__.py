"""Load and run any user's model, and tap its layers."""

from layerproof.models._dataflow import Dataflow
from layerproof.models._feed import Feeder, InputForm
from layerproof.models._layers import Head, Layer, Structure
from layerproof.models._load import load_model, load_on
from layerproof.models._model import Model, token_mask
from layerproof.models._onnx_digest import graph_digest
from layerproof.models._reader import Reader
from layerproof.models._tensors import tensors_in
from layerproof.models._torch import TorchModel
from layerproof.models._torch_trace import Tracer
from layerproof.models._weights import Watch

__all__ = [
    "Dataflow",
    "Feeder",
    "Head",
    "InputForm",
    "Layer",
    "Model",
    "Reader",
    "Structure",
    "TorchModel",
    "Tracer",
    "Watch",
    "graph_digest",
    "load_model",
    "load_on",
    "tensors_in",
    "token_mask",
]
