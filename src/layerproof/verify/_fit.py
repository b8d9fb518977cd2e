"""Whether a query's variables, declarations and schema fit a network."""

import math
from typing import TYPE_CHECKING

from layerproof.errors import QueryError
from layerproof.verify._query import Declaration

if TYPE_CHECKING:
    from layerproof.data import Schema
    from layerproof.network import Network


def size_of(kind: str, layer: int | str, network: "Network") -> int:
    """How many variables of this kind and layer there are."""
    if kind == "input":
        return network.input_size
    if kind == "output":
        return network.output.size
    if kind != "tensor":
        return network.layers[network.source_of(int(layer)) - 1].pre.size
    if layer not in network.tensors:
        raise QueryError(f"{network.name} has no piecewise-linear tensor called {layer!r}")
    return network.tensors[str(layer)].size


def check_schema(schema: "Schema | None", network: "Network") -> None:
    for kind in ("input", "output") if schema else ():
        listed, size = len(schema.features(kind)) if schema else 0, size_of(kind, 0, network)
        if listed not in (0, size):
            raise QueryError(f"the schema lists {listed} {kind}s, and {network.name} has {size}")


def check_declaration(declared: Declaration, network: "Network") -> None:
    try:
        size = size_of(declared.kind, declared.node, network)
    except QueryError as error:
        raise QueryError(f"{declared.place}: {error}") from None
    shapes = {"input": network.input_shape, "output": network.output_shape}
    shape = shapes.get(declared.kind, (size,))
    # Axes of length 1 do not change the order of the elements, and nor does flattening.
    ours, theirs = ([n for n in axes if n != 1] for axes in (declared.shape, shape))
    if math.prod(ours) != size or (ours != theirs and len(ours) > 1 and len(theirs) > 1):
        raise QueryError(
            f"{declared.place}: {declared.name} is declared with shape {list(declared.shape)}, "
            f"but in {network.name} it has shape {list(shape)}"
        )
