"""What the form of a case's constraints shows: a neuron's side of 0, or that the case is false."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import islice

from layerproof.network import Network
from layerproof.verify._formula import Atom, Case, Variable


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


def contradicts_itself(case: Case) -> bool:
    """Whether it bounds one sum from both sides and leaves nothing between.

    A float bound shows that only with the two weighed exactly alike, which gradient steps miss.
    """
    groups: dict[frozenset[Variable], list[Atom]] = {}
    for atom in case.atoms:
        groups.setdefault(frozenset(atom.coefficients), []).append(atom)
    return any(_opposed(*atoms) for atoms in groups.values() if len(atoms) > 1)


def _opposed(*atoms: Atom) -> bool:
    """For atoms on the same variables. A few ratios of coefficients tell most sums apart."""
    lead = list(islice(atoms[0].coefficients, 3))
    tightest: dict[tuple[bool, tuple[Fraction, ...]], tuple[Fraction, bool, Atom]] = {}
    for atom in atoms:
        if lead and (first := atom.coefficients[lead[0]]):
            key = first > 0, tuple(atom.coefficients[v] / first for v in lead[1:])
            entry = atom.bound / abs(first), not atom.strict, atom
            tightest[key] = min(tightest.get(key, entry), entry, key=lambda each: each[:2])
    for (rising, ratios), (top, closed, one) in tightest.items():
        if rising and (False, ratios) in tightest:
            depth, also_closed, other = tightest[False, ratios]
            if top + depth < 0 or (top + depth == 0 and not (closed and also_closed)):
                factor = other.coefficients[lead[0]] / one.coefficients[lead[0]]
                if all(other.coefficients[v] == factor * c for v, c in one.coefficients.items()):
                    return True
    return False
