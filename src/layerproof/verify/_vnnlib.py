"""Reads VNN-LIB 1.0, and VNN-LIB 2.0 for one network over the reals.

A list is evaluated when its parenthesis closes, so nesting needs no recursion.
"""

import math
import operator
import os
import re
from fractions import Fraction
from functools import reduce
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, Literal

from layerproof.errors import QueryError
from layerproof.verify._formula import Atom, Variable
from layerproof.verify._linear import COMPARISONS, ONE, Linear, total
from layerproof.verify._logic import SIGNS, Formula, join, negate
from layerproof.verify._numbers import decimal
from layerproof.verify._query import Declaration, Discrete, Query

PLAIN = r"\(assert \([<>]=? X_[0-9]+ [-+.0-9eE]+\)\)|\(declare-const X_[0-9]+ Real\)"
"""Nearly every line of a large file is one of these, so each is read as one token."""
TOKEN = re.compile(rf'({PLAIN}|[()]|[^\s();"[]+(?:\s*\[[^]();]*])?|"[^"\n]*"|[^\s;])|;.*')
SCALAR = re.compile(r"([XY])_(0|[1-9][0-9]{0,8})")
INDEXED = re.compile(r"(\w+)\s*(?:\[\s*((?:[0-9]{1,9}\s*(?:,\s*(?!])|(?=])))*)])?")
SIDES = {"<=": 1, "<": 1, ">=": 0, ">": 0}
KINDS: dict[str, Literal["input", "output", "tensor"]] = {
    "X": "input",
    "Y": "output",
    "declare-input": "input",
    "declare-hidden": "tensor",
    "declare-output": "output",
}
COMMANDS = ("assert", "declare-const", "declare-network", "vnnlib-version")
UNCLOSED = "this '(' is not closed before the next command"


def read_vnnlib(path: str | os.PathLike[str]) -> Query:
    try:
        text = Path(path).read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise QueryError(f"{path}: cannot be read ({error.strerror})") from error
    return _Reader(str(path), text).read()


