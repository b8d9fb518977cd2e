"""Random networks for the search's tests, and an independent way to decide queries on them."""

import itertools
import time
from fractions import Fraction

import numpy as np
import torch
from scipy.optimize import linprog
from torch import nn

from layerproof.network import Network
from layerproof.verify._formula import Atom, Box, Case, Variable
from layerproof.verify._search import Settings, decide
from layerproof.verify._search.compile import affine_of


def network_of(*layers):
    """From (weights, bias) for each layer."""
    modules = []
    for weights, bias in layers:
        linear = nn.Linear(*reversed(np.shape(weights)), dtype=torch.float64)
        linear.weight.data, linear.bias.data = (
            torch.tensor(np.array(v, float)) for v in (weights, bias)
        )
        modules += [linear, nn.ReLU()]
    example = torch.zeros(1, modules[0].in_features, dtype=torch.float64)
    return Network.from_torch(nn.Sequential(*modules[:-1]), example)


def random_layers(random, sizes, density=1.0):
    return [
        (random.normal(size=(m, n)) * (random.random((m, n)) < density), random.normal(size=m) / 2)
        for n, m in itertools.pairwise(sizes)
    ]


def atom(coefficients, bound, strict=False, kind="output", layer=0):
    terms = {Variable(kind, at, layer): Fraction(c) for at, c in enumerate(coefficients) if c}
    return Atom(terms, Fraction(bound), strict)


def answer(network, lower, upper, *conjunctions, integers=(), seconds=30, **options):
    box = Box(np.array(lower, float), np.array(upper, float), ())

    def holds(atom, sources):
        values = (
            c * Fraction(affine_of(network, v)(sources)[0, v.position])
            for v, c in atom.coefficients.items()
        )
        total = sum(values)
        return total < atom.bound if atom.strict else total <= atom.bound

    def confirm(x):
        x = np.clip(x, lower, upper)
        x[list(integers)] = x[list(integers)].round()
        sources = network.sources(x[None])
        return x if any(all(holds(a, sources) for a in c) for c in conjunctions) else None

    cases = [Case(box, tuple(atoms)) for atoms in conjunctions]
    return decide(
        network, cases, integers, confirm, time.monotonic() + seconds, Settings(**options)
    )


def least_worst(layers, lower, upper, rows, polytope=None, fixed=()):
    """The least, over the box, of the largest of `rows` times the output.

    Only inputs count with A x <= b for the `polytope` (A, b), and with each (layer, neuron, on) of
    `fixed`, where layers count from 1.
    """
    best, inputs = np.inf, len(lower)
    normals, heights = polytope or (np.zeros((0, inputs)), np.zeros(0))
    faces = np.column_stack([normals, 0 * heights, -heights])
    for pattern in itertools.product(
        *(itertools.product([0, 1], repeat=len(b)) for _, b in layers[:-1])
    ):
        if any(pattern[layer - 1][at] != on for layer, at, on in fixed):
            continue
        slope, offset, sides = np.eye(inputs), np.zeros(inputs), [faces]
        for (weights, bias), on in zip(layers, [*map(np.array, pattern), None], strict=True):
            slope, offset = weights @ slope, weights @ offset + bias
            if on is not None:
                sides.append((1 - 2 * on)[:, None] * np.column_stack([slope, 0 * offset, offset]))
                slope, offset = on[:, None] * slope, on * offset
        forms = np.vstack(
            [*sides, np.column_stack([rows @ slope, -np.ones(len(rows)), rows @ offset])]
        )
        limits = [*zip(lower, upper, strict=True), (None, None)]
        result = linprog(np.eye(inputs + 1)[-1], forms[:, :-1], -forms[:, -1], bounds=limits)
        best = min(best, result.fun) if result.success else best
    return best
