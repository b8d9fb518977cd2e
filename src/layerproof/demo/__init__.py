"""The whole job on scikit-learn's digits: train a small network, guard it, and try the guard."""

from layerproof.demo._run import Demo, run_demo

__all__ = ["Demo", "run_demo"]
