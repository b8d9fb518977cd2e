"""`Vector`: a network's inputs, outputs or neurons as an array from which to build queries."""

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from layerproof.errors import QueryError
from layerproof.verify._fit import check_schema, size_of
from layerproof.verify._formula import Variable
from layerproof.verify._linear import ONE, Linear, total
from layerproof.verify._logic import Bounds, Dual, negate
from layerproof.verify._query import Query, SchemaSource, as_schema

if TYPE_CHECKING:
    from layerproof.data import Schema
    from layerproof.network import Network


@dataclass(frozen=True, eq=False, repr=False)
class Vector:
    """Flat, in row-major order. Takes a position, a name, a slice or one index for each axis.

    Arithmetic goes element by element, and a comparison holds if it holds for every element.
    """

    element: Callable[[int], Linear]
    positions: NDArray[np.intp]
    names: Mapping[str, int] = field(default_factory=dict)
    schema: "Schema | None" = None
    bare_inputs: bool = False
    """The network's own inputs, unscaled: these are bounded by whole arrays at once."""

    __array_ufunc__ = None

    def __len__(self) -> int:
        return self.positions.size

    def __iter__(self) -> Iterator[Linear]:
        return map(self.element, self.positions.ravel().tolist())

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            if key not in self.names:
                raise QueryError(f"the schema has no {key!r} here")
            return self.element(self.names[key])
        if isinstance(key, list):
            if any(isinstance(name, str) for name in key):
                return _of([self[name] for name in key])
            key = np.array(key)
        try:
            whole = isinstance(key, tuple) or np.ndim(key) > 1
            chosen = (self.positions if whole else self.positions.ravel())[key]
        except IndexError:
            raise QueryError(f"no element {key!r} in shape {self.positions.shape}") from None
        return replace(self, positions=chosen) if chosen.ndim else self.element(int(chosen))

    def beside(self, other: Any) -> NDArray[Any]:
        """The other operand, flat and with one item for each element."""
        if isinstance(other, Vector | Linear):
            array = np.fromiter(other if isinstance(other, Vector) else [other], dtype=object)
        else:
            array = as_array(other)
        try:
            if array.size != len(self):
                array = np.broadcast_to(array, self.positions.shape)
            elif array.squeeze().ndim > 1 and self.positions.squeeze().ndim > 1:
                np.broadcast_to(array.squeeze(), self.positions.squeeze().shape)
        except ValueError:
            raise QueryError(f"shape {array.shape} does not fit {self.positions.shape}") from None
        return array.ravel()

    def _each(self, operation: Callable[[Any, Any], Any], other: Any) -> list[Any]:
        return list(map(operation, self, self.beside(other).tolist()))

    def _bound(self, side: int, other: Any, slack: Any = 0.0) -> Query:
        """self <= other + slack on side 1, and self >= other - slack on side 0."""
        limit, slack, sign = self.beside(other), self.beside(slack), 2 * side - 1
        if not (self.bare_inputs and _fits_float(limit) and _fits_float(slack)):
            rows = zip(self, limit.tolist(), slack.tolist(), strict=True)
            return Query.all(
                (x - at) * sign <= room
                for x, at, room in rows
                if not (isinstance(at, float) and at == sign * np.inf)
            )
        limit, slack = sign * limit.astype(np.float64), slack.astype(np.float64)
        with np.errstate(invalid="ignore", over="ignore"):
            # Knuth's two-sum: the exact limit is nearest + error.
            nearest = limit + slack
            moved = nearest - limit
            error = (limit - (nearest - moved)) + (slack - moved)
            inner = np.where(error < 0, np.nextafter(nearest, -np.inf), nearest)
            outer = np.where(error > 0, np.nextafter(nearest, np.inf), nearest)
        if not (nearest > -np.inf).all():
            raise QueryError("a bound is NaN, or infinite on the wrong side")
        return Query(Bounds(side, self.positions.ravel(), inner, outer), self.schema)

    def __le__(self, other: Any) -> Query:
        return self._bound(1, other)

    def __ge__(self, other: Any) -> Query:
        return self._bound(0, other)

    def __lt__(self, other: Any) -> Query:
        return Query.all(self._each(operator.lt, other))

    def __gt__(self, other: Any) -> Query:
        return Query.all(self._each(operator.gt, other))

    def __eq__(self, other: Any) -> Query:  # type: ignore[override]
        return self.between(other, other)

    def __ne__(self, other: Any) -> Query:  # type: ignore[override]
        return ~self.between(other, other)

    def between(self, lower: Any, upper: Any) -> Query:
        return self._bound(0, lower) & self._bound(1, upper)

    def near(self, centre: Any, radius: Any) -> Query:
        """|self - centre| <= radius in every element."""
        return self._bound(0, centre, radius) & self._bound(1, centre, radius)

    def __add__(self, other: Any) -> "Vector":
        return _of(self._each(operator.add, other))

    def __sub__(self, other: Any) -> "Vector":
        return _of(self._each(operator.sub, other))

    def __rsub__(self, other: Any) -> "Vector":
        return (-self).__add__(other)

    def __mul__(self, other: Any) -> "Vector":
        return _of(self._each(operator.mul, other))

    def __truediv__(self, other: Any) -> "Vector":
        return _of(self._each(operator.truediv, other))

    def __neg__(self) -> "Vector":
        return self * -1

    __radd__ = __add__
    __rmul__ = __mul__

    def __rmatmul__(self, weights: Any) -> Any:
        matrix = as_array(weights)
        if matrix.ndim not in (1, 2) or matrix.shape[-1] != len(self):
            raise QueryError(f"weights of shape {matrix.shape} do not fit {len(self)} elements")
        return (self * matrix).sum() if matrix.ndim == 1 else _of([row @ self for row in matrix])

    def __matmul__(self, weights: Any) -> Any:
        return self.__rmatmul__(as_array(weights).T)

    def sum(self) -> Linear:
        return total(self)

    def argmax(self) -> "Winner":
        return Winner(self, lowest=False)

    def argmin(self) -> "Winner":
        return Winner(self, lowest=True)


