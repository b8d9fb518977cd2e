"""The box on a grid of round numbers that holds the most wanted points and no obstacle."""

import bisect
import functools
import math
import operator
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np

from layerproof.data import Schema
from layerproof.rules._region import Region, whole_inputs
from layerproof.rules._rule import Array, Condition, Conditions
from layerproof.rules._search.cover import as_bits

Faces: TypeAlias = list[int]
"""For each input its lower face and then its upper one, as steps inward from the region's."""

MAX_CELLS = 100
STRIDE = 8
"""A young box grows by at most this many cells at a time, so that it grows evenly."""


class Grid:
    """A whole input's edges lie between its values."""

    def __init__(self, region: Region, schema: Schema) -> None:
        self._whole = set(whole_inputs(schema))
        edges = [
            _edges(low, high, at in self._whole)
            for at, (low, high) in enumerate(region.ends.T.tolist())
        ]
        self.levels = [side for own in edges for side in (own, own[::-1])]
        """For each face, where it lies at each step."""

    def box(self, faces: Faces) -> Array:
        return (
            np.array([own[at] for own, at in zip(self.levels, faces, strict=True)]).reshape(-1, 2).T
        )

    def conditions(self, faces: Faces) -> Conditions:
        found = []
        for face, step in enumerate(faces):
            bound, (at, upper) = self.levels[face][step], divmod(face, 2)
            bound += (0.5 - upper) * (at in self._whole)
            found += [Condition.on(at, "<=" if upper else ">=", bound)] * (step > 0)
        return tuple(found)

    def cell(self, x: Array) -> Faces:
        faces = []
        for value, edges in zip(x.tolist(), self.levels[::2], strict=True):
            at = min(max(bisect.bisect_right(edges, value) - 1, 0), len(edges) - 2)
            faces += [at, len(edges) - 2 - at]
        return faces


class Marks:
    """Points or boxes, as the set that each face does not shut out at each of its steps."""

    def __init__(self, grid: Grid) -> None:
        self._grid, self.count = grid, 0
        self.sets = [[0] * len(levels) for levels in grid.levels]

    def add(self, lower: Array, upper: Array) -> None:
        for face, (levels, sets) in enumerate(zip(self._grid.levels, self.sets, strict=True)):
            values = np.ascontiguousarray((lower if face % 2 else upper)[:, face // 2])
            for step, level in enumerate(levels):
                sets[step] |= (
                    as_bits(values <= level if face % 2 else values >= level) << self.count
                )
        self.count += len(lower)

    def add_interiors(self, boxes: Iterable[Array]) -> None:
        """Boxes that another may touch."""
        if len(ends := np.array(list(boxes))):
            inset = 1e-6 * (ends[:, 1] - ends[:, 0])
            self.add(ends[:, 0] + inset, ends[:, 1] - inset)

    def inside(self, faces: Faces, but: int = -1) -> int:
        sets = (
            own[at]
            for face, (own, at) in enumerate(zip(self.sets, faces, strict=True))
            if face != but
        )
        return functools.reduce(operator.and_, sets)


class Planner:
    def __init__(
        self, grid: Grid, points: Marks, obstacles: Marks, random: np.random.Generator
    ) -> None:
        self._grid, self._points, self._obstacles, self._random = grid, points, obstacles, random

    def gain(self, faces: Faces, wanted: int) -> int:
        return (self._points.inside(faces) & wanted).bit_count()

    def from_seed(self, x: Array) -> Faces | None:
        faces = self._grid.cell(x)
        if self._obstacles.inside(faces):
            return None
        for _ in range(MAX_CELLS // STRIDE):
            faces = self._extended(faces, self._random.permutation(len(faces)).tolist(), STRIDE)
        return faces

    def repaired(self, faces: Faces, wanted: int) -> Faces | None:
        """Shut out the obstacles, each time by the step that loses least for each one."""
        while blocking := self._obstacles.inside(faces):
            held, options = self._points.inside(faces) & wanted, []
            for face, start in enumerate(faces):
                cells = len(self._grid.levels[face]) - 1 - start - faces[face ^ 1]
                for step in {start + min(int(1.6**k), cells - 1) for k in range(10)} - {start}:
                    gone = (blocking & ~self._obstacles.sets[face][step]).bit_count()
                    lost = (held & ~self._points.sets[face][step]).bit_count()
                    options.append((gone / (lost + 1), face, step))
            worth, face, step = max(options, default=(0, 0, 0))
            if not worth:
                return None
            faces = [*faces[:face], step, *faces[face + 1 :]]
        return self._extended(faces, self._random.permutation(len(faces)).tolist())

    def improved(self, faces: Faces, wanted: int, tries: int) -> Faces:
        """Pull a face or two in, and push the others out into the room that this makes."""
        best, random = self.gain(faces, wanted), self._random
        for _ in range(tries):
            trial, order = faces.copy(), random.permutation(len(faces)).tolist()
            for face in order[-1 - int(random.integers(2)) :]:
                cells = len(self._grid.levels[face]) - 1 - trial[face] - trial[face ^ 1]
                trial[face] += min(cells - 1, 1 + int(0.6 * cells * random.random() ** 3))
            if random.random() < 0.5:
                trial = self._extended(trial, order[:-1], 2)
            trial = self._extended(trial, order)
            if (gain := self.gain(trial, wanted)) >= best:
                faces, best = trial, gain
        return faces

    def _extended(self, faces: Faces, order: list[int], most: int = MAX_CELLS + 2) -> Faces:
        faces = faces.copy()
        for face in order:
            if faces[face]:
                beside, sets = self._obstacles.inside(faces, but=face), self._obstacles.sets[face]
                first = max(faces[face] - most, 0)
                faces[face] = bisect.bisect(
                    sets, False, first, faces[face], key=lambda s: not s & beside
                )
        return faces


def _edges(lower: float, upper: float, whole: bool) -> list[float]:
    """The ends, and between them the multiples of a step of 1, 2 or 5 times a power of ten."""
    lower, upper = (lower - 0.5, upper + 0.5) if whole else (lower, upper)
    if not upper - lower > 1e-12 * max(abs(lower), abs(upper), 1e-280):
        return [lower, upper]
    least = max((upper - lower) / MAX_CELLS, whole)
    power = math.floor(math.log10(least))
    digit = next(digit for digit in (1, 2, 5, 10) if digit * 10.0**power >= least)
    step = digit * 10.0**power
    counts = range(math.floor(lower / step), math.ceil(upper / step) + 1)
    ticks = (float(f"{count * digit}e{power}") - 0.5 * whole for count in counts)
    return [lower, *(tick for tick in ticks if lower + step / 4 < tick < upper - step / 4), upper]
