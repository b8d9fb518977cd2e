"""Branch and bound: is there an input that satisfies one of a query's cases?"""

from layerproof.verify._search.decide import Decision, decide
from layerproof.verify._search.settings import Settings

__all__ = ["Decision", "Settings", "decide"]
