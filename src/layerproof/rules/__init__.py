"""Infers rules over a model's neurons, and proves them (Prophecy, Gopinath et al. 2019)."""

from layerproof.rules._attack import Adversarial, save_adversarial
from layerproof.rules._decompose import Decomposition, decompose
from layerproof.rules._distill import Comparison, Distilled
from layerproof.rules._explain import Explanation, Neuron, explain
from layerproof.rules._infer import infer_rules
from layerproof.rules._region import Region
from layerproof.rules._rule import Condition, Rule
from layerproof.rules._rules import Rules
from layerproof.rules._tree import Leaf, grow_leaves, likely_bound

__all__ = [
    "Adversarial",
    "Comparison",
    "Condition",
    "Decomposition",
    "Distilled",
    "Explanation",
    "Leaf",
    "Neuron",
    "Region",
    "Rule",
    "Rules",
    "decompose",
    "explain",
    "grow_leaves",
    "infer_rules",
    "likely_bound",
    "save_adversarial",
]
