"""Infers rules over a model's neurons, and proves them (Prophecy, Gopinath et al. 2019)."""

from layerproof.rules._infer import infer_rules
from layerproof.rules._region import Region
from layerproof.rules._rule import Condition, Rule
from layerproof.rules._rules import Rules
from layerproof.rules._tree import Leaf, grow_leaves, likely_bound

__all__ = ["Condition", "Leaf", "Region", "Rule", "Rules", "grow_leaves", "infer_rules", "likely_bound"]
