"""Tells you when a trained neural network can be trusted."""

import importlib
from typing import TYPE_CHECKING, Any

from layerproof.errors import CertificationError, LayerproofError

if TYPE_CHECKING:
    from layerproof.data import Columns, Preprocessing
    from layerproof.guard import Evaluation, Guard, Verdict
    from layerproof.models import load_model

__version__ = "0.1.0"

__all__ = [
    "CertificationError",
    "Columns",
    "Evaluation",
    "Guard",
    "LayerproofError",
    "Preprocessing",
    "Verdict",
    "load_model",
]

_PACKAGES = {
    "data": ("Columns", "Preprocessing"),
    "guard": ("Evaluation", "Guard", "Verdict"),
    "models": ("load_model",),
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `layerproof --help` does not wait for torch."""
    for package, names in _PACKAGES.items():
        if name in names:
            return getattr(importlib.import_module(f"layerproof.{package}"), name)
    raise AttributeError(f"module 'layerproof' has no attribute {name!r}")