class _Reader:
    def __init__(self, path: str, text: str) -> None:
        self.path, self.text = path, text
        self.start = 0
        """The token at which the list in hand opens."""
        self.variables: dict[str, Variable] = {}
        self.tensors: dict[str, Declaration] = {}
        self.sizes = {"X": 0, "Y": 0}
        self.integers: set[int] = set()
        self.assertions: list[Formula] = []
        self.network: str | None = None
        self.limits: dict[tuple[str, int], Fraction] = {}
        """By text and side. An image's bounds repeat a few numbers."""

    def read(self) -> Query:
        try:
            self.evaluate()
        except QueryError as error:
            raise QueryError(f"{self.place()}: {error}") from None
        scalars = [Declaration(n, KINDS[n], (size,), self.path) for n, size in self.sizes.items()]
        return Query(
            join(True, self.assertions),
            discrete=Discrete(frozenset(self.integers)),
            declarations=(*self.tensors.values(), *(s for s in scalars if s.shape != (0,))),
            network_name=self.network,
        )

    def place(self) -> str:
        token = next(islice(TOKEN.finditer(self.text), self.start, None), None)
        line = self.text.count("\n", 0, token.start() if token else 0) + 1
        return f"{self.path}, line {line}"

    def evaluate(self) -> None:
        items: list[Any] = []
        stack: list[tuple[int, list[Any]]] = []
        for index, token in enumerate(TOKEN.findall(self.text)):
            if token == "(":
                stack.append((index, items))
                items = []
            elif token[:1] == "(":
                self.start = stack[0][0] if stack else index
                if stack:
                    raise QueryError(UNCLOSED)
                self.plain(token)
            elif not stack:
                if token:
                    self.start = index
                    raise QueryError(f"expected '(', not {token[:40]!r}")
            elif token == ")":
                self.start, outer = stack.pop()
                if not items or not isinstance(items[0], str):
                    raise QueryError("expected an operator after '('")
                if not stack:
                    self.command(items[0], items[1:])
                elif items[0] in COMMANDS:
                    self.start = stack[0][0]
                    raise QueryError(UNCLOSED)
                else:
                    outer.append(self.apply(items[0], items[1:]))
                items = outer
            elif token:
                items.append(token)
        if stack:
            self.start = stack[0][0]
            raise QueryError("this '(' is never closed")
        if not self.assertions:
            raise QueryError("the file has no assertions")

    def plain(self, token: str) -> None:
        words = token.split()
        if len(words) == 3:
            self.declare_scalar(words[1], "Real")
        else:
            head, left, right = words[1][1:], words[2], words[3][:-2]
            self.assertions.append(
                self.bound(head, left, right) or self.compare(head, [left, right])
            )

    def command(self, head: str, arguments: list[Any]) -> None:
        match head, arguments:
            case "assert", [formula]:
                self.assertions.append(self.formula(formula))
            case "declare-const", [str(name), str(sort)]:
                self.declare_scalar(name, sort)
            case "vnnlib-version", [str(version)]:
                if not re.fullmatch(r"<?[12]\.[0-9]+>?", version):
                    raise QueryError(f"VNN-LIB version {version} is not supported, only 1 and 2")
            case "declare-network", [str(name), *tensors]:
                kinds = [t.kind if isinstance(t, Declaration) else None for t in tensors]
                if self.network is not None or any(self.sizes.values()):
                    raise QueryError("only one network is supported")
                if None in kinds or kinds.count("input") != 1 or kinds.count("output") != 1:
                    raise QueryError("a network must declare one input and one output")
                self.network = name
            case _ if head in COMMANDS:
                raise QueryError(f"wrong arguments for {head}")
            case _:
                raise QueryError(f"expected one of {', '.join(COMMANDS)}; not {head[:40]!r}")

    def apply(self, head: str, arguments: list[Any]) -> Any:
        count = len(arguments)
        if head in COMPARISONS and (count == 2 or (count > 2 and head != "!=")):
            return self.compare(head, arguments)
        if head in ("and", "or") and count:
            return join(head == "and", map(self.formula, arguments))
        if head == "not" and count == 1:
            return negate(self.formula(arguments[0]))
        if head == "=>" and count == 2:
            return join(False, [negate(self.formula(arguments[0])), self.formula(arguments[1])])
        if head in ("+", "-", "*", "/") and count > (head == "/"):
            first, *rest = map(self.term, arguments)
            if head in ("*", "/"):
                return reduce(operator.mul if head == "*" else operator.truediv, rest, first)
            if head == "+":
                return total([first, *rest])
            return first - total(rest) if rest else -first
        if head.startswith("declare-") and head in KINDS:
            return self.declare_tensor(KINDS[head], arguments)
        if head in ("equal-to", "isomorphic-to"):
            raise QueryError("only one network is supported")
        raise QueryError(f"{head[:40]!r} with {count} operands is not a supported operation")

    def compare(self, head: str, arguments: list[Any]) -> Formula:
        left, right, *rest = arguments
        simple = head in SIDES and not rest and isinstance(left, str) and isinstance(right, str)
        if simple and (atom := self.bound(head, left, right)):
            return atom
        pairs = pairwise(map(self.term, arguments))
        return join(True, [COMPARISONS[head](*pair).formula for pair in pairs])

    def bound(self, head: str, left: str, right: str) -> Atom | None:
        """The quick way for a variable against a number."""
        variable, side = self.variable(left), SIDES[head]
        if (limit := self.limits.get((right, side))) is None:
            if (number := decimal(right)) is None:
                return None
            limit = self.limits[right, side] = number if side else -number
        return None if variable is None else Atom({variable: SIGNS[side]}, limit, len(head) == 1)

    def formula(self, item: Any) -> Formula:
        if isinstance(item, str | Linear | Declaration):
            raise QueryError("expected a comparison, `and` or `or`")
        formula: Formula = item
        return formula

    def term(self, item: Any) -> Linear:
        if isinstance(item, Linear):
            return item
        if not isinstance(item, str):
            raise QueryError("expected a number, a variable or a sum")
        if (variable := self.variable(item)) is not None:
            return Linear({variable: ONE})
        if (number := decimal(item)) is None:
            raise QueryError(f"{item[:40]!r} is neither a number nor a declared variable")
        return Linear({}, number)

    def variable(self, token: str) -> Variable | None:
        if token in self.variables or not self.tensors:
            return self.variables.get(token)
        name, indices = _indexed(token)
        if (tensor := self.tensors.get(name)) is None:
            return None
        if len(indices) != len(tensor.shape) or any(map(operator.ge, indices, tensor.shape)):
            raise QueryError(f"{token} is not an element of {name} {list(tensor.shape)}")
        position = 0
        for index, length in zip(indices, tensor.shape, strict=True):
            position = position * length + index
        self.variables[token] = Variable(tensor.kind, position, tensor.node or 0)
        return self.variables[token]

    def declare_scalar(self, name: str, sort: str) -> None:
        if self.network is not None:
            raise QueryError("declare-const cannot be mixed with declare-network")
        if (match := SCALAR.fullmatch(name)) is None:
            raise QueryError(f"inputs are X_0, X_1, ... and outputs Y_0, ...; not {name[:40]!r}")
        if name in self.variables:
            raise QueryError(f"{name} is declared twice")
        letter, position = match[1], int(match[2])
        if sort == "Int" and letter == "X":
            self.integers.add(position)
        elif sort not in ("Real", "real"):
            raise QueryError(f"{name} must be Real, or Int for an input; not {sort[:40]!r}")
        self.variables[name] = Variable(KINDS[letter], position)
        self.sizes[letter] = max(self.sizes[letter], position + 1)

    def declare_tensor(
        self, kind: Literal["input", "output", "tensor"], arguments: list[Any]
    ) -> Declaration:
        words = [word for word in arguments if isinstance(word, str)]
        node = words.pop()[1:-1] if len(words) == 3 and words[2].startswith('"') else None
        sort, shape = _indexed(words[1]) if len(words) == 2 else ("", ())
        if not sort or len(arguments) != 2 + (node is not None) or not math.prod(shape):
            raise QueryError("expected a name, a type and a shape, such as X real [1, 5]")
        if kind == "tensor" and not node:
            raise QueryError("a hidden tensor needs its name in the ONNX file, in double quotes")
        if sort.lower() != "real":
            raise QueryError(
                f"the element type {sort} asks for a proof about machine arithmetic, and "
                "layerproof reasons about real numbers; declare it as real"
            )
        if (name := words[0]) in self.tensors or not name.isidentifier():
            raise QueryError(f"{name[:40]!r} is not a name, or is declared twice")
        node = node if kind == "tensor" else None
        self.tensors[name] = Declaration(name, kind, shape, self.place(), node or "")
        return self.tensors[name]


def _indexed(token: str) -> tuple[str, tuple[int, ...]]:
    """`X[0, 2]` as its name and numbers. The name is empty if the token is not of that form."""
    if (match := INDEXED.fullmatch(token)) is None:
        return "", ()
    return match[1], tuple(map(int, match[2].split(","))) if match[2] else ()
