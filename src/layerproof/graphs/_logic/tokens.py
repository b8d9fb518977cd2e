"""The words of a property, and a place among them."""

import re
from fractions import Fraction
from typing import NoReturn

from layerproof.verify import QueryError

NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
TOKEN = re.compile(NUMBER + r"""|[^\W\d]\w*|"[^"]*"|'[^']*'|<=|>=|==|!=|=>|->|--|\+-|\#.*|\S""")
SPELLINGS = {
    "==": "=", "≤": "<=", "≥": ">=", "≠": "!=", "±": "+-", "⇒": "=>", "\N{MINUS SIGN}": "-",
    "neighbor": "neighbour",
}  # fmt: skip
MAX_DIGITS, MAX_EXPONENT = 400, 100


class Tokens:
    def __init__(self, text: str) -> None:
        found = [match for match in TOKEN.finditer(text) if not match[0].startswith("#")]
        self.words = [*(match[0] for match in found), ""]
        self.starts = [*(match.start() for match in found), len(text)]
        self.next = self.blamed = 0

    def peek(self) -> str:
        word = self.words[self.next]
        return SPELLINGS.get(word, word)

    def take(self) -> str:
        word = self.peek()
        self.blamed, self.next = self.next, min(self.next + 1, len(self.words) - 1)
        return word

    def accept(self, *words: str) -> str:
        return self.take() if self.peek() in words else ""

    def expect(self, *words: str) -> str:
        return self.accept(*words) or self.expected(" or ".join(map(repr, words)))

    def expected(self, what: str) -> NoReturn:
        word = self.take()
        raise QueryError(f"expected {what}, not {repr(word[:40]) if word else 'the end'}")

    def number(self) -> Fraction | None:
        if not re.fullmatch(NUMBER, self.peek()):
            return None
        digits, _, power = (word := self.take()).lower().partition("e")
        if (
            len(word) > MAX_DIGITS
            or abs(int(power or 0)) + len(digits.split(".")[0]) > MAX_EXPONENT
        ):
            raise QueryError(
                f"the number {word[:40]} has too many digits, or too large an exponent"
            )
        return Fraction(word)

    def index(self) -> int:
        return int(
            self.take() if re.fullmatch("[0-9]{1,9}", self.peek()) else self.expected("an index")
        )

    def name(self) -> str:
        """Without its quotes, and with its index if it has one."""
        if not re.match(r"""[^\W\d]|["'].""", self.peek()):
            self.expected("a number or a name")
        word, start = self.take(), self.blamed
        word = word[1:-1] if word[0] in "\"'" else word
        if self.accept("["):
            word += f"[{self.index()}]"
            self.expect("]")
        self.blamed = start
        return word
