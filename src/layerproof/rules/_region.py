"""The box of inputs within which rules are claimed."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerproof.data import Feature, Schema
from layerproof.errors import QueryError
from layerproof.network import Network
from layerproof.rules._rule import Array, shortest, to_step
from layerproof.verify import Query, as_query, boxes_of, inputs

OPEN = 1e200
"""Stands for a side that the user left open."""
LARGEST = 1e100
FEW_FEATURES = 20


@dataclass(frozen=True)
class Region:
    """In the user's units. An input that the schema calls whole or one-hot must be so."""

    lower: tuple[float, ...]
    upper: tuple[float, ...]

    def __post_init__(self) -> None:
        if len(self.lower) != len(self.upper) or not np.isfinite(self.ends).all():
            raise ValueError("a region needs two finite bounds for each input")

    @cached_property
    def ends(self) -> NDArray[np.float64]:
        return np.array([self.lower, self.upper], np.float64)

    def describe(self, schema: Schema) -> list[str]:
        """A line for each input, or for each run of inputs with the same range."""
        lines, start, count, whole = [], 0, len(self.lower), set(whole_inputs(schema))
        units = [feature.unit for feature in schema.inputs] or [""] * count
        units = [
            f"{unit} (whole)".strip() if at in whole else unit for at, unit in enumerate(units)
        ]
        for stop in range(1, count + 1):
            alike = stop < count and (self.ends[:, stop] == self.ends[:, start]).all()
            if alike and units[stop] == units[start] and count > FEW_FEATURES:
                continue
            name = input_name(schema, start)
            name += f" .. {input_name(schema, stop - 1)}" if stop - start > 1 else ""
            low, high = map(shortest, self.ends[:, start])
            lines.append(f"{low} <= {name} <= {high} {units[start]}".rstrip())
            start = stop
        for group in map(sorted, schema.one_hot):
            lines.append(f"exactly one of {', '.join(input_name(schema, at) for at in group)} is 1")
        return lines


def within(x: Array, ends: Array, schema: Schema) -> NDArray[np.bool_]:
    plain = not schema.one_hot and all(feature.type == "real" for feature in schema.inputs)
    if plain and x.size and ends[0].max() <= float(x.min()) and float(x.max()) <= ends[1].min():
        return np.ones(len(x), bool)
    inside = (x >= ends[0]) & (x <= ends[1])
    if whole := whole_inputs(schema):
        inside[:, whole] &= x[:, whole] == x[:, whole].round()
    found: NDArray[np.bool_] = np.ones(len(x), bool) if inside.all() else inside.all(1)
    for group in map(list, schema.one_hot):
        found &= x[:, group].sum(1) == 1
    return found


def input_name(schema: Schema, at: int) -> str:
    return schema.inputs[at].name if schema.inputs else f"x[{at}]"


def whole_inputs(schema: Schema) -> list[int]:
    typed = {at for at, feature in enumerate(schema.inputs) if feature.type != "real"}
    return sorted(typed.union(*schema.one_hot))


def snapped(x: Array, ends: Array, schema: Schema) -> Array:
    """Points in a box, with whole inputs rounded and each one-hot group's largest set to 1."""
    x = x.clip(ends[0], ends[1])
    if whole := whole_inputs(schema):
        # A member that the box fixes at 1 comes first, and one that it fixes at 0 last.
        favour = 2.0 * (ends[0] > 0) - 2.0 * (ends[1] < 1)
        groups = map(sorted, schema.one_hot)
        largest = [(group, (x[:, group] + favour[group]).argmax(1)) for group in groups]
        x[:, whole] = x[:, whole].round().clip(np.ceil(ends[0, whole]), np.floor(ends[1, whole]))
        for group, chosen in largest:
            x[:, group] = np.eye(len(group))[chosen]
    return x


def sample(
    ends: Array, schema: Schema, count: int, random: np.random.Generator, faces: float = 0.0
) -> Array:
    """Uniform in a box, except that each input is at an end with about the chance `faces`."""
    room = faces / 2 * (ends[1] - ends[0])
    room[whole_inputs(schema)] = 0.5
    return snapped(random.uniform(ends[0] - room, ends[1] + room, (count, len(room))), ends, schema)


