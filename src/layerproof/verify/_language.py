"""The expression language: `36000 <= range <= 60760 and not (class = COC)`."""

import difflib
import re
from typing import TYPE_CHECKING, Any, NoReturn

from layerproof.errors import LayerproofError, QueryError
from layerproof.verify._linear import COMPARISONS, Linear, total
from layerproof.verify._logic import FALSE, TRUE
from layerproof.verify._numbers import decimal
from layerproof.verify._query import Query, shared_schema
from layerproof.verify._vector import (
    Vector,
    Winner,
    after_relu,
    before_relu,
    inputs,
    outputs,
    prediction,
)

if TYPE_CHECKING:
    from layerproof.data import Schema
    from layerproof.network import Network

TOKEN = re.compile(
    r"""[0-9.]+(?:[eE][-+]?[0-9]+)?|[^\W\d][\w.]*|"[^"]*"|'[^']*'|<=|>=|==|!=|=>|\#.*|\S"""
)
SPELLINGS = {"≤": "<=", "≥": ">=", "≠": "!=", "\N{MINUS SIGN}": "-"}
MAX_NESTING = 50


def parse(text: str, network: "Network", schema: "Schema | None", argmin: bool) -> Query:
    parser = _Parser(text, network, schema, argmin)
    try:
        query = parser.condition(parser.implication())
        if parser.peek():
            parser.expected("`and`, `or` or the end")
    except LayerproofError as error:
        at = parser.starts[parser.blamed]
        line, column = text.count("\n", 0, at) + 1, at - text.rfind("\n", 0, at)
        place = f"line {line}, column {column}" if "\n" in text else f"column {column}"
        raise QueryError(f"in the query at {place}: {error}") from None
    return Query(query.formula, shared_schema(schema, query.schema))


class _Parser:
    """Recursive descent, a method for each level of precedence from the loosest."""

    def __init__(self, text: str, network: "Network", schema: "Schema | None", argmin: bool):
        found = [match for match in TOKEN.finditer(text) if not match[0].startswith("#")]
        self.tokens = [*(SPELLINGS.get(match[0], match[0]) for match in found), ""]
        self.starts = [*(match.start() for match in found), len(text)]
        self.next = self.blamed = self.nesting = 0
        self.network = network
        self.x, self.y = inputs(network, schema), outputs(network, schema)
        self.keywords = {
            "class": prediction(self.y, argmin),
            "argmax": self.y.argmax(),
            "argmin": self.y.argmin(),
            "true": Query(TRUE),
            "false": Query(FALSE),
        }

    def peek(self) -> str:
        return self.tokens[self.next]

    def take(self) -> str:
        self.blamed, self.next = self.next, min(self.next + 1, len(self.tokens) - 1)
        return self.tokens[self.blamed]

    def accept(self, *tokens: str) -> str:
        return self.take() if self.peek() in tokens else ""

    def expected(self, what: str) -> NoReturn:
        token = self.take()
        raise QueryError(f"expected {what}, not {repr(token[:40]) if token else 'the end'}")

    def condition(self, value: Any) -> Query:
        return value if isinstance(value, Query) else self.expected("a comparison such as <=")

    def quantity(self, value: Any) -> Any:
        if not isinstance(value, Linear | Vector):
            raise QueryError("only numbers and variables can be added, multiplied or compared")
        return value

    def implication(self) -> Any:
        value = self.junction("or")
        if self.peek() != "=>":
            return value
        premise, _ = self.condition(value), self.take()
        return ~premise | self.condition(self.junction("or"))

    def junction(self, word: str) -> Any:
        parts: list[Query] = []
        while True:
            value = self.junction("and") if word == "or" else self.negation()
            if not parts and self.peek() != word:
                return value
            parts.append(self.condition(value))
            if not self.accept(word):
                return Query.any(parts) if word == "or" else Query.all(parts)

    def negation(self) -> Any:
        count = 0
        while self.accept("not"):
            count += 1
        value = self.comparison()
        return ~self.condition(value) if count % 2 else value

    def comparison(self) -> Any:
        left = self.sum()
        if isinstance(left, Winner):
            symbol = self.accept("=", "==", "!=") or self.expected("= or != after a class")
            token = self.take() if self.peek() else self.expected("a class")
            return COMPARISONS[symbol](left, int(token) if _is_index(token) else _unquote(token))
        links = []
        while symbol := self.accept(*COMPARISONS):
            right = self.sum()
            links.append(COMPARISONS[symbol](self.quantity(left), self.quantity(right)))
            left = right
        return Query.all(links) if links else left

    def sum(self) -> Any:
        terms = [self.product()]
        while sign := self.accept("+", "-"):
            term = self.quantity(self.product())
            terms.append(term if sign == "+" else -term)
        if len(terms) == 1:
            return terms[0]
        if any(isinstance(self.quantity(term), Vector) for term in terms):
            return sum(terms[1:], terms[0])
        return total(terms)

    def product(self) -> Any:
        value = self.signed()
        while symbol := self.accept("*", "/"):
            left, right = self.quantity(value), self.quantity(self.signed())
            if isinstance(right, Vector):
                if symbol == "/":
                    raise QueryError("a divisor must be a number other than zero")
                left, right = right, left
            value = left * right if symbol == "*" else left / right
        return value

    def signed(self) -> Any:
        negative = False
        while sign := self.accept("+", "-"):
            negative ^= sign == "-"
        value = self.primary()
        return -self.quantity(value) if negative else value

    def primary(self) -> Any:
        if self.accept("("):
            self.nesting += 1
            if self.nesting > MAX_NESTING:
                raise QueryError(f"parentheses nest more than {MAX_NESTING} deep")
            value = self.implication()
            self.nesting -= 1
            return value if self.accept(")") else self.expected("')'")
        if not re.match(r"""[\w.]|["'].""", self.peek()) or self.peek() in ("and", "or", "not"):
            self.expected("a number or a name")
        token = self.take()
        if (number := decimal(token)) is not None:
            return Linear({}, number)
        return self.keywords[token] if token in self.keywords else self.variable(_unquote(token))

    def variable(self, name: str) -> Any:
        start, indices = self.blamed, []
        while self.accept("["):
            while True:
                indices.append(
                    int(self.take() if _is_index(self.peek()) else self.expected("an index"))
                )
                if not self.accept(","):
                    break
            if not self.accept("]"):
                self.expected("']'")
        self.blamed = start
        full = name + "".join(f"[{index}]" for index in indices)
        for vector in (self.x, self.y):
            if full in vector.names:
                return vector[full]
            members = [key for key in vector.names if key.startswith(f"{full}[")]
            if members:
                return vector[[vector.names[key] for key in members]]
        if name in ("pre", "post") and indices:
            vector = (before_relu if name == "pre" else after_relu)(self.network, indices.pop(0))
        elif name in ("x", "y"):
            vector = self.x if name == "x" else self.y
        else:
            close = difflib.get_close_matches(full, [*self.x.names, *self.y.names], n=1)
            hint = f"did you mean {close[0]!r}?" if close else "use x[i], y[i] or a schema's names"
            raise QueryError(f"nothing is called {full[:40]!r}; {hint}")
        return vector[indices[0] if len(indices) == 1 else tuple(indices)] if indices else vector


def _is_index(token: str) -> bool:
    return re.fullmatch(r"[0-9]{1,9}", token) is not None


def _unquote(token: str) -> str:
    return token[1:-1] if token[0] in "\"'" else token
