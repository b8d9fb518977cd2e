"""Numbers and lists in words, rounded so that they never say more than is known."""

import math
import re
from collections.abc import Iterable

UNSHOWABLE = re.compile(
    "[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
"""Controls, what reverses the text after it, and what UTF-8 or XML cannot hold."""


def showable(text: str) -> str:
    return UNSHOWABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def percent(share: float | None) -> str:
    """Only none is 0%, and only all is 100%."""
    if share is None:
        return "\N{EN DASH}"
    if share in (0, 1):
        return f"{share:.0%}"
    if not 0.0001 <= share <= 0.9999:
        return "<0.01%" if share < 0.5 else ">99.99%"
    return f"{share:.1%}" if 0.01 <= share <= 0.99 else f"{share:.2%}"


def at_least(share: float) -> str:
    return f"{math.floor(round(share * 1000, 9)) / 10:g}%"


def at_most(share: float) -> str:
    return f"{math.ceil(round(share * 1000, 9)) / 10:g}%"


def rate(share: float) -> str:
    """One that the user chose, with all of its digits."""
    return f"{share * 100:.10g}%"


def exact(number: float) -> str:
    """The shortest decimal that reads back as this float."""
    return repr(float(number) + 0.0).removesuffix(".0")


def count(number: int, noun: str = "", plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or (noun and noun + 's')}".rstrip()


def listed(items: Iterable[object], most: int = 12) -> str:
    texts = list(map(str, items))
    if len(texts) > most + 1:
        return f"{', '.join(texts[:most])} and {len(texts) - most:,} more"
    return ", ".join(texts)
