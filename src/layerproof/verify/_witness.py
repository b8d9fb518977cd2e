"""The witness check. Every `sat` goes through it."""

import math
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from layerproof.verify._expand import Expansion
from layerproof.verify._formula import Atom, Variable
from layerproof.verify._logic import SIGNS, Bounds, Formula, conjuncts, is_bound, resolve
from layerproof.verify._query import Query
from layerproof.verify._region import Region

if TYPE_CHECKING:
    from layerproof.data import Schema
    from layerproof.network import Network

MAX_REGIONS = 32
"""How many overlapping regions one candidate is tried in."""


@dataclass(frozen=True, eq=False)
class Witness:
    """An input that satisfies a query, and what the user's own model returned for it."""

    inputs: NDArray[Any]
    """As the model takes them: its shape, its dtype, its units."""
    outputs: NDArray[Any]
    hidden: dict[str, NDArray[np.float64]] = field(default_factory=dict, repr=False)
    """The tensors that a VNN-LIB file declares as hidden, flat, by their ONNX names."""
    rounded: tuple[int, ...] = ()
    """The inputs whose bounds hold no value of that dtype. Each is within one ulp of them."""
    schema: "Schema | None" = field(default=None, repr=False)

    @cached_property
    def values(self) -> dict[str, float]:
        """The inputs and then the outputs, in the schema's names and units."""
        found: dict[str, float] = {}
        for kind, letter, array in (("input", "x", self.inputs), ("output", "y", self.outputs)):
            flat = array.ravel().astype(np.float64)
            if self.schema is None or not self.schema.features(kind):
                found |= {f"{letter}[{at}]": value for at, value in enumerate(flat.tolist())}
                continue
            values = self.schema.from_network(kind, flat).tolist()
            for feature, value in zip(self.schema.features(kind), values, strict=True):
                found[feature.name] = value if feature.type == "real" else round(value)
        return found

    def __getitem__(self, name: str) -> float:
        return self.values[name]

    def __str__(self) -> str:
        features = (*self.schema.inputs, *self.schema.outputs) if self.schema else ()
        units = {feature.name: feature.unit for feature in features}
        lines = (f"{name} = {value} {units.get(name, '')}" for name, value in self.values.items())
        return "\n".join(map(str.rstrip, lines))


class WitnessCheck:
    """Turns a candidate from the search into a witness, or into None."""

    def __init__(self, query: Query, network: "Network", expansion: Expansion) -> None:
        self.query, self.network, self.expansion = query, network, expansion
        self.grids: dict[int, _Grid] = {}

    @cached_property
    def parts(self) -> list[Formula]:
        """The query as it was stated. The bounds come last, since near misses pass them."""
        domain = self.expansion.domain
        formulas = (self.query.formula, domain.sums, domain.ranges)
        return sorted((part for whole in formulas for part in conjuncts(whole)), key=is_bound)

    @cached_property
    def corners(self) -> NDArray[np.float64]:
        return np.array([(box.lower, box.upper) for _, box in self.expansion.regions])

    def __call__(self, candidate: NDArray[np.float64]) -> Witness | None:
        candidate = np.asarray(candidate, dtype=np.float64).ravel()
        if not self.expansion.regions or not np.isfinite(candidate).all():
            return None
        tried = set()
        for index in self.nearest(candidate):
            if index not in self.grids:
                region, whole = self.expansion.regions[index][0], self.expansion.domain.whole
                self.grids[index] = _Grid(region, self.network.input_dtype, list(whole))
            grid = self.grids[index]
            x = grid.snap(candidate)
            if (key := (x.tobytes(), *grid.stand_ins.items())) not in tried:
                tried.add(key)
                if (witness := self.replay(x, grid.stand_ins)) is not None:
                    return witness
        return None

    def nearest(self, candidate: NDArray[np.float64]) -> list[int]:
        if len(self.expansion.regions) == 1:
            return [0]
        gaps = np.maximum(self.corners[:, 0] - candidate, candidate - self.corners[:, 1])
        distance = gaps.max(1, initial=0.0)
        found: list[int] = np.flatnonzero(distance == distance.min())[:MAX_REGIONS].tolist()
        return found

    def replay(self, x: NDArray[Any], stand_ins: dict[int, Fraction]) -> Witness | None:
        if not np.isfinite(x).all():
            return None
        y = self.network.replay(x)
        point = _Point(self.network, x.astype(np.float64), y, stand_ins)
        whole = point.x[list(self.expansion.domain.whole)]
        if (whole != whole.round()).any() or not all(map(point.satisfies, self.parts)):
            return None
        nodes = [declared.node for declared in self.query.declarations if declared.node]
        return Witness(
            x.reshape(self.network.input_shape),
            y.reshape(self.network.output_shape),
            {node: point.tensor("tensor", node) for node in nodes},
            tuple(stand_ins),
            self.query.schema,
        )


