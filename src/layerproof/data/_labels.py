"""Labels in their many spellings, reduced to integers and names."""

from collections.abc import Iterable
from typing import Any, Self, TypeAlias

import numpy as np
from torch import Tensor

from layerproof.errors import DataError

Label: TypeAlias = int | str | None


class NamedIndex(int):
    """An integer label that comes with its file's own list of class names."""

    names: tuple[str, ...]

    @classmethod
    def of(cls, index: int, names: tuple[str, ...]) -> Self:
        label = cls(index)
        label.names = names
        return label


def as_labels(y: Any) -> list[Label]:
    """One label a row, from integers, whole floats, booleans, names, a column or one-hot rows."""
    if isinstance(y, Tensor):
        y = y.tolist()
    if isinstance(y, str | bytes) or not isinstance(y, Iterable) or getattr(y, "ndim", 1) == 0:
        raise DataError(f"expected one label for each row, but found only {y!r}")
    return [_label(value) for value in (np.asarray(y).tolist() if hasattr(y, "__array__") else y)]


def spelled_integer(text: str) -> int | None:
    """The integer that `text` spells, as "3", "03", "3.0", "3e0" and "true" do."""
    text = text.strip().lower()
    if text in ("false", "true"):
        return int(text == "true")
    try:
        number = float(text.replace("_", " "))  # Python would read the name "1_0" as ten.
    except ValueError:
        return None
    return int(number) if number.is_integer() and abs(number) < 2**53 else None


def _label(value: Any) -> Label:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        if len(value) == 1:
            return _label(value[0])
        if value.count(1) == 1 and value.count(0) == len(value) - 1:
            return value.index(1)
        raise DataError(f"a label is a row of {len(value)} values that is not one-hot")
    if isinstance(value, bytes):
        value = value.decode()
    if isinstance(value, str):
        return value.strip() or None
    if value is None or value != value:
        return None
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return int(value)
    raise DataError(f"the label {value!r} is neither a whole number nor a class name")
