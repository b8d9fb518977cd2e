"""What a property says. Negation is pushed inwards as a formula is built."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Literal, TypeAlias

SELF, NEIGHBOUR, EDGE, NODE, GRAPH = "self", "neighbour", "edge", "node", "graph"
"""The target node; what a quantifier over edges binds; what one over a graph binds; that graph."""

OPPOSITE = {"<=": ">", "<": ">=", ">=": "<", ">": "<=", "=": "!=", "!=": "="}
MIRRORED = {"<=": ">=", "<": ">", ">=": "<=", ">": "<", "=": "=", "!=": "!="}


@dataclass(frozen=True)
class Read:
    """A feature of the node or the edge with this name."""

    owner: str
    column: int
    edge: bool = False


@dataclass(frozen=True)
class Output:
    column: int


@dataclass(frozen=True)
class Total:
    """Over the edges into the node `at`, or the nodes of the graph. It is 0 if there are none."""

    kind: Literal["count", "sum", "mean", "min", "max"]
    at: str
    body: "Sum | Formula"


Term: TypeAlias = Read | Output | Total


@dataclass(frozen=True)
class Sum:
    terms: tuple[tuple[Term, Fraction], ...] = ()
    constant: Fraction = Fraction(0)

    @staticmethod
    def of(item: Term | Fraction | int) -> "Sum":
        if isinstance(item, Fraction | int):
            return Sum((), Fraction(item))
        return Sum(((item, Fraction(1)),))

    def __add__(self, other: "Sum") -> "Sum":
        weights = dict(self.terms)
        for term, weight in other.terms:
            weights[term] = weights.get(term, 0) + weight
        return Sum(
            tuple(pair for pair in weights.items() if pair[1]), self.constant + other.constant
        )

    def __mul__(self, factor: Fraction | int) -> "Sum":
        terms = tuple((term, weight * factor) for term, weight in self.terms if factor)
        return Sum(terms, self.constant * factor)

    def __sub__(self, other: "Sum") -> "Sum":
        return self + other * -1


@dataclass(frozen=True)
class Compare:
    """`sum` against 0. An equality holds within the tolerance, and `!=` beyond it."""

    sum: Sum
    operator: str
    tolerance: Fraction = Fraction(0)


@dataclass(frozen=True)
class Class:
    index: int
    negated: bool = False


@dataclass(frozen=True)
class Junction:
    """An `and` if `every`, and otherwise an `or`."""

    every: bool
    parts: tuple["Formula", ...]


@dataclass(frozen=True)
class Count:
    """At least `bound` edges into `at`, or nodes of the graph, satisfy the body; or at `most`."""

    at: str
    body: "Formula"
    bound: int = 1
    most: bool = False


@dataclass(frozen=True)
class Link:
    source: str
    target: str
    both: bool = False
    """There is also an edge back."""
    name: str = ""


@dataclass(frozen=True)
class Match:
    """Distinct nodes have these edges, and perhaps others, and satisfy the body."""

    links: tuple[Link, ...]
    body: "Formula"
    negated: bool = False

    @property
    def names(self) -> list[str]:
        """Of the nodes, with `self` first."""
        found = dict.fromkeys(end for link in self.links for end in (link.source, link.target))
        return sorted(found, key=lambda name: name != SELF)


Formula: TypeAlias = Compare | Class | Junction | Count | Match
TRUE, FALSE = Junction(True, ()), Junction(False, ())


def join(every: bool, parts: Iterable[Formula]) -> Formula:
    flat: list[Formula] = []
    for part in parts:
        if part == (FALSE if every else TRUE):
            return part
        flat += part.parts if isinstance(part, Junction) and part.every == every else (part,)
    unique = tuple(dict.fromkeys(flat))
    return unique[0] if len(unique) == 1 else Junction(every, unique)


def both(*parts: Formula) -> Formula:
    return join(True, parts)


def negate(formula: Formula) -> Formula:
    match formula:
        case Compare():
            return replace(formula, operator=OPPOSITE[formula.operator])
        case Junction():
            return join(not formula.every, map(negate, formula.parts))
        case Count():
            return counted(
                formula.at,
                formula.body,
                formula.bound + (1 if formula.most else -1),
                not formula.most,
            )
    return replace(formula, negated=not formula.negated)


def counted(at: str, body: Formula, bound: int = 1, most: bool = False) -> Formula:
    if bound < (0 if most else 1):
        return FALSE if most else TRUE
    return Count(at, body, bound, most)


def for_all(at: str, body: Formula) -> Formula:
    return Count(at, negate(body), 0, most=True)


def compare(term: Term, operator: str, number: Fraction | int) -> Compare:
    return Compare(Sum.of(term) - Sum.of(number), operator)


def conjuncts(formula: Formula) -> tuple[Formula, ...]:
    return formula.parts if isinstance(formula, Junction) and formula.every else (formula,)


def bound_by(at: str) -> tuple[str, ...]:
    """The names that a quantifier binds. The first is the centre of those inside it."""
    return (NODE,) if at == GRAPH else (NEIGHBOUR, EDGE)


def walk(item: Formula | Sum | Term) -> Iterator[Formula | Sum | Term]:
    """It, and everything inside it."""
    yield item
    match item:
        case Compare():
            yield from walk(item.sum)
        case Sum():
            for term, _ in item.terms:
                yield from walk(term)
        case Junction():
            for part in item.parts:
                yield from walk(part)
        case Count() | Total() | Match():
            yield from walk(item.body)


def mentions(item: Formula | Sum | Term, *kinds: type) -> bool:
    return any(isinstance(part, kinds) for part in walk(item))


def free(item: Formula | Sum | Term) -> set[str]:
    """The names that it needs from outside. The outputs have the empty name."""
    match item:
        case Read():
            return {item.owner}
        case Output() | Class():
            return {""}
        case Compare():
            return free(item.sum)
        case Sum():
            return {name for term, _ in item.terms for name in free(term)}
        case Junction():
            return {name for part in item.parts for name in free(part)}
        case Match():
            return {SELF if SELF in item.names else GRAPH} | (free(item.body) & {""})
    return {item.at} | free(item.body) - {*bound_by(item.at)}
