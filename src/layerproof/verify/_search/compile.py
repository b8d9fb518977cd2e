"""From a network and cases that share a box to a `Problem`, with first bounds."""

import weakref
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from layerproof.network import Affine, Network
from layerproof.verify._formula import Atom, Case, Variable
from layerproof.verify._search.bounds import (
    Lines,
    interval,
    relax,
    round_inward,
    tighten_layer,
)
from layerproof.verify._search.maps import Map
from layerproof.verify._search.problem import LARGEST, UNDERFLOW, Layer, Problem
from layerproof.verify._search.settings import Clock, Undecidable

FIRST_WORK = 4e8
"""Multiplications for each layer. A large network is bounded roughly first, which often does."""
COSTLY_NEURONS, COSTLY_WORK = 96, 2e7
"""A layer's first bounds are costly from so many neurons, with so many multiplications."""
ALWAYS = Atom({}, Fraction(1))


class _Compiled:
    """An affine function on torch's side, with the errors of its coefficients."""

    def __init__(self, affine: Affine) -> None:
        self.terms = {source: Map(matrix) for source, matrix in affine.terms.items()}
        # Errors count twice, to cover the rounding in adding them up.
        self.errors = {source: Map(2 * matrix) for source, matrix in affine.term_errors.items()}
        self.size = affine.size
        self._constants = np.stack(
            [affine.bias, abs(affine.bias), 2 * affine.bias_error + UNDERFLOW]
        )
        self._placed: dict[torch.device, Sequence[Tensor]] = {}

    def constants(self, device: torch.device) -> Sequence[Tensor]:
        """The bias, its magnitude and its error."""
        if device not in self._placed:
            self._placed[device] = torch.from_numpy(self._constants).to(device).unbind()
        return self._placed[device]

    def layer(self, largest: Sequence[Tensor], gamma: float) -> Layer:
        """With the slop that holds while each source stays within its `largest` magnitudes."""
        bias, size, error = self.constants(largest[0].device)
        size = sum((m.spread(largest[source]) for source, m in self.terms.items()), size)
        error = sum((m.forward(largest[source]) for source, m in self.errors.items()), error)
        return Layer(self.terms, bias, torch.add(error, size, alpha=gamma))


_networks: weakref.WeakKeyDictionary[Network, list[_Compiled]] = weakref.WeakKeyDictionary()


