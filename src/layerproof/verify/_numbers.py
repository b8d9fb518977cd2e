"""Exact numbers from text and from Python, and the floats around them."""

import math
import numbers
import re
import sys
from decimal import Decimal
from fractions import Fraction
from typing import Any

from layerproof.errors import QueryError

DECIMAL = re.compile(r"([-+]?(?=\.?[0-9])[0-9]*)\.?([0-9]*)(?:[eE]([-+]?[0-9]+))?")
MAX_DIGITS = 1200
"""Enough to write any float64 in full."""
MAX_BITS = 1 << 14
LARGEST = int(sys.float_info.max)


def decimal(text: str) -> Fraction | None:
    """The exact value of a decimal, or None if the text is not one."""
    if (match := DECIMAL.fullmatch(text)) is None:
        return None
    whole, digits, exponent = match.groups()
    if len(text) > MAX_DIGITS or abs(power := int(exponent or 0)) > MAX_DIGITS:
        raise QueryError(f"the number {text[:40]} has too many digits, or too large an exponent")
    value, power = int(whole + digits), power - len(digits)
    return checked(Fraction(value, 10**-power) if power < 0 else Fraction(value * 10**power))


def exact(value: Any) -> Fraction:
    """A Python, numpy or torch number. A float stands for its binary value."""
    if hasattr(value, "item") and math.prod(value.shape) == 1:
        value = value.item()
    if not isinstance(value, numbers.Rational | float | Decimal):
        raise TypeError(f"expected a number, not {type(value).__name__}")
    if isinstance(value, numbers.Rational):
        return checked(Fraction(value))
    number = decimal(str(value)) if isinstance(value, Decimal) else value
    if number is None or not math.isfinite(number):
        raise QueryError(f"the numbers in a constraint must be finite, and {value} is not")
    return Fraction(number)


def checked(value: Fraction) -> Fraction:
    """Refuse what a float cannot approach, and what repeated products have blown up."""
    top, bottom = value.as_integer_ratio()
    if bottom.bit_length() > MAX_BITS or (top.bit_length() > 1023 and abs(top) > LARGEST * bottom):
        raise QueryError("a number is beyond the range of float64; scale the constraint")
    return value


def enclose(value: Fraction) -> tuple[float, float]:
    """The nearest floats at or below it, and at or above it."""
    top, bottom = value.as_integer_ratio()
    try:
        nearest = top / bottom
    except OverflowError:
        return (sys.float_info.max, math.inf) if top > 0 else (-math.inf, -sys.float_info.max)
    above, below = nearest.as_integer_ratio()
    excess = above * bottom - top * below
    if excess > 0:
        return math.nextafter(nearest, -math.inf), nearest
    return nearest, math.nextafter(nearest, math.inf) if excess else nearest
