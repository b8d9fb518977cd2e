"""Tells you when a trained neural network can be trusted."""

import importlib
from typing import TYPE_CHECKING, Any

from layerproof.errors import CertificationError, LayerproofError

if TYPE_CHECKING:
    from layerproof.data import Columns, Preprocessing, Schema
    from layerproof.graphs import GraphProperties, infer_graph_properties, prove_graph_property
    from layerproof.guard import Evaluation, Guard, Monitor, Verdict, compare, score_files
    from layerproof.models import load_model
    from layerproof.network import Network
    from layerproof.rules import Rule, Rules, decompose, explain, infer_rules
    from layerproof.verify import (
        Query,
        Result,
        Witness,
        after_relu,
        before_relu,
        inputs,
        outputs,
        verify,
    )

__version__ = "0.1.0"

__all__ = [
    "CertificationError",
    "Columns",
    "Evaluation",
    "GraphProperties",
    "Guard",
    "LayerproofError",
    "Monitor",
    "Network",
    "Preprocessing",
    "Query",
    "Result",
    "Rule",
    "Rules",
    "Schema",
    "Verdict",
    "Witness",
    "after_relu",
    "before_relu",
    "compare",
    "decompose",
    "explain",
    "infer_graph_properties",
    "infer_rules",
    "inputs",
    "load_model",
    "outputs",
    "prove_graph_property",
    "score_files",
    "verify",
]

_PACKAGES = {
    "data": ("Columns", "Preprocessing", "Schema"),
    "graphs": ("GraphProperties", "infer_graph_properties", "prove_graph_property"),
    "guard": ("Evaluation", "Guard", "Monitor", "Verdict", "compare", "score_files"),
    "models": ("load_model",),
    "network": ("Network",),
    "rules": ("Rule", "Rules", "decompose", "explain", "infer_rules"),
    "verify": ("Query", "Result", "Witness", "after_relu", "before_relu", "inputs", "outputs"),
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `layerproof --help` does not wait for torch."""
    if name == "verify":  # The package, which can be called.
        return importlib.import_module("layerproof.verify")
    for package, names in _PACKAGES.items():
        if name in names:
            return getattr(importlib.import_module(f"layerproof.{package}"), name)
    raise AttributeError(f"module 'layerproof' has no attribute {name!r}")
