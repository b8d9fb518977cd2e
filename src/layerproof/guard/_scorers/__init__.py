"""The methods that turn a prediction profile into one score. Higher is always more trustworthy."""

from layerproof.guard._scorers.dissector import Dissector, Growth
from layerproof.guard._scorers.learned import Learned
from layerproof.guard._scorers.mahalanobis import Mahalanobis
from layerproof.guard._scorers.msp import TopSoftmax
from layerproof.guard._scorers.mutants import Mutants
from layerproof.guard._scorers.scorer import Scorer, log_odds, margins

SCORERS: dict[str, type[Scorer]] = {
    "learned": Learned,
    "dissector": Dissector,
    "msp": TopSoftmax,
    "mahalanobis": Mahalanobis,
    "mutants": Mutants,
}

__all__ = ["SCORERS", "Growth", "Scorer", "log_odds", "margins"]
