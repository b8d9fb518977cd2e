"""How much room a conclusion needs, so that rounding in the user's model cannot undo it."""

import math

import numpy as np

from layerproof.data import Schema
from layerproof.network import Affine, Network
from layerproof.rules._region import Region, sample
from layerproof.rules._rule import Array, to_step

SAFETY = 16
WORK = 2e9
"""Multiplications, which decide how many inputs are tried."""
REPLAYS, LEAST_SLOPE = 64, 0.1


def rounding_margin(network: Network, region: Region, schema: Schema, x: Array | None) -> float:
    """SAFETY times the largest error of an output, over the data and the region's inside and faces.

    A worst-case bound grows so fast with depth that it would leave nothing to prove.
    """
    affines = [*(layer.pre for layer in network.layers), network.output]
    cost = sum(term.size for affine in affines for term in affine.terms.values())
    count = int(np.clip(WORK / 3 / (cost + 100 * network.input_size), 32, 4096))
    random = np.random.default_rng(0)
    points = [sample(region.ends, schema, count, random, faces) for faces in (0, 10)]
    points += [] if x is None else [random.permutation(x)[:count]]
    inputs = schema.to_network(np.vstack(points))
    stored = np.float16 if network.input_dtype == np.float16 else np.float32

    def rough(affine: Affine, sources: list[Array]) -> Array:
        products = (sources[k] @ term.T.astype(np.float32) for k, term in affine.terms.items())
        start = np.zeros((len(inputs), 1), np.float32) + affine.bias.astype(np.float32)
        return sum(products, start).astype(stored).astype(np.float32)

    with np.errstate(all="ignore"):
        sources: list[Array] = [inputs.astype(stored).astype(np.float32)]
        for layer in network.layers:
            sources.append(np.maximum(rough(layer.pre, sources), 0))
        exact = network.output(network.sources(inputs))
        errors = [rough(network.output, sources) - exact, exact * np.finfo(stored).eps]
        if network.original is not None:
            # Folding layers together can hide a cancellation that the model itself suffers.
            some = slice(None, None, max(1, len(inputs) // REPLAYS))
            errors.append(network.original(inputs[some]) - network.ended(exact[some]))
            if network.ending in ("softmax", "sigmoid", "tanh"):
                errors.append(_behind_ending(network, inputs, exact))
    largest = max(float(np.nan_to_num(abs(error), nan=1e80, posinf=1e80).max()) for error in errors)
    margin = SAFETY * max(largest, float(np.finfo(stored).tiny))
    return to_step(margin, margin, math.ceil)


def _behind_ending(network: Network, inputs: Array, exact: Array) -> Array:
    """The model's error in what enters its ending, which shows only where that is not flat."""
    assert network.original is not None
    y = network.ended(exact)
    slopes = 1 - y**2 if network.ending == "tanh" else y * (1 - y)
    steepest = np.argsort(-slopes.max(1))[:REPLAYS]
    errors = network.original(inputs[steepest]) - y[steepest]
    return np.asarray(errors / slopes[steepest].clip(LEAST_SLOPE))
