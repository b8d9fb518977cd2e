"""Adversarial examples, from the rules' counterexamples and from just beyond their edges."""

import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from layerproof.data import Columns, blaming, no_progress
from layerproof.errors import DataError, QueryError
from layerproof.rules._options import check_search
from layerproof.rules._prover import Prover
from layerproof.rules._region import sample, snapped, within
from layerproof.rules._rule import Array, Conclusion, Inequalities
from layerproof.rules._subject import Reading
from layerproof.rules._surface import Surface
from layerproof.rules._table import batches, open_rows
from layerproof.store import atomic_write

if TYPE_CHECKING:
    from layerproof.rules._rules import Rules

EPSILON, LIMIT = 0.02, 1000
STARTS, STEPS, HALVINGS, AT_ONCE = 4, 30, 12, 128


@dataclass(frozen=True, eq=False)
class Adversarial:
    """The model gives `original` the conclusion, and not `x`. Inputs are flat, in real units."""

    id: str
    """The row's, or "" for an input that was not in the data."""
    original: Array
    x: Array
    conclusion: Conclusion
    outputs: Array
    """What the user's own model returned for `x`."""
    prediction: int | None
    distance: float
    """The largest change of an input, as a share of its range in the region."""
    rule: int | None
    source: Literal["counterexample", "edge", "uncovered"]
    """Near a refuted rule's witness; beyond the edge of the rule that `original` meets; neither."""


def attack(
    rules: "Rules",
    data: Any,
    epsilon: float | None,
    limit: int = LIMIT,
    seed: int = 0,
    columns: Columns | None = None,
) -> list[Adversarial]:
    """Around the data's first `limit` rows, or as many inputs from the region. Nearest first."""
    check_search(seed=seed)
    epsilon = EPSILON if epsilon is None else epsilon
    if not 0 < epsilon <= 1 or limit < 1:
        raise QueryError(
            "--epsilon is a share of each input's range, as in 0.02, and --limit is 1 or more"
        )
    search = _Search(rules, epsilon, np.random.default_rng(seed))
    if data is None:
        ids, x = [""] * limit, sample(search.ends, rules.subject.schema, limit, search.random)
    else:
        rows = list(itertools.islice(search.rows(data, columns), limit))
        ids, x = (
            [name for name, _ in rows],
            np.array([row for _, row in rows]).reshape(-1, search.ends.shape[1]),
        )
    if not len(x):
        raise DataError("no row is readable, finite and within the rules' region")
    subject, found = rules.subject, []
    values, y = subject.exactly(x)
    numbers = rules.match_reading(
        Reading(x, values[:, rules.matcher[0].neurons], y, np.ones(len(x), bool))
    )
    for conclusion in dict.fromkeys(search.conclusions()):
        own = np.flatnonzero(rules.subject.outputs.have(conclusion, y))
        for start in range(0, len(own), AT_ONCE):
            part = own[start : start + AT_ONCE]
            beyond = search.descend(conclusion, x[part], numbers[part])
            for row, point in zip(part, beyond, strict=True):
                rule = None if numbers[row] < 0 else int(numbers[row])
                found += search.replayed(ids[row], x[row], point, conclusion, rule)
        found += search.from_witnesses(conclusion, x[own])
    return sorted(found, key=lambda each: each.distance)


def save_adversarial(
    path: str | os.PathLike[str], found: Sequence[Adversarial], rules: "Rules"
) -> None:
    """A .npz file with an array for each field. `x` and `original` have the model's shape."""
    shape = (-1, *(rules.subject.setup.input_shape or ()))
    arrays: dict[str, Any] = {}
    for name in (field.name for field in fields(Adversarial)):
        values = [getattr(each, name) for each in found]
        arrays[name] = np.array([-1 if value is None else value for value in values])
    arrays |= {name: arrays[name].reshape(shape) for name in ("x", "original")}
    with atomic_write(path) as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)


