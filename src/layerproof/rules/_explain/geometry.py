"""A pattern's region as linear inequalities over the inputs, and the largest box in it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse

from layerproof.network import Affine
from layerproof.rules._prover import Prover
from layerproof.rules._region import Region, whole_inputs
from layerproof.rules._rule import Array, Conclusion, to_step

MAX_ENTRIES = 30_000_000
KNOTS = (0, 1e-4, 1e-3, 0.005, 0.02, 0.06, 0.15, 0.3, 0.55, 1)
"""Widths, as shares of the region's, between which their logarithm is taken to be linear."""
MANY_INPUTS, FEW_KNOTS = 64, (0, 0.002, 0.02, 0.15, 1)
INSET = 1e-4


class Neuron(NamedTuple):
    layer: int
    position: int
    on: bool


def inequalities(
    prover: Prover,
    x: Array,
    pattern: Sequence[Neuron],
    clearance: float,
    conclusion: Conclusion | None,
) -> tuple[Array, Array] | None:
    """matrix @ inputs <= ceiling, in the user's units: a row for each neuron of the pattern.

    Rows follow that fix the importer's own ReLUs as they are at x, and then rows for the
    conclusion, if one is given. None if they would be too many to hold.
    """
    network, schema = prover.bare, prover.subject.schema
    count = network.input_size
    sources = [network.source_of(layer) for layer in {neuron.layer for neuron in pattern}]
    last = len(network.layers) if conclusion is not None else max(sources, default=0)
    if count * (count + sum(layer.pre.size for layer in network.layers[:last])) > MAX_ENTRIES:
        return None
    at_x, origin = network.sources(schema.to_network(x[None])), schema.to_network(np.zeros(count))
    # A form is a row of coefficients on the inputs, and then a constant.
    scales = [1 / float(feature.std) for feature in schema.inputs] or np.ones(count)
    forms = [np.column_stack([np.diag(scales), origin])]

    def through(affine: Affine) -> Array:
        total = np.column_stack([np.zeros((affine.size, count)), affine.bias])
        return sum((term @ forms[k] for k, term in affine.terms.items()), total)

    before, added = [forms[0]], []
    for k, layer in enumerate(network.layers[:last], 1):
        before.append(through(layer.pre))
        on = at_x[k].T > 0
        forms.append(before[-1] * on)
        added += [before[-1] * (1 - 2 * on)] * (layer.name is None)
    rows = [forms[0][:0]]
    for neuron in pattern:
        form = before[network.source_of(neuron.layer)][neuron.position]
        rows.append(np.append(-form[:-1], clearance - form[-1]) if neuron.on else form)
    if conclusion is not None:
        goal = prover.goal(conclusion)
        atoms = goal.forms[0] @ through(network.output)
        atoms[:, -1] += goal.forms[1] - prover.margin
        best = (atoms @ np.append(x, 1))[goal.table].argmax(1)
        added.append(-atoms[goal.table[np.arange(len(best)), best]])
    found = np.vstack([*rows, *added])
    return found[:, :-1], -found[:, -1]


def largest_box(prover: Prover, x: Array, matrix: Array, ceiling: Array) -> Region | None:
    """About the box of most volume around x that meets the inequalities. It is yet to be proved."""
    ends, count = prover.region.ends, len(x)
    widths = ends[1] - ends[0]
    # A box from just around x leaves room to round its ends.
    slack, blur = (ceiling - matrix @ x).clip(0), abs(matrix) @ widths
    with np.errstate(divide="ignore", invalid="ignore"):
        least = min(float(np.nanmin(slack / blur, initial=1)) / 50, 1e-3)
    slack = slack - least * blur
    # The unknowns are how far each input may fall and rise, and the parts of their sum.
    moves = np.hstack([(-matrix).clip(0), matrix.clip(0)]) * np.tile(widths, 2)
    room = np.concatenate([x - ends[0], ends[1] - x]) / np.tile(widths, 2).clip(1e-300)
    binding = moves @ room > slack
    sizes = moves[binding].max(1, initial=1e-300)
    knots = np.array(KNOTS if count <= MANY_INPUTS else FEW_KNOTS)
    steps, unit = np.diff(knots), sparse.eye_array(count)
    slopes = np.diff(np.log(knots + knots[1] / 2)) / steps
    parts = sparse.hstack([-unit, -unit, *[unit] * len(steps)])
    limits = sparse.hstack(
        [
            sparse.csr_array(moves[binding] / sizes[:, None]),
            sparse.csr_array((len(sizes), count * len(steps))),
        ]
    )
    solution = optimize.linprog(
        np.concatenate([np.zeros(2 * count), -np.repeat(slopes, count)]),
        A_ub=sparse.vstack([limits, parts]),
        b_ub=np.append(slack[binding] / sizes, np.zeros(count)),
        bounds=np.column_stack(
            [np.zeros(parts.shape[1]), np.append(room, np.repeat(steps, count))]
        ),
    )
    if solution.x is None:
        return None
    reach = solution.x[: 2 * count].clip(0, room)
    with np.errstate(divide="ignore", invalid="ignore"):
        scale = np.nanmin(slack[binding] / (moves[binding] @ reach), initial=1)
    reach = (reach * scale * np.where(moves[binding].any(0), 1 - INSET, 1)).reshape(2, -1)
    reach = (reach + least * (1 - INSET)) * widths
    lower, upper, whole = (
        ends[0].tolist(),
        ends[1].tolist(),
        set(whole_inputs(prover.subject.schema)),
    )
    for at, (fall, rise) in enumerate(reach.T):
        step = 1 if at in whole else min((fall + rise) / 100, min(fall, rise))
        nearly = 1e-12 * widths[at]
        if x[at] - fall > lower[at] + nearly:
            lower[at] = min(float(x[at]), to_step(x[at] - fall, step, math.ceil))
        if x[at] + rise < upper[at] - nearly:
            upper[at] = max(float(x[at]), to_step(x[at] + rise, step, math.floor))
    return Region(tuple(lower), tuple(upper))
