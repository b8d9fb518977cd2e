"""Load and run any user's model, and tap its layers."""

from layerproof.models._feed import Feeder, InputForm
from layerproof.models._layers import Head, Layer, Structure
from layerproof.models._load import load_model
from layerproof.models._model import Model, token_mask
from layerproof.models._reader import Reader

__all__ = [
    "Feeder",
    "Head",
    "InputForm",
    "Layer",
    "Model",
    "Reader",
    "Structure",
    "load_model",
    "token_mask",
]
