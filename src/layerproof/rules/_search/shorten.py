"""Drop the conditions that a proof does not need."""

import time

import numpy as np

from layerproof.rules._prover import Prover
from layerproof.rules._rule import Array, Conclusion, Conditions, Inequalities
from layerproof.rules._search.vertices import STARTS, Polytope
from layerproof.rules._surface import Surface

ROUNDS, CLEAN_ROUNDS, FEW = 200, 3, 16
PROOF_SECONDS = 2.0


def shortened(
    prover: Prover, conditions: Conditions, conclusion: Conclusion, inside: Array, deadline: float
) -> Conditions:
    """Of a proved rule, which the values `inside` meet. What is returned is proved as well."""
    if prover.tail is not None and len(conditions) > FEW:
        conditions = _from_none(prover, conditions, conclusion, inside, deadline)
    if len(conditions) <= FEW or prover.tail is None:
        conditions = _one_by_one(prover, conditions, conclusion, deadline)
    return conditions


def _one_by_one(
    prover: Prover, conditions: Conditions, conclusion: Conclusion, deadline: float
) -> Conditions:
    """Runs of conditions are tried together, and halved when they cannot all go."""
    runs = [[condition] for condition in conditions] if len(conditions) <= FEW else [[*conditions]]
    while runs and (left := min(deadline - time.monotonic(), PROOF_SECONDS)) > 0:
        run = runs.pop()
        fewer = tuple(condition for condition in conditions if condition not in run)
        if prover.tail is not None:
            result = prover.on_tail(fewer, conclusion, left)
        else:
            result = prover.on_network(prover.premise(fewer), conclusion, left)
        if result.status == "unsat":
            conditions = fewer
        elif len(run) > 1:
            runs += [run[: len(run) // 2], run[len(run) // 2 :]]
    return conditions


def _from_none(
    prover: Prover, conditions: Conditions, conclusion: Conclusion, inside: Array, deadline: float
) -> Conditions:
    """Start with none, and bring back the condition that best cuts off each failing point."""
    assert prover.tail is not None
    surface, width = Surface(prover.tail, prover.goal(conclusion)), prover.tail.input_size
    polytope, centre = Polytope(surface, np.random.default_rng(0)), inside.mean(0)
    _, matrix, ceiling = Inequalities.of(conditions, range(width))
    room = (ceiling - matrix @ centre).clip(1e-12)
    limits = np.concatenate([prover.reach[1], -prover.reach[0]])
    kept, earlier, clean = np.zeros(len(conditions), bool), inside[:0], 0
    for _ in range(ROUNDS):
        if kept.all() or (left := deadline - time.monotonic()) < 0:
            break
        polytope.set(matrix[kept], np.append(limits, ceiling[kept]))
        vertices = polytope.attack(inside, earlier)
        failing = vertices.points[vertices.excess < 2 * prover.margin]
        failing = failing[(failing @ matrix.T > ceiling)[:, ~kept].any(1)]
        clean, earlier = 0 if len(failing) else clean + 1, failing[: STARTS * 3 // 4]
        if clean >= CLEAN_ROUNDS:
            fewer = tuple(c for c, keep in zip(conditions, kept, strict=True) if keep)
            result = prover.on_tail(fewer, conclusion, min(left, PROOF_SECONDS))
            if result.witness is None:
                return fewer if result.status == "unsat" else conditions
            clean, failing = 0, result.witness.inputs[None]
        for point, slope in zip(failing, surface.slope(surface.run(failing)), strict=True):
            # What each would win back, for how far out the point is.
            beyond = (matrix @ point - ceiling).clip(0) * ~kept
            helps = (-(matrix @ slope) / (matrix**2).sum(1)).clip(0) + 1e-9 / room
            kept[(beyond * helps).argmax()] |= beyond.any()
    return conditions
