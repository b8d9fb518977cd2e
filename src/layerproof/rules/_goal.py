"""Conclusions: which rows have them, and the ways in which the outputs can break one."""

import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerproof.data import Schema
from layerproof.errors import DataError, QueryError
from layerproof.network import Affine, Network
from layerproof.rules._rule import Array, Conclusion, shortest, to_step
from layerproof.verify import Atom, Query, output_cases, outputs

JUDGED = ("right", "wrong")
BANDS = 4
ROUNDING = Fraction(1, 2**20)
"""What float32 may add to the result of a sigmoid or a tanh."""
FLAT, FLAT_LEAD = 4, Fraction(1, 1000)
"""Within +-FLAT, a lead of FLAT_LEAD survives a float32 sigmoid or tanh. Beyond, they may tie."""
FAINT = 80
"""Logits this far below another are at the end of float32's range after a softmax, and may tie."""
MAX_CASES = 4096


@dataclass(frozen=True, eq=False)
class Goal:
    """A conclusion fails where all the atoms of some case hold."""

    conclusion: Conclusion
    cases: list[list[Atom]]
    width: int

    @cached_property
    def atoms(self) -> list[Atom]:
        return [atom for case in self.cases for atom in case]

    @cached_property
    def forms(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Each atom as weights @ y + offset <= 0, in units of one output's error."""
        weights, offsets = np.zeros((len(self.atoms) + 2, self.width)), [-1e30, 1e30]
        for row, atom in enumerate(self.atoms, 2):
            size = sum(map(abs, atom.coefficients.values()))
            offsets.append(float(-atom.bound / size))
            for variable, weight in atom.coefficients.items():
                weights[row, variable.position] = weight / size
        return weights, np.array(offsets)

    @cached_property
    def table(self) -> NDArray[np.intp]:
        """(cases, R): rows of `forms`, padded with row 0, which always holds. Row 1 never does."""
        numbers, longest = itertools.count(2), max([1, *map(len, self.cases)])
        rows = [[next(numbers) for _ in case] + [0] * (longest - len(case)) for case in self.cases]
        return np.array(rows or [[1]])

    def query(self, margin: float) -> Query:
        """That the conclusion fails, or would if each output moved by `margin`."""

        def loosened(atom: Atom) -> Query:
            room = Fraction(margin) * sum(map(abs, atom.coefficients.values()))
            return Query(Atom(atom.coefficients, atom.bound + room, atom.strict and not margin))

        return Query.any(Query.all(map(loosened, case)) for case in self.cases)

    def fails(self, y: Array) -> NDArray[np.bool_]:
        values = y @ self.forms[0].T + self.forms[1]
        strict = np.array([False, False, *(atom.strict for atom in self.atoms)])
        holding: Any = np.where(strict, values < 0, values <= 0)[:, self.table]
        return np.asarray(holding.all(2).any(1))


@dataclass(frozen=True)
class Outputs:
    """How to read a model's outputs."""

    width: int
    schema: Schema
    squashed: bool
    """A lone output is a probability, and not a logit."""

    @property
    def classes(self) -> int:
        return max(2, self.width)

    def predict(self, y: Array) -> NDArray[np.intp]:
        if self.width == 1:
            return np.asarray((y[:, 0] > self.squashed / 2) != self._lowest, np.intp)
        if any(feature.scaled for feature in self.schema.outputs):
            y = self.schema.from_network("output", y)
        return np.asarray(y.argmin(1) if self._lowest else y.argmax(1))

    def have(self, conclusion: Conclusion, y: Array, labels: Any = None) -> NDArray[np.bool_]:
        if isinstance(conclusion, int):
            return np.asarray(self.predict(y) == conclusion)
        if conclusion not in JUDGED:
            return ~self.goal(conclusion, None).fails(y)
        if labels is None:
            raise DataError("rules on right and wrong predictions need labels; see --label")
        return np.asarray((self.predict(y) == labels) == (conclusion == "right"))

    def failure(self, conclusion: Conclusion) -> Query:
        """That the conclusion does not hold. A tie breaks a class."""
        stub = stand_in(len(self.schema.inputs) or 1, self.width)
        if conclusion in JUDGED:
            raise QueryError("whether a prediction is right can be likely, but never proved")
        if isinstance(conclusion, str):
            return ~Query.parse(conclusion, stub, self.schema)
        if not 0 <= conclusion < self.classes:
            raise QueryError(f"no class {conclusion}; the classes are 0 to {self.classes - 1}")
        if self.width > 1:
            return ~Query.parse(f"class = {conclusion}", stub, self.schema)
        lead = outputs(stub)[0] - self.squashed / 2
        return Query.all([lead <= 0 if bool(conclusion) != self._lowest else lead >= 0])

    def goal(self, conclusion: Conclusion, ending: str | None) -> Goal:
        """On what enters the ending, if one is named."""
        cases = output_cases(self.failure(conclusion), ending, ROUNDING)
        if ending in ("sigmoid", "tanh"):
            cases = _widened(cases, _with_ties)
        elif ending == "softmax" and (self._lowest or not isinstance(conclusion, int)):
            # The highest output is never faint.
            cases = _widened(cases, lambda atom: _with_underflow(atom, self.width))
        return Goal(conclusion, cases, self.width)

    def conclusions(self, post: Any, y: Array | None = None) -> list[Conclusion]:
        """What `post` asks for. By default each class, or bands of the lone outputs `y`."""
        if post is None:
            regression = self.width == 1 and not self.squashed and y is not None
            return self._bands(y) if regression and y is not None else self.conclusions("class")
        if isinstance(post, int | np.integer):
            self.failure(int(post))
            return [int(post)]
        if not isinstance(post, str):
            if not isinstance(post, Sequence) or not post:
                raise QueryError("a postcondition is a class, an expression or a list of those")
            return list(dict.fromkeys(c for each in post for c in self.conclusions(each)))
        text, names = post.strip(), [feature.name for feature in self.schema.outputs]
        named = re.sub(r"^class\s*==?\s*", "", text).strip("\"'")
        if re.fullmatch(r"[0-9]{1,9}", named) or (named in names and self.width > 1):
            return self.conclusions(names.index(named) if named in names else int(named))
        keywords: dict[str, Sequence[Conclusion]] = {"class": range(self.classes)}
        keywords |= {"correct": JUDGED, "right": ["right"], "wrong": ["wrong"]}
        return list(keywords.get(text) or [self.goal(text, None).conclusion])

    def show(self, conclusion: Conclusion) -> str:
        if not isinstance(conclusion, int):
            return f"the prediction is {conclusion}" if conclusion in JUDGED else conclusion
        named = self.schema.outputs and self.width > 1
        return f"class = {self.schema.outputs[conclusion].name if named else conclusion}"

    @property
    def _lowest(self) -> bool:
        return self.schema.prediction == "lowest"

    def _bands(self, y: Array) -> list[Conclusion]:
        values = self.schema.from_network("output", y)[:, 0]
        name = self.schema.outputs[0].name if self.schema.outputs else "y[0]"
        name = name if re.fullmatch(r"[^\W\d][\w.]*(\[\d+\])?", name) else f'"{name}"'
        step = max(np.ptp(values) / 10, abs(values).max() / 1000, 1e-30)
        inner = np.quantile(values, np.arange(1, BANDS) / BANDS)
        edges = [values.min() - step, *inner, values.max() + step]
        ends = list(map(shortest, sorted({to_step(edge, step / 2) for edge in edges})))
        # They overlap, so that a row at the edge of one band is well inside another.
        pairs = zip(ends, ends[2:] or ends[1:], strict=False)
        return [f"{low} <= {name} <= {high}" for low, high in pairs]


def stand_in(inputs: int, width: int) -> Network:
    """A network with only sizes, against which to read expressions."""
    return Network("the model", (inputs,), inputs, (width,), (), Affine.constant(np.zeros(width)))


def _widened(
    cases: list[list[Atom]], alternatives: Callable[[Atom], list[Atom]]
) -> list[list[Atom]]:
    choices = (chosen for case in cases for chosen in itertools.product(*map(alternatives, case)))
    found = list(map(list, itertools.islice(choices, MAX_CASES + 1)))
    if len(found) > MAX_CASES:
        raise QueryError(
            "its last operator can round too many of these outputs to a tie; export it without that"
        )
    return found


def _with_underflow(atom: Atom, width: int) -> list[Atom]:
    """The alternatives to a <= b, once a float32 softmax has rounded both to about 0."""
    if atom.strict:
        return [atom]
    (b, _), (a, _) = sorted(atom.coefficients.items(), key=lambda term: term[1])
    others = (a._replace(position=at) for at in range(width) if at not in (a.position, b.position))
    return [atom, *(Atom({a: Fraction(1), c: Fraction(-1)}, Fraction(-FAINT)) for c in others)]


def _with_ties(atom: Atom) -> list[Atom]:
    """The alternatives to a <= b, once float32 has squashed both."""
    if len(atom.coefficients) != 2:
        return [atom]
    (b, _), (a, size) = sorted(atom.coefficients.items(), key=lambda term: term[1])
    flat = [Atom({a: Fraction(1)}, Fraction(-FLAT)), Atom({b: Fraction(-1)}, Fraction(-FLAT))]
    return [Atom(atom.coefficients, size * FLAT_LEAD), *flat]