def compile_cases(
    network: Network,
    cases: Sequence[Case],
    integers: Sequence[int],
    device: str | torch.device,
    clock: Clock,
    before_costly: Callable[[Problem, Tensor, Tensor], None] | None = None,
) -> tuple[Problem, Tensor, Tensor, list[Lines]]:
    """The problem, bounds (1, variables) that hold over the whole box, and their relaxation.

    `before_costly` gets the problem and its box (1, inputs) at most once, ahead of the first costly
    bounds. It may run the problem on points, but not bound it: the slops are not yet known.
    """
    if network not in _networks:
        _networks[network] = [_Compiled(layer.pre) for layer in network.layers]
    places: dict[Atom, int] = {}
    rows = [[places.setdefault(a, len(places)) for a in case.atoms or [ALWAYS]] for case in cases]
    longest = max(map(len, rows))
    stack = [*_networks[network], _Compiled(_constraints(network, list(places)))]
    sizes = [network.input_size, *(part.size for part in stack)]
    zeros = torch.zeros(sum(sizes), dtype=torch.float64, device=device).split(sizes)
    # Placeholders, each replaced once the bounds that its slop depends on are known.
    layers = [Layer({}, zeros[0], zeros[0])]
    for part, zero in zip(stack, zeros[1:], strict=True):
        layers.append(Layer(part.terms, part.constants(zero.device)[0], zero))
    whole = torch.zeros_like(zeros[0], dtype=torch.bool)
    filled = torch.tensor([row + row[-1:] * (longest - len(row)) for row in rows], device=device)
    problem = Problem(layers, filled, whole)
    bounds = np.zeros((2, 1, problem.size))
    bounds[:, 0, problem.inputs] = cases[0].box.lower, cases[0].box.upper
    lower, upper = torch.from_numpy(bounds).to(device)
    if len(integers):
        whole[list(integers)] = True
        round_inward(lower[:, problem.inputs], upper[:, problem.inputs], whole)
    gamma = 2.0**-50 * (max(sizes) + len(sizes) + 16)
    largest = [torch.maximum(lower.abs(), upper.abs())[0, problem.inputs]]
    if len(integers) and not largest[0][whole].max() < 2**52:
        raise Undecidable("an integer input may exceed 2^52, past which floats skip whole numbers")
    lines: list[Lines] = []
    for at, span in enumerate(problem.spans[1:], 1):
        layers[at] = stack[at - 1].layer(largest, gamma)
        low, high = lower[:, span], upper[:, span]
        least, most = interval(problem, at, lower, upper)
        low.copy_(least)
        high.copy_(most)
        if any(layers[at].terms):
            if before_costly and _is_costly(problem, low, high):
                before_costly(problem, lower[:, problem.inputs], upper[:, problem.inputs])
                before_costly = None
            tighten_layer(problem, lines, lower, upper, clock, FIRST_WORK)
        lines.append(relax(layers[at], low, high))
        largest.append(high[0].relu())
    layers[-1] = stack[-1].layer(largest, gamma)
    # A number that is not finite, in the weights or their errors, fails this test too.
    slops = torch.cat([largest[0] * gamma, *(layer.slop for layer in layers)])
    if not slops.max().item() < gamma * LARGEST:
        raise Undecidable(f"values in the network may exceed {LARGEST:g}, too large to bound")
    return problem, lower, upper, lines


def _is_costly(problem: Problem, low: Tensor, high: Tensor) -> bool:
    """Whether tightening a layer with these bounds is costly enough to put an attack first."""
    each = 2 * problem.cost
    least = max(COSTLY_NEURONS, COSTLY_WORK / each)
    if min(low.shape[1], FIRST_WORK / each) < least:
        return False
    return int(((low < 0) & (high > 0)).sum()) >= least


def affine_of(network: Network, variable: Variable) -> Affine:
    """The tensor that a variable belongs to."""
    match variable.kind:
        case "input":
            return Affine.source(0, network.input_size)
        case "output":
            return network.output
        case "tensor":
            return network.tensors[str(variable.layer)]
    source = network.source_of(int(variable.layer))
    pre = network.layers[source - 1].pre
    return pre if variable.kind == "pre" else Affine.source(source, pre.size)


def _constraints(network: Network, atoms: Sequence[Atom]) -> Affine:
    """Each atom's left side less its bound."""
    entries: dict[Variable, list[tuple[int, int, float]]] = {}
    for row, atom in enumerate(atoms):
        for variable, coefficient in atom.coefficients.items():
            entry = row, variable.position, _number(coefficient)
            entries.setdefault(variable._replace(position=0), []).append(entry)
    offset = np.array([-_number(atom.bound) for atom in atoms])
    total = None
    for tensor, found in (entries or {Variable("input", 0): [(0, 0, 0.0)]}).items():
        affine, (rows, columns, values) = affine_of(network, tensor), zip(*found, strict=True)
        if len(atoms) * affine.size < 100_000:
            matrix = np.zeros((len(atoms), affine.size))
            matrix[rows, columns] = values
        else:
            matrix = sparse.csr_array((values, (rows, columns)), (len(atoms), affine.size))
        part = affine.mapped(matrix, offset if total is None else None, inexact=True)
        total = part if total is None else total + part
    assert total is not None
    return total


def _number(value: Fraction) -> float:
    """Within an ulp, or else within the allowance for underflow."""
    if abs(value) > LARGEST:
        raise Undecidable(f"the query has a number beyond {LARGEST:g}, too large to bound")
    return float(value)
