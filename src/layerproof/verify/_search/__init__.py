"""Branch and bound: is there an input that satisfies one of a query's cases?"""

from layerproof.verify._search.compile import compile_cases
from layerproof.verify._search.decide import Decision, decide
from layerproof.verify._search.settings import Clock, Settings, Undecidable

__all__ = ["Clock", "Decision", "Settings", "Undecidable", "compile_cases", "decide"]