def known_ends(given: Any, network: Network, schema: Schema) -> NDArray[np.float64]:
    """(2, inputs): the user's bounds within the header's and the schema's. Some may be infinite."""
    limits, ends = _declared(network, schema), _stated(given, network, schema)
    ends = np.stack([np.maximum(ends[0], limits[0]), np.minimum(ends[1], limits[1])])
    whole = whole_inputs(schema)
    ends[0, whole], ends[1, whole] = np.ceil(ends[0, whole]), np.floor(ends[1, whole])
    for at in np.flatnonzero(ends[0] > ends[1]).tolist():
        raise QueryError(
            f"the region leaves no value for {input_name(schema, at)}; check its bounds against "
            "the range in the schema or the network's header"
        )
    return ends


def complete(known: Array, seen: Array | None, schema: Schema) -> Region:
    """Open sides are those of the range `seen`, rounded outward."""
    ends, whole = known.copy(), set(whole_inputs(schema))
    for at in np.flatnonzero(np.isinf(ends).any(0)).tolist():
        if seen is None:
            raise QueryError(
                f"nothing bounds {input_name(schema, at)}; give --region, or a range in the schema"
            )
        low, high = seen[:, at]
        step = 1 if at in whole else (high - low) / 100
        low = min(low, to_step(low, step, math.floor), ends[1, at])
        high = max(high, to_step(high, step, math.ceil), ends[0, at])
        ends[:, at] = np.where(np.isinf(ends[:, at]), (low, high), ends[:, at])
    for at in np.flatnonzero((abs(ends) > LARGEST).any(0)).tolist():
        raise QueryError(f"{input_name(schema, at)} goes past {LARGEST:g}; give a smaller --region")
    return Region(*map(tuple, (ends + 0.0).tolist()))


def _declared(network: Network, schema: Schema) -> NDArray[np.float64]:
    """(2, inputs): what the header and the schema allow."""
    ends = np.tile([[-np.inf], [np.inf]], network.input_size)
    if network.input_range is not None:
        ends = schema.from_network("input", np.array(network.input_range))
    grouped = frozenset[int]().union(*schema.one_hot)
    for at, feature in enumerate(schema.inputs):
        low, high = (0, 1) if feature.type == "binary" or at in grouped else (-np.inf, np.inf)
        ends[0, at] = max(ends[0, at], low, low if feature.lower is None else feature.lower)
        ends[1, at] = min(ends[1, at], high, high if feature.upper is None else feature.upper)
    return ends


def _stated(given: Any, network: Network, schema: Schema) -> NDArray[np.float64]:
    size = network.input_size
    ends = np.tile([[-np.inf], [np.inf]], size)
    if isinstance(given, Region):
        given = given.ends
    if isinstance(given, str | os.PathLike | Query):
        return _from_query(given, network, schema)
    try:
        if isinstance(given, Mapping):
            places = {input_name(schema, at): at for at in range(size)}
            for name, pair in given.items():
                ends[:, places[name] if isinstance(name, str) else name] = pair
        elif given is not None:
            ends[0], ends[1] = (np.ravel(np.asarray(side, np.float64)) for side in given)
    except (KeyError, IndexError) as error:
        raise QueryError(f"the region names no input: {error}") from None
    except (TypeError, ValueError):
        ends[:] = np.nan
    if np.isnan(ends).any():
        raise QueryError(
            f"a region is an expression, a VNN-LIB file, (lower, upper) for the {size} inputs, "
            "or a dict from names to (lower, upper)"
        )
    return ends


def _from_query(given: Any, network: Network, schema: Schema) -> NDArray[np.float64]:
    """Without the scaling, an expression's box comes out in the user's own numbers."""
    network = replace(network, input_range=None, ending=None)
    own, theirs = (tuple(Feature(f.name) for f in fs) for fs in (schema.inputs, schema.outputs))
    names = Schema(own, theirs)
    query = given if isinstance(given, Query) else as_query(given, network, names)
    scaled = isinstance(given, Query) or bool(query.declarations)
    found, others = boxes_of(query & inputs(network).between(-OPEN, OPEN), network)
    if not found:
        raise QueryError("the region is empty; check its bounds")
    if len(found) > 1 or others - {"output"}:
        raise QueryError("a region is one box: a range for each input, joined by `and`")
    if others and not query.declarations:  # A property file's outputs are its own business.
        raise QueryError("a region only bounds inputs; a condition on the outputs goes in --post")
    ends = np.where(abs(found[0]) < OPEN / 2, found[0], np.copysign(np.inf, found[0]))
    ends = schema.from_network("input", ends) if scaled else ends
    # The box encloses the decimals that were written, and this gets them back.
    return np.array([[float(f"{end:.14g}") for end in side] for side in ends])
