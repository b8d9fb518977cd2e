"""`Query`: is there an input for which this formula holds?"""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from layerproof.errors import QueryError
from layerproof.verify._logic import TRUE, Formula, join, negate

if TYPE_CHECKING:
    from layerproof.data import Schema
    from layerproof.network import Network
    from layerproof.verify._linear import Linear

SchemaSource: TypeAlias = "Schema | str | os.PathLike[str] | None"
Inputs: TypeAlias = "Linear | Iterable[Linear]"


class Declaration(NamedTuple):
    """A tensor that a VNN-LIB file declares."""

    name: str
    kind: Literal["input", "output", "tensor"]
    shape: tuple[int, ...]
    place: str
    """The file and line, for messages."""
    node: str = ""
    """A hidden tensor's name in the ONNX file."""


class Discrete(NamedTuple):
    """The positions of the inputs that are not continuous."""

    integer: frozenset[int] = frozenset()
    binary: frozenset[int] = frozenset()
    one_hot: frozenset[frozenset[int]] = frozenset()

    def union(self, other: "Discrete") -> "Discrete":
        return Discrete(
            self.integer | other.integer, self.binary | other.binary, self.one_hot | other.one_hot
        )


@dataclass(frozen=True, eq=False)
class Query:
    """Linear constraints on a network's inputs, neurons and outputs, joined by `&`, `|` and `~`.

    `verify` looks for an input that satisfies it. So to prove that P implies Q, ask `P & ~Q`.
    """

    formula: Formula = field(repr=False)
    schema: "Schema | None" = field(default=None, repr=False)
    discrete: Discrete = field(default=Discrete(), repr=False)
    declarations: tuple[Declaration, ...] = field(default=(), repr=False)
    network_name: str | None = None
    """What a VNN-LIB 2.0 file calls its network."""

    @staticmethod
    def load(path: str | os.PathLike[str], schema: SchemaSource = None) -> "Query":
        """Read VNN-LIB 1.0 or 2.0. Its numbers are the network's own, whatever the schema."""
        from layerproof.verify._vnnlib import read_vnnlib

        return attach(read_vnnlib(path), as_schema(schema))

    @staticmethod
    def parse(
        text: str, network: "Network", schema: SchemaSource = None, *, argmin: bool = False
    ) -> "Query":
        """Read an expression such as `36000 <= range <= 60760 and not (class = 0)`."""
        from layerproof.verify._language import parse

        return parse(text, network, as_schema(schema), argmin)

    @staticmethod
    def robustness(
        network: "Network",
        x: Any,
        epsilon: Any,
        *,
        label: int | str | None = None,
        clip: tuple[Any, Any] | None = None,
        argmin: bool = False,
        schema: SchemaSource = None,
    ) -> "Query":
        """Does another class win or tie within `epsilon` of `x`, in each input? unsat: robust.

        `label` defaults to the prediction at `x`. `clip` is a valid range, such as (0, 1).
        """
        from layerproof.verify._robustness import robustness

        return robustness(network, x, epsilon, label, clip, argmin, as_schema(schema))

    @staticmethod
    def all(queries: Iterable["Query"]) -> "Query":
        return _combine(True, list(queries))

    @staticmethod
    def any(queries: Iterable["Query"]) -> "Query":
        return _combine(False, list(queries))

    def with_integers(self, *inputs: Inputs) -> "Query":
        """The same query over whole values of these inputs."""
        return self._with(inputs, lambda positions: Discrete(integer=positions))

    def with_binary(self, *inputs: Inputs) -> "Query":
        """The same query, where each of these inputs is 0 or 1."""
        return self._with(inputs, lambda positions: Discrete(binary=positions))

    def with_one_hot(self, *inputs: Inputs) -> "Query":
        """The same query, where one of these inputs is 1 and the others are 0."""
        return self._with(inputs, lambda positions: Discrete(one_hot=frozenset([positions])))

    def _with(
        self, groups: Iterable[Inputs], kind: Callable[[frozenset[int]], Discrete]
    ) -> "Query":
        items = [x for group in groups for x in (group if isinstance(group, Iterable) else [group])]
        terms = [list(getattr(item, "terms", ())) for item in items]
        if not terms or any(len(found) != 1 or found[0].kind != "input" for found in terms):
            raise QueryError(
                "only inputs, such as x[0] or x[2:5], can be integer, binary or one-hot"
            )
        discrete = kind(frozenset(found[0].position for found in terms))
        return self & Query(TRUE, items[0].schema, discrete)

    def __and__(self, other: "Query") -> "Query":
        return _combine(True, [self, other])

    def __or__(self, other: "Query") -> "Query":
        return _combine(False, [self, other])

    def __invert__(self) -> "Query":
        return replace(self, formula=negate(self.formula))

    def __bool__(self) -> bool:
        raise QueryError(
            "a query has no truth value, so `and`, `or`, `not` and `a <= x <= b` cannot work; "
            "write (a <= x) & (x <= b), with &, | and ~ and the parentheses"
        )


def as_schema(source: SchemaSource) -> "Schema | None":
    if not isinstance(source, str | os.PathLike):
        return source
    from layerproof.data import Schema

    return Schema.load(source)


def shared_schema(first: "Schema | None", second: "Schema | None") -> "Schema | None":
    if first is None or second is None:
        return first or second
    if first is not second and first != second:
        raise QueryError("the parts of a query must use the same schema")
    return first


def attach(query: Query, schema: "Schema | None") -> Query:
    """The query with this schema, if it does not change what the query says."""
    if query.schema is not None or schema is None:
        shared_schema(query.schema, schema)
        return query
    discrete = query.discrete.integer.union(query.discrete.binary, *query.discrete.one_hot)
    if discrete and any(x.scaled for at, x in enumerate(schema.inputs) if at in discrete):
        raise QueryError("the schema scales an input that was declared whole without it")
    return replace(query, schema=schema)


def _combine(every: bool, queries: list[Query]) -> Query:
    schema, discrete, name = None, Discrete(), None
    declarations: tuple[Declaration, ...] = ()
    for query in queries:
        if not isinstance(query, Query):
            raise TypeError(f"expected a Query, not {type(query).__name__}")
        if not every and query.discrete != queries[0].discrete:
            raise QueryError(
                "the sides of `|` differ in their integer, binary or one-hot inputs; "
                "declare those on the whole query"
            )
        schema, name = shared_schema(schema, query.schema), name or query.network_name
        declarations += query.declarations
    for query in queries:
        if any(query.discrete):
            discrete = discrete.union(attach(query, schema).discrete)
    formula = join(every, [query.formula for query in queries])
    return Query(formula, schema, discrete, declarations, name)
