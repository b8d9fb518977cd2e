"""What a query's inputs can be, by its schema and its integer, binary and one-hot inputs."""

from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

from layerproof.verify._formula import Variable
from layerproof.verify._linear import Linear, total
from layerproof.verify._logic import Formula
from layerproof.verify._query import Discrete, Query
from layerproof.verify._vector import in_units

if TYPE_CHECKING:
    from layerproof.data import Schema


@dataclass(frozen=True, eq=False)
class Domain:
    ranges: Formula
    sums: Formula
    """One-hot groups sum to 1."""
    whole: frozenset[int]
    """The inputs that the network takes as whole numbers."""
    stepped: dict[int, Linear]
    """The inputs that are whole in the user's units but scaled for the network, in those units."""


@lru_cache(maxsize=16)
def domain_of(schema: "Schema | None", discrete: Discrete) -> Domain:
    def x(position: int) -> Linear:
        return in_units(Variable("input", position), schema)

    features = schema.inputs if schema else ()
    groups = discrete.one_hot.union(schema.one_hot if schema else ())
    binary = discrete.binary.union(
        *groups, (p for p, f in enumerate(features) if f.type == "binary")
    )
    integer = discrete.integer.union(
        binary, (p for p, f in enumerate(features) if f.type != "real")
    )
    ranges = [x(position).between(0, 1) for position in sorted(binary)]
    for position, feature in enumerate(features):
        if feature.lower is not None:
            ranges.append(x(position) >= feature.lower)
        if feature.upper is not None:
            ranges.append(x(position) <= feature.upper)
    sums = [total(map(x, group)) == 1 for group in sorted(map(sorted, groups))]
    stepped = {p: x(p) for p in sorted(integer) if features and features[p].scaled}
    whole = integer.difference(stepped)
    return Domain(Query.all(ranges).formula, Query.all(sums).formula, whole, stepped)
