"""Why one input gets its prediction: a minimal activation pattern, its region, and a box in it."""

from layerproof.rules._explain.explain import Explanation, explain
from layerproof.rules._explain.geometry import Neuron

__all__ = ["Explanation", "Neuron", "explain"]
