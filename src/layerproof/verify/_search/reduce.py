"""Take the neurons that are stable over the whole box out of a large problem."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from layerproof.verify._search.maps import Map
from layerproof.verify._search.problem import Layer, Problem


def without_stable(problem: Problem, lower: Tensor, upper: Tensor) -> tuple[Problem, Tensor]:
    """A problem that is equivalent within the bounds (1, variables), and which variables it keeps.

    Inactive neurons are dropped. Active ones are folded into the layers that read them, where that
    makes a pass cheaper.
    """
    kept = torch.ones_like(lower[0], dtype=torch.bool)
    for at, span in reversed(list(enumerate(problem.spans))[1:]):
        # A neuron that is capped at exactly 0 is so by a constraint, which would be lost with it.
        alive = upper[0, span] >= 0
        alive[0] = True  # No layer is left empty.
        active = alive & (lower[0, span] >= 0)
        active[0] = False
        options = [(_without(problem, at, alive, None), alive)]
        if active.any():
            options.append((_without(problem, at, alive & ~active, active), alive & ~active))
        problem, kept[span] = min(options, key=lambda option: _cost(option[0]))
    origins = kept.nonzero()[:, 0] if problem.origins is None else problem.origins[kept]
    return replace(problem, origins=origins), kept


def _cost(problem: Problem) -> int:
    """In optimising, a variable takes several times the work that it takes in a plain pass."""
    return problem.cost + 400 * problem.size


def _without(problem: Problem, at: int, kept: Tensor, folded: Tensor | None) -> Problem:
    old, layers = problem.layers[at], list(problem.layers)
    rows = kept.numpy(force=True)
    terms = {source: Map(matrix.matrix[rows]) for source, matrix in old.terms.items()}
    layers[at] = Layer(terms, old.bias[kept], old.slop[kept])
    for later, layer in enumerate(problem.layers):
        if at not in layer.terms:
            continue
        reader = layer.terms[at]
        terms, bias, slop = {**layer.terms, at: Map(reader.matrix[:, rows])}, layer.bias, layer.slop
        if folded is not None:
            chosen = folded.numpy(force=True)
            for source, matrix in old.terms.items():
                product: Any = reader.matrix[:, chosen] @ matrix.matrix[chosen]
                terms[source] = Map(product + terms[source].matrix if source in terms else product)
            bias = bias + reader.forward(old.bias * folded)
            # Once for the folded neurons' own slop, and once for rounding these products and sums.
            slop = 2 * (slop + reader.spread(old.slop * folded))
        layers[later] = Layer(terms, bias, slop)
    return replace(problem, layers=layers)
