"""The query for local robustness."""

from typing import TYPE_CHECKING, Any

import numpy as np

from layerproof.errors import QueryError
from layerproof.verify._query import Query
from layerproof.verify._vector import as_array, inputs, outputs, prediction

if TYPE_CHECKING:
    from layerproof.data import Schema
    from layerproof.network import Network


def robustness(
    network: "Network",
    point: Any,
    epsilon: Any,
    label: int | str | None,
    clip: tuple[Any, Any] | None,
    argmin: bool,
    schema: "Schema | None",
) -> Query:
    x, winner = inputs(network, schema), prediction(outputs(network, schema), argmin)
    point = as_array(point).astype(np.float64)
    if point.size != len(x) or not np.isfinite(point).all():
        raise QueryError(f"the point must be {len(x)} finite numbers; its shape is {point.shape}")
    if not (as_array(epsilon) >= 0).all():
        raise QueryError(f"epsilon must be zero or more, not {epsilon}")
    query = x.near(point, epsilon)
    if clip is not None:
        lower, upper = (x.beside(limit) for limit in clip)
        if ((point.ravel() < lower) | (point.ravel() > upper)).any():
            raise QueryError("the point lies outside the range to clip to; check its scaling")
        query &= x.between(lower, upper)
    if label is None:
        flat = schema.to_network(point.ravel()) if schema else point.ravel()
        scores = network.replay(flat)
        scores = schema.from_network("output", scores) if schema else scores
        label = int(scores.argmin() if winner.lowest else scores.argmax())
    return query & (winner != label)