@dataclass(frozen=True, eq=False)
class Winner:
    """The highest or the lowest element, to compare with a position or a name.

    A tie satisfies both `== k` and `!= k`, so no `unsat` depends on how ties are broken.
    """

    vector: Vector
    lowest: bool

    def __eq__(self, label: Any) -> Query:  # type: ignore[override]
        vector = self.vector
        if len(vector) < 2:
            raise QueryError("one output has no classes; compare it with a threshold")
        order = vector.positions.ravel().tolist()
        if isinstance(label, str) and vector.names.get(label) in order:
            label = order.index(vector.names[label])
        if isinstance(label, str) or not 0 <= (index := operator.index(label)) < len(order):
            raise QueryError(f"no class {label!r}; the classes are 0 to {len(order) - 1}")
        rivals = list(vector)
        own = rivals.pop(index)
        leads = [rival - own if self.lowest else own - rival for rival in rivals]
        wins, outright = Query.all(x >= 0 for x in leads), Query.all(x > 0 for x in leads)
        return replace(wins, formula=Dual(wins.formula, negate(outright.formula)))

    def __ne__(self, label: Any) -> Query:  # type: ignore[override]
        return ~self.__eq__(label)


def inputs(network: "Network", schema: SchemaSource = None) -> Vector:
    """The network's inputs, in the schema's names and units if there is one."""
    return _ends("input", network.input_shape, network, as_schema(schema))


def outputs(network: "Network", schema: SchemaSource = None) -> Vector:
    """The network's outputs, in the schema's names and units if there is one."""
    return _ends("output", network.output_shape, network, as_schema(schema))


def before_relu(network: "Network", layer: int) -> Vector:
    """What enters the model's ReLU layer of this number, counted from 1."""
    return _neurons("pre", network, layer)


def after_relu(network: "Network", layer: int) -> Vector:
    """What leaves the model's ReLU layer of this number, counted from 1."""
    return _neurons("post", network, layer)


def prediction(y: Vector, argmin: bool) -> Winner:
    return Winner(y, argmin or (y.schema is not None and y.schema.prediction == "lowest"))


def in_units(variable: Variable, schema: "Schema | None") -> Linear:
    """An input or an output as the user measures it."""
    features = schema.features(variable.kind) if schema else ()
    if not features:
        return Linear({variable: ONE}, schema=schema)
    feature = features[variable.position]
    return Linear({variable: feature.std}, feature.mean, schema)


def as_array(values: Any) -> NDArray[Any]:
    return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)


def _ends(
    kind: Literal["input", "output"],
    shape: tuple[int, ...],
    network: "Network",
    schema: "Schema | None",
) -> Vector:
    check_schema(schema, network)
    features = schema.features(kind) if schema else ()
    return Vector(
        lambda position: in_units(Variable(kind, position), schema),
        np.arange(size_of(kind, 0, network)).reshape(shape or -1),
        {feature.name: position for position, feature in enumerate(features)},
        schema,
        kind == "input" and not any(feature.scaled for feature in features),
    )


def _neurons(kind: Literal["pre", "post"], network: "Network", layer: int) -> Vector:
    positions = np.arange(size_of(kind, layer, network))
    return Vector(lambda position: Linear({Variable(kind, position, layer): ONE}), positions)


def _of(items: list[Linear]) -> Vector:
    return Vector(items.__getitem__, np.arange(len(items)))


def _fits_float(array: NDArray[Any]) -> bool:
    if array.dtype.kind in "iu":
        return bool((abs(array.astype(np.float64)) < 2**53).all())
    return array.dtype.kind in "fb" and array.dtype.itemsize <= 8
