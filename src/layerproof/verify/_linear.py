"""`Linear`: a sum of a network's numbers, with exact weights. Comparing two gives a query."""

import operator
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from typing import TYPE_CHECKING, Any

from layerproof.errors import QueryError
from layerproof.verify._formula import Atom, Variable
from layerproof.verify._logic import FALSE, TRUE
from layerproof.verify._numbers import checked, exact
from layerproof.verify._query import Query, shared_schema

if TYPE_CHECKING:
    from layerproof.data import Schema

ZERO, ONE = Fraction(0), Fraction(1)

COMPARISONS: dict[str, Callable[[Any, Any], Query]] = {
    "<=": operator.le,
    "<": operator.lt,
    ">=": operator.ge,
    ">": operator.gt,
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
}


class Linear:
    """sum(weight * variable) + constant. No weight is zero."""

    __slots__ = ("constant", "schema", "terms")
    __array_ufunc__ = None  # So that numpy's numbers leave their operators to ours.

    def __init__(
        self,
        terms: Mapping[Variable, Fraction],
        constant: Fraction = ZERO,
        schema: "Schema | None" = None,
    ) -> None:
        self.terms, self.constant, self.schema = terms, constant, schema

    def __add__(self, other: Any) -> "Linear":
        return NotImplemented if _is_vector(other) else total([self, other])

    def __sub__(self, other: Any) -> "Linear":
        return NotImplemented if _is_vector(other) else total([self, -as_linear(other)])

    def __rsub__(self, other: Any) -> "Linear":
        return total([-self, other])

    def __neg__(self) -> "Linear":
        terms = {variable: -weight for variable, weight in self.terms.items()}
        return Linear(terms, -self.constant, self.schema)

    def __mul__(self, other: Any) -> "Linear":
        scaled, factor = self, as_linear(other)
        if factor.terms:
            scaled, factor = factor, scaled
        if factor.terms:
            raise QueryError("a product of two variables is not linear")
        by = factor.constant
        terms = {v: checked(weight * by) for v, weight in scaled.terms.items()} if by else {}
        return Linear(terms, checked(scaled.constant * by), scaled.schema)

    def __truediv__(self, other: Any) -> "Linear":
        divisor = as_linear(other)
        if divisor.terms or not divisor.constant:
            raise QueryError("a divisor must be a number other than zero")
        return self * (1 / divisor.constant)

    __radd__ = __add__
    __rmul__ = __mul__

    def __le__(self, other: Any) -> Query:
        return NotImplemented if _is_vector(other) else _at_most(self, other, strict=False)

    def __lt__(self, other: Any) -> Query:
        return NotImplemented if _is_vector(other) else _at_most(self, other, strict=True)

    def __ge__(self, other: Any) -> Query:
        return NotImplemented if _is_vector(other) else _at_most(other, self, strict=False)

    def __gt__(self, other: Any) -> Query:
        return NotImplemented if _is_vector(other) else _at_most(other, self, strict=True)

    def __eq__(self, other: Any) -> Query:  # type: ignore[override]
        return (self <= other) & (self >= other)  # type: ignore[no-any-return]

    def __ne__(self, other: Any) -> Query:  # type: ignore[override]
        return (self < other) | (self > other)  # type: ignore[no-any-return]

    def between(self, lower: Any, upper: Any) -> Query:
        return _at_most(lower, self, strict=False) & _at_most(self, upper, strict=False)


def as_linear(value: Any) -> Linear:
    return value if isinstance(value, Linear) else Linear({}, exact(value))


def total(items: Iterable[Any]) -> Linear:
    terms: dict[Variable, Fraction] = {}
    constant, schema = ZERO, None
    for item in map(as_linear, items):
        if item.constant:
            constant = checked(constant + item.constant) if constant else item.constant
        schema = shared_schema(schema, item.schema)
        shared = {v: checked(terms[v] + item.terms[v]) for v in terms.keys() & item.terms.keys()}
        terms.update(item.terms)
        for variable, weight in shared.items():
            terms[variable] = weight
            if not weight:
                del terms[variable]
    return Linear(terms, constant, schema)


def _at_most(left: Any, right: Any, strict: bool) -> Query:
    excess = total([left, -as_linear(right)])
    if excess.terms:
        return Query(Atom(excess.terms, -excess.constant, strict), excess.schema)
    holds = excess.constant < 0 if strict else excess.constant <= 0
    return Query(TRUE if holds else FALSE, excess.schema)


def _is_vector(value: Any) -> bool:
    return hasattr(value, "argmax") and not hasattr(value, "item")
