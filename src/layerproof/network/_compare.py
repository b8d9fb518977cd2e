"""Compare an imported network with the model that it came from."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from layerproof.errors import ModelError
from layerproof.network._affine import Affine
from layerproof.network._network import Network
from layerproof.parallel import one_blas_thread

SAMPLES = 9
SCALES = (2.0**7, 2.0**14)
"""Larger inputs reach neurons and clips that inputs near 1 leave on one side."""
MARGIN = 32
"""How many times further than our estimate of its rounding the model may stray."""


def compared(
    network: Network, original: Callable[[np.ndarray], np.ndarray], dtype: DTypeLike
) -> Network:
    """The network with its original attached, once they agree on random inputs."""
    network = replace(network, original=original, input_dtype=np.dtype(dtype))
    random = np.random.default_rng(0)
    x = _samples(network, random)
    if not _compare(network, x, original(x), random):
        raise ModelError("its outputs on random inputs are NaN or infinite")
    # float16 would overflow, and a ReLU can turn that into a finite result.
    if not network.input_range and network.input_dtype != np.float16:
        for scale in SCALES:
            _compare(network, scale * x[1::3], original(scale * x[1::3]), random)
    return network


def _compare(
    network: Network, x: np.ndarray, outputs: np.ndarray, random: np.random.Generator
) -> bool:
    """Refuse a difference that rounding does not explain. False if no output is finite."""
    # numpy's threads would go on spinning afterwards, on the cores that the search wants.
    with one_blas_thread():
        ours, theirs = network(x), np.asarray(outputs, np.float64)
    if ours.shape != theirs.shape:
        raise ModelError(f"the import has {ours.shape[1]} outputs, and the model {theirs.shape[1]}")
    finite = np.isfinite(theirs).all(1)  # The model may overflow where float64 does not.
    if not finite.any():
        return False
    ours, theirs, x = ours[finite], theirs[finite], x[finite]
    # Even a float64 model may have steps in float32. For float16 the full margin would excuse a
    # wrong import, and is not needed, since its sums are taken in float32.
    epsilon = max(float(np.finfo(network.input_dtype).eps) / 8, float(np.finfo(np.float32).eps))
    gap, allowed = np.abs(ours - theirs), MARGIN * epsilon * np.abs(ours).max(0)
    if (gap > allowed).any():
        allowed = allowed + MARGIN * _rounding(network, x, epsilon, random)
    if not (gap <= allowed).all():
        raise ModelError(
            f"the import differs from the model by {gap.max():.3g} on random inputs, so it cannot "
            "be trusted; the model may be random, keep state or mix the inputs of a batch"
        )
    return True


def _samples(network: Network, random: np.random.Generator) -> np.ndarray:
    unit = random.random((SAMPLES, network.input_size))
    if network.input_range:
        low, high = network.input_range
        return np.asarray(
            np.clip(np.maximum(low, -1e6) * (1 - unit) + np.minimum(high, 1e6) * unit, low, high)
        )
    unit[1::3] = 2 * unit[1::3] - 1
    unit[2::3] = 8 * unit[2::3] - 4
    return unit.astype(network.input_dtype).astype(np.float64)


def _rounding(
    network: Network, x: np.ndarray, epsilon: float, random: np.random.Generator
) -> np.ndarray:
    """How far each output moves when every sum is disturbed by as much as rounding would.

    A worst-case bound grows so fast with depth that it would excuse any mismatch.
    """

    def noise(affine: Affine, sources: list[np.ndarray]) -> np.ndarray:
        terms = {k: abs(term) for k, term in affine.terms.items()}
        sizes = replace(affine, terms=terms, bias=epsilon * np.abs(affine.bias))
        return sizes([epsilon * np.abs(source) for source in sources])

    sources = [x]
    for layer in network.layers:
        signs = random.choice([-1.0, 1.0], (len(x), layer.pre.size))
        sources.append(np.maximum(layer.pre(sources) + signs * noise(layer.pre, sources), 0))
    moved = np.abs(network.output(sources) - network.output(network.sources(x)))
    moved = (moved + noise(network.output, sources)).max(0)
    # An ending at most doubles a change, but may spread it to other outputs, and rounds itself.
    return np.asarray(2 * moved.max() + epsilon if network.ending else moved)
