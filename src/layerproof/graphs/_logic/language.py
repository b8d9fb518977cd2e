"""The property language: `self.visited = 0 and all(neighbour.visited = 0) => class = 0`."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

from layerproof.graphs._domain import Domain
from layerproof.graphs._logic import formula as logic
from layerproof.graphs._logic.checks import check_pattern, find
from layerproof.graphs._logic.formula import (
    EDGE,
    GRAPH,
    NEIGHBOUR,
    NODE,
    SELF,
    Compare,
    Formula,
    Link,
    Match,
    Read,
    Sum,
    Total,
    join,
    negate,
)
from layerproof.graphs._logic.tokens import Tokens
from layerproof.verify import QueryError

QUANTIFIERS = ("any", "all", "count", "sum", "mean", "min", "max", "degree", "nodes")
MAX_NESTING = 30
HINTS = {
    SELF: "the model has no target node; use any(node...), all(node...) or match(...)",
    NEIGHBOUR: "it has a meaning only inside any(...), all(...) or count(...) around a node",
    EDGE: "it has a meaning only inside any(...), all(...) or count(...) around a node",
    NODE: "it has a meaning only inside any(...), all(...) or count(...) of a graph-level model",
}


def parse(text: str, domain: Domain) -> tuple[Formula, Formula]:
    """The premise and the conclusion."""
    parser = _Parser(text, domain)
    try:
        premise, claim = logic.TRUE, parser.condition(parser.junction("or"))
        if parser.accept("=>"):
            if logic.mentions(claim, logic.Output, logic.Class):
                raise QueryError("a premise is about the graph; outputs belong after the =>")
            return claim, parser.finished(parser.condition(parser.junction("or")))
        return premise, parser.finished(claim)
    except QueryError as error:
        column = parser.starts[parser.blamed] + 1
        raise QueryError(f"in the property at column {column}: {error}") from None


class _Parser(Tokens):
    """Recursive descent, a method for each level of precedence from the loosest."""

    def __init__(self, text: str, domain: Domain) -> None:
        super().__init__(text)
        self.domain, self.nesting = domain, 0
        self.centre = SELF if domain.head.task == "node" else GRAPH
        self.scope = {self.centre: False}
        """Each name that is bound, and whether it is an edge's."""

    @contextmanager
    def inside(self, scope: dict[str, bool], centre: str) -> Iterator[None]:
        """Up to the closing parenthesis."""
        outer = self.scope, self.centre, self.nesting
        self.scope, self.centre, self.nesting = scope, centre, self.nesting + 1
        if self.nesting > MAX_NESTING:
            raise QueryError(f"parentheses nest more than {MAX_NESTING} deep")
        yield
        self.expect(")")
        self.scope, self.centre, self.nesting = outer

    def finished(self, formula: Formula) -> Formula:
        return self.expected("`and`, `or` or the end") if self.peek() else formula

    def condition(self, value: Formula | Sum) -> Formula:
        if not isinstance(value, Sum):
            return value
        match value.terms:
            case [(Read(_, column, edge) as read, 1)] if not value.constant:
                if self.domain.table(edge).columns[column].binary:
                    return logic.compare(read, "=", 1)
        return self.expected("a comparison such as <=")

    def quantity(self, value: Formula | Sum) -> Sum:
        if not isinstance(value, Sum):
            raise QueryError("only numbers and features can be added, multiplied or compared")
        return value

    def implication(self) -> Formula | Sum:
        value = self.junction("or")
        if self.peek() != "=>":
            return value
        premise, _ = self.condition(value), self.take()
        return join(False, [negate(premise), self.condition(self.junction("or"))])

    def junction(self, word: str) -> Formula | Sum:
        parts: list[Formula] = []
        while True:
            value = self.junction("and") if word == "or" else self.negation()
            if not parts and self.peek() != word:
                return value
            parts.append(self.condition(value))
            if not self.accept(word):
                return join(word == "and", parts)

    def negation(self) -> Formula | Sum:
        count = 0
        while self.accept("not"):
            count += 1
        value = self.comparison()
        return negate(self.condition(value)) if count % 2 else value

    def comparison(self) -> Formula | Sum:
        if self.accept("class"):
            negated, head = self.expect("=", "!=") == "!=", self.domain.head
            index = self.index() if self.peek().isdecimal() else find(self.name(), head.names, "y")
            if index >= head.classes:
                raise QueryError(f"no class {index}; the classes are 0 to {head.classes - 1}")
            return logic.Class(index, negated)
        left, links = self.sum(), []
        while operator := self.accept(*logic.OPPOSITE):
            right, tolerance = self.sum(), None
            if (
                operator in ("=", "!=")
                and self.accept("+-")
                and (tolerance := self.number()) is None
            ):
                self.expected("a tolerance")
            difference = self.quantity(left) - self.quantity(right)
            links.append(_simplified(Compare(difference, operator, tolerance or Fraction(0))))
            left = right
        return join(True, links) if links else left

    def sum(self) -> Formula | Sum:
        value = self.product()
        while sign := self.accept("+", "-"):
            value = self.quantity(value) + self.quantity(self.product()) * (
                1 if sign == "+" else -1
            )
        return value

    def product(self) -> Formula | Sum:
        value = self.signed()
        while symbol := self.accept("*", "/"):
            left, right = self.quantity(value), self.quantity(self.signed())
            if symbol == "/" and (right.terms or not right.constant):
                raise QueryError("a divisor must be a number other than zero")
            if left.terms and right.terms:
                raise QueryError("a product of two features is not linear")
            left, right = (right, left) if right.terms else (left, right)
            value = left * (right.constant if symbol == "*" else 1 / right.constant)
            if any(abs(w) > 1e100 for w in (value.constant, *(w for _, w in value.terms))):
                raise QueryError("a number is too large")
        return value

    def signed(self) -> Formula | Sum:
        return self.quantity(self.primary()) * -1 if self.accept("-") else self.primary()

    def primary(self) -> Formula | Sum:
        if self.accept("("):
            with self.inside(self.scope, self.centre):
                return self.implication()
        if (number := self.number()) is not None:
            return Sum.of(number)
        if word := self.accept("true", "false"):
            return logic.TRUE if word == "true" else logic.FALSE
        if self.accept("match"):
            return self.pattern()
        if word := self.accept(*QUANTIFIERS):
            return self.quantifier(word, self.centre)
        owner = self.name()
        if self.peek() != ".":
            if any(owner == column.name for column in self.domain.nodes.columns):
                raise QueryError(f"say whose {owner} it is, as in {[*self.scope][-1]}.{owner}")
            return Sum.of(logic.Output(find(owner, self.domain.head.names, "y")))
        if owner not in self.scope:
            hint = HINTS.get(owner, f"the names here are {', '.join(self.scope)}")
            raise QueryError(f"{owner} cannot be used here: {hint}")
        edge, _ = self.scope[owner], self.take()
        names = [column.name for column in self.domain.table(edge).columns]
        named = owner != GRAPH and self.peek() in names and self.words[self.next + 1] != "("
        if not (edge or named) and (word := self.accept(*QUANTIFIERS)):
            return self.quantifier(word, owner)
        return Sum.of(Read(owner, find(self.name(), names * (owner != GRAPH), "x"), edge))

    def quantifier(self, word: Any, at: str) -> Formula | Sum:
        if word in ("degree", "nodes"):
            if (word == "nodes") != (at == GRAPH):
                raise QueryError("a node has a degree, and the graph of a graph-level model nodes")
            return Sum.of(Total("count", at, logic.TRUE))
        self.expect("(")
        names = logic.bound_by(at)
        with self.inside(self.scope | {name: name == EDGE for name in names}, names[0]):
            check = self.condition if word in ("any", "all", "count") else self.quantity
            body: Any = check(self.implication())
        if word in ("any", "all"):
            return logic.Count(at, body) if word == "any" else logic.for_all(at, body)
        return Sum.of(Total(word, at, body))

    def pattern(self) -> Formula:
        self.expect("(")
        links: list[Link] = []
        while not links or self.accept(","):
            source, arrow, target = self.name(), self.expect("->", "--"), self.name()
            links.append(
                Link(source, target, arrow == "--", self.name() if self.accept("as") else "")
            )
        names = Match(tuple(links), logic.TRUE).names
        check_pattern(links, names, rooted=self.domain.head.task == "node")
        scope = dict.fromkeys(names, False) | {link.name: True for link in links if link.name}
        with self.inside(scope, SELF if SELF in names else GRAPH):
            body = self.condition(self.implication()) if self.accept(":") else logic.TRUE
        return Match(tuple(links), body)


def _simplified(compare: Compare) -> Formula:
    """A comparison of one count with a number is a quantifier."""
    match compare.sum.terms:
        case [(Total("count", at, body), weight)] if (
            not isinstance(body, Sum) and not compare.tolerance
        ):
            limit = -compare.sum.constant / weight
            operator = compare.operator if weight > 0 else logic.MIRRORED[compare.operator]
            least = logic.counted(at, body, math.ceil(limit))
            most = logic.counted(at, body, math.floor(limit), most=True)
            forms = {">=": least, "<=": most, "=": join(True, [least, most])}
            return forms.get(operator) or negate(forms[logic.OPPOSITE[operator]])
    return compare
