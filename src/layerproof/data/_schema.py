"""`Schema`: the names, units, ranges and scaling of a model's inputs and outputs."""

import os
import tomllib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, BaseModel, Field, ValidationError

from layerproof.errors import DataError

Type = Literal["real", "integer", "binary"]


@dataclass(frozen=True)
class Feature:
    """One input or output. In the user's units it is the network's number * std + mean."""

    name: str
    unit: str = ""
    lower: Fraction | None = None
    upper: Fraction | None = None
    mean: Fraction = Fraction(0)
    std: Fraction = Fraction(1)
    type: Type = "real"

    @cached_property
    def scaled(self) -> bool:
        return self.mean != 0 or self.std != 1


@dataclass(frozen=True)
class Schema:
    """Inputs and outputs in the network's order. Either may be left out as a whole."""

    inputs: tuple[Feature, ...] = ()
    outputs: tuple[Feature, ...] = ()
    one_hot: tuple[frozenset[int], ...] = ()
    """Groups of input positions."""
    prediction: Literal["highest", "lowest"] = "highest"
    """Which output is the predicted class."""

    def __post_init__(self) -> None:
        features = (*self.inputs, *self.outputs)
        for name, count in Counter(feature.name for feature in features).most_common(1):
            if count > 1:
                raise DataError(f"the name {name!r} is used {count} times")
        for feature in features:
            if feature.std <= 0:
                raise DataError(f"the std of {feature.name} must be more than zero")
            lower, upper = feature.lower, feature.upper
            if lower is not None and upper is not None and lower > upper:
                raise DataError(f"the range of {feature.name} must be [lowest, highest]")

    def __hash__(self) -> int:
        """Cheap, since a schema keys a cache on every query."""
        return hash((len(self.inputs), len(self.outputs), self.one_hot))

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Schema":
        try:
            text = Path(path).read_text(encoding="utf-8-sig")
            return _File.model_validate(tomllib.loads(text, parse_float=Decimal)).build()
        except OSError as error:
            raise DataError(f"{path}: cannot be read ({error.strerror})") from error
        except ValidationError as error:
            first = error.errors()[0]
            place = " ".join(f"{at + 1 if isinstance(at, int) else at}" for at in first["loc"])
            raise DataError(f"{path}: {place}: {first['msg']}") from error
        except (ValueError, ArithmeticError, RecursionError, DataError) as error:
            raise DataError(f"{path}: {error}") from error

    def features(self, kind: str) -> tuple[Feature, ...]:
        return self.inputs if kind == "input" else self.outputs

    def to_network(self, x: NDArray[Any]) -> NDArray[np.float64]:
        """Inputs in the user's units, (..., inputs), as the network takes them."""
        mean, std = self._scaling("input")
        return np.asarray((x - mean) / std)

    def from_network(self, kind: str, values: NDArray[Any]) -> NDArray[np.float64]:
        """The network's inputs or outputs, (..., features), in the user's units."""
        mean, std = self._scaling(kind)
        return np.asarray(values * std + mean)

    def _scaling(self, kind: str) -> NDArray[np.float64]:
        pairs = [(feature.mean, feature.std) for feature in self.features(kind)]
        return np.array(pairs, dtype=np.float64).T if pairs else np.array([0.0, 1.0])


def _ordinary(number: Decimal) -> Decimal:
    if number.is_nan() or abs(number.adjusted()) > 300 or len(str(number)) > 1000:
        raise ValueError("must be a number between 1e-300 and 1e300 in size")
    return number


_Number = Annotated[Decimal, AfterValidator(_ordinary)]
_End = Annotated[Decimal, Field(allow_inf_nan=True), AfterValidator(_ordinary)]


class _Output(BaseModel, extra="forbid", defer_build=True):
    name: str = Field(min_length=1)
    count: int | None = Field(None, ge=1, le=1_000_000)
    unit: str = ""
    mean: _Number = Decimal(0)
    std: _Number = Decimal(1)

    def features(self, **more: Any) -> Iterator[Feature]:
        names = [f"{self.name}[{at}]" for at in range(self.count or 0)] or [self.name]
        mean, std = Fraction(self.mean), Fraction(self.std)
        return (Feature(name, self.unit, mean=mean, std=std, **more) for name in names)


class _Input(_Output):
    range: tuple[_End, _End] = (Decimal("-inf"), Decimal("inf"))
    type: Literal[Type, "one-hot"] = "real"

    def features(self, **more: Any) -> Iterator[Feature]:
        if self.range[0] == Decimal("inf") or self.range[1] == Decimal("-inf"):
            raise DataError(f"the range of {self.name} must be [lowest, highest]")
        if self.type == "one-hot" and self.count is None:
            raise DataError(f"{self.name} is one-hot, so it needs a count")
        lower, upper = (Fraction(end) if end.is_finite() else None for end in self.range)
        kind = "binary" if self.type == "one-hot" else self.type
        return super().features(lower=lower, upper=upper, type=kind)


class _File(BaseModel, extra="forbid", defer_build=True):
    inputs: list[_Input] = []
    outputs: list[_Output] = []
    one_hot: list[Annotated[list[str], Field(min_length=1)]] = []
    prediction: Literal["highest", "lowest"] = "highest"

    def build(self) -> Schema:
        inputs: list[Feature] = []
        groups = []
        for entry in self.inputs:
            start = len(inputs)
            inputs += entry.features()
            if entry.type == "one-hot":
                groups.append(frozenset(range(start, len(inputs))))
        positions = {feature.name: at for at, feature in enumerate(inputs)}
        for names in self.one_hot:
            if unknown := [name for name in names if name not in positions]:
                raise DataError(f"one_hot lists {unknown[0]!r}, which is not an input")
            groups.append(frozenset(positions[name] for name in names))
        outputs = tuple(feature for entry in self.outputs for feature in entry.features())
        return Schema(tuple(inputs), outputs, tuple(groups), self.prediction)