class _Search:
    def __init__(self, rules: "Rules", epsilon: float, random: np.random.Generator) -> None:
        self._rules, self._subject, self.random = rules, rules.subject, random
        self._network, self._schema = rules.subject.network, rules.subject.schema
        assert rules.region is not None
        self._prover = Prover(rules.subject, rules.region, rules.record.margin or 0)
        self.ends, self._epsilon = rules.region.ends, epsilon
        self._widths = np.ptp(self.ends, axis=0)

    def conclusions(self) -> list[Conclusion]:
        """The rules' own, and every class if they are about classes."""
        own = [rule.conclusion for rule in self._rules]
        classes = not own or any(isinstance(conclusion, int) for conclusion in own)
        return [*own, *range(self._subject.outputs.classes * classes)]

    def rows(self, data: Any, columns: Columns | None) -> Iterator[tuple[str, Array]]:
        dataset = open_rows(data, columns, self._schema, self._rules.record.columns)
        for batch in batches(dataset, self._subject, "", no_progress):
            if ids := [name for row, name in enumerate(batch.ids) if row not in batch.faults]:
                with blaming(dataset.name):
                    self._subject.check_bytes(batch.inputs, self.ends)
                    _, x, finite = self._subject.prepare(batch.inputs)
                assert x is not None
                usable = within(x, self.ends, self._schema) & finite
                yield from ((ids[row], x[row].astype(np.float64)) for row in np.flatnonzero(usable))

    def descend(self, conclusion: Conclusion, x: Array, numbers: Any) -> Array:
        """For each input the nearest point found where the conclusion fails, if there is one.

        Within a proved rule it cannot, so half of the starts are also pulled over its nearest edge.
        """
        surface = Surface(self._prover.bare, self._prover.goal(conclusion))
        origins, own = np.repeat(x, STARTS, 0), np.repeat(numbers, STARTS)
        own[::2] = -1
        ball = np.stack(
            [origins - self._epsilon * self._widths, origins + self._epsilon * self._widths]
        ).clip(*self.ends)
        starts = self.random.uniform(*ball)
        starts[::STARTS] = starts[1::STARTS] = x
        depth, width = self._subject.depth, self._subject.setup.width
        edges = {
            int(at): Inequalities.of(self._rules[at].conditions, range(width))
            for at in set(own) - {-1}
            if self._rules[at].conditions
        }

        def pull(run: list[Array]) -> dict[int, Array]:
            values = run[depth].clip(0) if depth else self._schema.from_network("input", run[0])
            excess, pulls = surface.by_case(run).min(1).clip(0), np.zeros_like(values)
            for at, (_, matrix, ceiling) in edges.items():
                rows = np.flatnonzero(own == at)
                room = (ceiling - values[rows] @ matrix.T) / np.linalg.norm(matrix, axis=1)
                nearest, least = (
                    np.where(room == 0, np.inf, room).argmin(1),
                    np.where(room == 0, np.inf, room).min(1),
                )
                pulls[rows] = (
                    -matrix[nearest] * ((least > 0) * excess[rows] / (abs(least) + 1e-9))[:, None]
                )
            return {depth: pulls}

        to_network = self._schema.to_network
        found = surface.descend(to_network(starts), to_network(ball), STEPS, self.random, pull)
        found = snapped(
            self._schema.from_network("input", found).clip(*ball), self.ends, self._schema
        )
        found = self._boundary(surface, origins, found)[1]
        fails = surface.excess(to_network(found)) < 0
        distances = np.where(fails, self._distance(origins, found), np.inf).reshape(-1, STARTS)
        best = found[STARTS * np.arange(len(x)) + distances.argmin(1)]
        return np.where(np.isfinite(distances.min(1))[:, None], best, x)

    def from_witnesses(self, conclusion: Conclusion, having: Array) -> list[Adversarial]:
        """Two close inputs, on either side of the boundary between a witness and the data."""
        found = []
        for number, rule in enumerate(self._rules):
            if rule.witness and rule.conclusion == conclusion and len(having):
                surface, witness = (
                    Surface(self._prover.bare, self._prover.goal(conclusion)),
                    np.array([rule.witness]),
                )
                nearest = having[self._distance(having, witness).argmin(), None]
                beyond = self._boundary(surface, nearest, witness)[1]
                share = min(
                    1, 0.99 * self._epsilon / max(self._distance(nearest, beyond)[0], 1e-300)
                )
                before = snapped(beyond + share * (nearest - beyond), self.ends, self._schema)
                found += self.replayed(
                    "", before[0], beyond[0], conclusion, number, "counterexample"
                )
        return found

    def replayed(
        self,
        name: str,
        original: Array,
        x: Array,
        conclusion: Conclusion,
        rule: int | None,
        source: Any = None,
    ) -> list[Adversarial]:
        distance, prover = float(self._distance(original, x)), self._prover
        close = 0 < distance <= self._epsilon * (1 + 1e-9)
        if not close or not prover.breaks(conclusion, x) or prover.breaks(conclusion, original):
            return []
        y, outputs = self._network.replay(self._schema.to_network(x)), self._subject.outputs
        prediction = int(outputs.predict(y[None])[0]) if isinstance(conclusion, int) else None
        if prediction == conclusion:  # A tie.
            return []
        source = source or ("uncovered" if rule is None else "edge")
        y = self._schema.from_network("output", y)
        return [Adversarial(name, original, x, conclusion, y, prediction, distance, rule, source)]

    def _boundary(self, surface: Surface, near: Array, far: Array) -> tuple[Array, Array]:
        """Bisect, keeping `far` where the conclusion fails by the margin."""
        for _ in range(HALVINGS):
            middle = snapped((near + far) / 2, self.ends, self._schema)
            fails = (surface.excess(self._schema.to_network(middle)) < -self._prover.margin)[
                :, None
            ]
            near, far = np.where(fails, near, middle), np.where(fails, middle, far)
        return near, far

    def _distance(self, a: Array, b: Array) -> Array:
        return np.asarray((abs(a - b) / self._widths.clip(1e-300)).max(-1))