class _Grid:
    """The values of a dtype within a region."""

    def __init__(self, region: Region, dtype: np.dtype[Any], whole: list[int]) -> None:
        self.whole = whole
        with np.errstate(over="ignore"):
            ends = region.inner.astype(dtype)
            ends = np.where(ends > region.inner, np.nextafter(ends, dtype.type(-np.inf)), ends)
            self.lower, self.upper = 0 - ends[0], ends[1]
            self.stand_ins: dict[int, Fraction] = {}
            """Where there is no such value, an exact one that stands in when the query is read."""
            for at in np.flatnonzero(self.lower > self.upper).tolist():
                if -region.inner[0, at] <= region.inner[1, at]:
                    value = Fraction(region.inner[1, at])
                else:
                    value = (region.limit(1, at).value - region.limit(0, at).value) / 2
                self.stand_ins[at] = value
                self.lower[at] = self.upper[at] = float(value)

    def snap(self, candidate: NDArray[np.float64]) -> NDArray[Any]:
        if self.whole:
            candidate = candidate.copy()
            candidate[self.whole] = candidate[self.whole].round()
        # Rounding is monotone and the ends are of the dtype, so the cast stays between them.
        inside: NDArray[Any] = np.minimum(np.maximum(candidate, self.lower), self.upper)
        return inside.astype(self.lower.dtype)


class _Point:
    """Evaluates formulas exactly on one run of the model."""

    def __init__(
        self,
        network: "Network",
        x: NDArray[np.float64],
        y: NDArray[Any],
        stand_ins: dict[int, Fraction],
    ) -> None:
        self.network, self.x, self.stand_ins = network, x, stand_ins
        self.tensors: dict[tuple[str, int | str], NDArray[Any]] = {
            ("input", 0): x,
            ("output", 0): y,
        }

    @cached_property
    def sources(self) -> Any:
        x = self.x
        if self.network.input_range is not None:
            x = x.clip(*self.network.input_range)
        return self.network.sources(x[None])

    def tensor(self, kind: str, layer: int | str) -> NDArray[Any]:
        if (kind, layer) not in self.tensors:
            if kind == "tensor":
                values = self.network.tensors[str(layer)](self.sources)
            elif kind == "post":
                values = self.sources[self.network.source_of(int(layer))]
            else:
                values = self.network.layers[self.network.source_of(int(layer)) - 1].pre(
                    self.sources
                )
            self.tensors[kind, layer] = values.ravel()
        return self.tensors[kind, layer]

    def value(self, variable: Variable, *, alone: bool) -> Fraction | float:
        """A stand-in serves only where no output or neuron is compared with it."""
        kind, position, layer = variable
        if alone and kind == "input" and position in self.stand_ins:
            return self.stand_ins[position]
        return float(self.tensor(kind, layer).item(position))

    def satisfies(self, formula: Formula) -> bool:
        formula = resolve(formula)
        if isinstance(formula, Atom):
            return self.satisfies_atom(formula)
        if isinstance(formula, Bounds):
            sign = int(SIGNS[formula.side])
            within = sign * self.x[formula.positions] <= formula.inner
            if self.stand_ins:
                for at in np.flatnonzero(np.isin(formula.positions, list(self.stand_ins))):
                    value = self.stand_ins[formula.positions[at]]
                    within[at] = sign * value <= float(formula.inner[at])
            return bool(within.all())
        return (all if formula.every else any)(map(self.satisfies, formula.parts))

    def satisfies_atom(self, atom: Atom) -> bool:
        # The slack is top / bottom, in plain integers since they are ten times quicker.
        top, bottom = atom.bound.as_integer_ratio()
        if len(atom.coefficients) == 1 and not self.stand_ins:
            # An image has thousands of plain bounds.
            (((kind, position, _), weight),) = atom.coefficients.items()
            if kind == "input" and (weight is SIGNS[0] or weight is SIGNS[1]):
                c, d = self.x.item(position).as_integer_ratio()
                slack: int = top * d - (c if weight is SIGNS[1] else -c) * bottom
                return slack > 0 if atom.strict else slack >= 0
        alone = all(variable.kind == "input" for variable in atom.coefficients)
        for variable, weight in atom.coefficients.items():
            value = self.value(variable, alone=alone)
            if isinstance(value, float) and not math.isfinite(value):
                return False
            (a, b), (c, d) = weight.as_integer_ratio(), value.as_integer_ratio()
            common = math.lcm(bottom, b * d)
            top, bottom = top * (common // bottom) - a * c * (common // (b * d)), common
        return top > 0 if atom.strict else top >= 0
