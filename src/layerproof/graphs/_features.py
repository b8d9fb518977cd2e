"""The features' names, types and ranges: from a schema where it gives them, and else the data."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from fractions import Fraction

import numpy as np

from layerproof.data import Feature, Schema
from layerproof.errors import DataError
from layerproof.graphs._domain import Column, Table
from layerproof.graphs._graphs import Array

EDGE = "edge."
"""A schema's inputs are a node's features, except for those whose names begin with this."""


@dataclass(frozen=True)
class Declared:
    """What a schema says about the features of nodes, or of edges."""

    features: tuple[Feature, ...] = ()
    one_hot: tuple[tuple[int, ...], ...] = ()


def declared(schema: Schema, edge: bool) -> Declared:
    own = [at for at, feature in enumerate(schema.inputs) if feature.name.startswith(EDGE) == edge]
    groups = [group for group in schema.one_hot if not group.isdisjoint(own)]
    if not all(group.issubset(own) for group in groups):
        raise DataError("a one-hot group in the schema mixes features of nodes and of edges")
    hot = set[int]().union(*groups)
    features = (
        replace(schema.inputs[at], type="binary") if at in hot else schema.inputs[at] for at in own
    )
    return Declared(
        tuple(replace(feature, name=feature.name.removeprefix(EDGE)) for feature in features),
        tuple(tuple(map(own.index, sorted(group))) for group in groups),
    )


def describe_table(given: Declared, rows: Array, edge: bool) -> Table:
    """`rows` may be empty. A feature about which nothing is known is then a real in [0, 1]."""
    what = "edge" if edge else "node"
    if given.features and len(given.features) != rows.shape[1]:
        raise DataError(
            f"the schema has {len(given.features)} {what} features, and the graphs have "
            f"{rows.shape[1]}; name those of edges {EDGE}NAME"
        )
    if not np.isfinite(rows).all():
        raise DataError(f"a {what} feature is NaN or infinite; use a large number for infinity")
    seen = [_seen(f"x[{at}]", values) for at, values in enumerate(rows.T)]
    if not given.features:
        return Table(tuple(seen), tuple(_one_hot(rows, seen)))
    columns = [
        _stated(feature, column if len(rows) else None)
        for feature, column in zip(given.features, seen, strict=True)
    ]
    guessed = [group for group in _one_hot(rows, columns) if _all_untyped(given.features, group)]
    table = Table(tuple(columns), (*given.one_hot, *guessed))
    if not (inside := table.contains(rows)).all():
        raise DataError(
            f"{what} {inside.argmin()} has the features {rows[inside.argmin()][:20].tolist()}, "
            f"which the schema does not allow: {table}"
        )
    return table


def _all_untyped(features: Sequence[Feature], group: tuple[int, ...]) -> bool:
    return all(features[at].type == "real" for at in group)


def _seen(name: str, values: Array) -> Column:
    if not len(values):
        return Column(name, 0, 1)
    low, high = float(values.min()), float(values.max())
    if (values == values.round()).all():
        return Column(name, low, 1 if low == high == 0 else high, whole=True)
    if low == high:
        return Column(name, low, high)
    # Two digits of the larger end, so that the range reads well and leaves some room.
    unit, exact = Decimal(10) ** (Decimal(max(-low, high)).adjusted() - 1), Context(prec=400)
    ends = ((low, ROUND_FLOOR), (high, ROUND_CEILING))
    low, high = (float(Decimal(end).quantize(unit.normalize(), way, exact)) for end, way in ends)
    return Column(name, min(low, float(values.min())), max(high, float(values.max())))


def _stated(feature: Feature, seen: Column | None) -> Column:
    name, lower, upper = feature.name, feature.lower, feature.upper
    if feature.type == "binary":
        lower, upper = (
            max(lower or Fraction(0), Fraction(0)),
            min(Fraction(1), Fraction(1) if upper is None else upper),
        )
    elif seen is not None and feature.type == "real" and lower is None and upper is None:
        return replace(seen, name=name)
    if seen is not None:
        lower = Fraction(seen.lower) if lower is None else lower
        upper = Fraction(seen.upper) if upper is None else upper
    if lower is None or upper is None:
        raise DataError(f"{name} has no finite range; give it one in the schema, or give graphs")
    if feature.type != "real":
        return Column(name, math.ceil(lower), math.floor(upper), whole=True)
    return Column(name, _outward(lower, -1), _outward(upper, 1))


def _outward(end: Fraction, side: int) -> float:
    """Far enough to hold the decimal itself, and what float32 makes of it."""
    nearest = float(end)
    if (Fraction(nearest) - end) * side < 0:
        nearest = math.nextafter(nearest, side * math.inf)
    single = float(np.float32(nearest)) if abs(nearest) < 1e38 else nearest
    return side * max(side * nearest, side * single)


def _one_hot(rows: Array, columns: Sequence[Column]) -> Iterator[tuple[int, ...]]:
    """Runs of binary columns with exactly one 1 in every row, and any empty ones that follow."""
    start = 0
    while len(rows) and start < len(columns):
        total, stop = np.zeros(len(rows)), start
        while stop < len(columns) and columns[stop].binary and (total + rows[:, stop]).max() <= 1:
            total, stop = total + rows[:, stop], stop + 1
        if total.min() == 1 and rows[:, start:stop].any(0).sum() > 1:
            yield tuple(range(start, stop))
            start = stop
        else:
            start += 1
