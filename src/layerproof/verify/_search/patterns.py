"""Constraints that put a neuron on one side of 0, which the search treats as splits."""

from collections.abc import Iterator

from layerproof.network import Network
from layerproof.verify._formula import Case


def sides(network: Network, case: Case) -> Iterator[tuple[int, int]]:
    """Each such neuron's place among all variables, with 1 for at least 0 and -1 for at most 0."""
    for atom in case.atoms:
        if len(atom.coefficients) != 1 or atom.bound > 0:
            continue
        ((variable, coefficient),) = atom.coefficients.items()
        if variable.kind not in ("pre", "post") or not coefficient:
            continue
        # relu(z) >= 0 says nothing about z.
        if variable.kind == "post" and coefficient < 0 and not (atom.strict or atom.bound):
            continue
        before = network.layers[: network.source_of(int(variable.layer)) - 1]
        place = network.input_size + sum(layer.pre.size for layer in before) + variable.position
        yield place, 1 if coefficient < 0 else -1


def needs_negative_relu(case: Case) -> bool:
    """Whether a case is false by signs alone, on a network of any size."""
    return any(
        (atom.bound < 0 or (atom.strict and atom.bound == 0))
        and all(v.kind == "post" and c > 0 for v, c in atom.coefficients.items())
        for atom in case.atoms
    )
