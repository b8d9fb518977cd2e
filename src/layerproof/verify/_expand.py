"""Expands a query into the cases that the search decides."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import TYPE_CHECKING, Any, TypeAlias

from layerproof.errors import QueryError
from layerproof.verify._boxes import Boxes, atom_key
from layerproof.verify._domain import Domain, domain_of
from layerproof.verify._endings import before_ending
from layerproof.verify._fit import check_declaration, check_schema, size_of
from layerproof.verify._formula import Atom, Box, Case
from layerproof.verify._logic import (
    MAX_CASES,
    Formula,
    Junction,
    conjuncts,
    is_bound,
    join,
    resolve,
)
from layerproof.verify._query import Query
from layerproof.verify._region import Region

if TYPE_CHECKING:
    from layerproof.network import Network

Disjunct: TypeAlias = tuple[tuple[Region, ...], tuple[Atom, ...]]

TOO_MANY = (
    f"the query expands to more than {MAX_CASES:,} cases, since each `or` under an `and` "
    "multiplies them; ask it in parts"
)


@dataclass(frozen=True)
class Expansion:
    cases: list[Case]
    regions: list[tuple[Region, Box]]
    """Each region as the query states it, with the box in which it is searched."""
    domain: Domain
    notes: tuple[str, ...]


def expand(query: Query, network: "Network", deadline: float = math.inf) -> Expansion:
    """Raises TimeoutError once `time.monotonic()` passes the deadline."""
    check_schema(query.schema, network)
    for declaration in query.declarations:
        check_declaration(declaration, network)
    domain = domain_of(query.schema, query.discrete)
    if max(domain.whole, default=0) >= network.input_size:
        raise QueryError(f"the query has more inputs than the network's {network.input_size}")
    formula = resolve(join(True, [query.formula, domain.sums]))
    if isinstance(formula, Junction) and formula.cases > MAX_CASES:
        raise QueryError(TOO_MANY)
    boxes = Boxes(network, query.schema, domain, deadline)
    walk = _Walk(network, boxes)
    covers: dict[Disjunct, list[Box]] = {}
    cases: dict[tuple[Box, tuple[Atom, ...]], None] = {}
    for regions, atoms in walk.disjuncts(formula):
        links = tuple(filter(walk.links.__contains__, atoms))
        if (regions, links) not in covers:
            region = reduce(operator.and_, regions) if regions else boxes.region([])
            covers[regions, links] = boxes.of(region, links)
        atoms = tuple(dict.fromkeys(atoms))
        cases.update(((box, atoms), None) for box in covers[regions, links])
        if len(cases) > MAX_CASES:
            raise QueryError(TOO_MANY)
    if not cases:
        boxes.notes["The query cannot hold whatever the weights: check its bounds."] = None
    return Expansion([Case(*case) for case in cases], boxes.made, domain, tuple(boxes.notes))


class _Walk:
    def __init__(self, network: "Network", boxes: Boxes) -> None:
        self.network, self.boxes = network, boxes
        self.atoms: dict[Any, Atom | bool] = {}
        self.sizes: dict[tuple[str, int | str], int] = {}
        self.links: set[Atom] = set()
        """The atoms that tie an input to another variable."""

    def disjuncts(self, formula: Formula) -> list[Disjunct]:
        formula = resolve(formula)
        if isinstance(formula, Junction) and not formula.every:
            return [found for part in formula.parts for found in self.disjuncts(part)]
        bounds: list[Any] = []
        atoms: list[Atom] = []
        choices: list[Sequence[Disjunct]] = []
        for part in conjuncts(formula):
            if is_bound(part):
                bounds.append(part)
            elif not isinstance(part, Atom):
                choices.append(self.disjuncts(part))
            elif isinstance(atom := self.prepare(part), Atom):
                atoms.append(atom)
            elif not atom:
                choices.append(())
        own = ((self.boxes.region(bounds),) if bounds else (), tuple(atoms))
        self.boxes.spend(len(atoms) * math.prod(map(len, choices)))
        return [
            (sum((regions for regions, _ in chosen), ()), sum((more for _, more in chosen), ()))
            for chosen in product([own], *choices)
        ]

    def prepare(self, atom: Atom) -> Atom | bool:
        """The atom as the search takes it, and one object for equal atoms."""
        if (key := atom_key(atom)) in self.atoms:
            return self.atoms[key]
        for kind, position, layer in atom.coefficients:
            if (size := self.sizes.get((kind, layer))) is None:
                size = self.sizes[kind, layer] = size_of(kind, layer, self.network)
            if not 0 <= position < size:
                raise QueryError(f"the query uses {kind} {position}, and the network has {size}")
            if kind == "input":
                self.links.add(atom)
        ending = self.network.ending
        self.atoms[key] = before_ending(atom, ending) if ending else atom
        return self.atoms[key]
