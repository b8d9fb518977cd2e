"""Decides whether some input to a `Network` satisfies a `Query`."""

import sys
from types import ModuleType

from layerproof.errors import QueryError
from layerproof.verify._formula import Atom
from layerproof.verify._instances import Outcome, verify_instances
from layerproof.verify._linear import Linear, total
from layerproof.verify._parts import boxes_of, neuron_bounds, output_cases
from layerproof.verify._query import Query, as_schema
from layerproof.verify._vector import Vector, after_relu, before_relu, inputs, outputs
from layerproof.verify._verify import DEFAULT_TIMEOUT, Result, Stats, as_query, verify
from layerproof.verify._witness import Witness

__all__ = [
    "DEFAULT_TIMEOUT",
    "Atom",
    "Linear",
    "Outcome",
    "Query",
    "QueryError",
    "Result",
    "Stats",
    "Vector",
    "Witness",
    "after_relu",
    "as_query",
    "as_schema",
    "before_relu",
    "boxes_of",
    "inputs",
    "neuron_bounds",
    "output_cases",
    "outputs",
    "total",
    "verify",
    "verify_instances",
]


class _CallableModule(ModuleType):
    """Importing this package binds it to `layerproof.verify`, so it is that function as well."""

    __call__ = staticmethod(verify)

    def __reduce__(self) -> tuple[object, ...]:
        return __import__, (__name__, None, None, ["verify"])


sys.modules[__name__].__class__ = _CallableModule
