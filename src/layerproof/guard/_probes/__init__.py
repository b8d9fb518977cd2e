"""Probes: small classifiers, one on each tapped layer. DISSECTOR calls them sub-models."""

from layerproof.guard._probes.gaussian import GaussianProbes
from layerproof.guard._probes.hidden import HiddenProbes
from layerproof.guard._probes.linear import LinearProbes
from layerproof.guard._probes.mutants import MutantProbes
from layerproof.guard._probes.probes import Probes, unmasked

__all__ = ["GaussianProbes", "HiddenProbes", "LinearProbes", "MutantProbes", "Probes", "unmasked"]
