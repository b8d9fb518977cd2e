"""Cover a hidden layer's points with carved polytopes, in rounds on all cores."""

import math
import time
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from layerproof.rules._rule import Array, Conclusion
from layerproof.rules._search.carve import Carving, Style
from layerproof.rules._search.cover import Candidate, as_mask, choose, covered_by
from layerproof.rules._search.task import Task, in_parallel
from layerproof.rules._surface import Surface

MAX_WIDTH = 512
MAX_POINTS, MIN_POINTS, SHRINK = 3000, 12, 8
SEEDS, SAMPLE = 32, 2000
ROUND_SECONDS, MAX_TRIES = 5.0, 8
"""How long a round should take, and how many carvings one place in the list may get."""
PATIENCE = (1.5, 6.0)
"""The fewest and the most seconds that one carving is given."""
MAX_FAILURES = 3
"""Rounds in a row that add nothing."""


@dataclass(frozen=True)
class Job:
    conclusion: Conclusion
    size: int
    seed: int


class Polytopes:
    def __init__(self, task: Task) -> None:
        assert task.prover.tail is not None
        self._task, values = task, task.table.values
        goals = {c: task.prover.goal(c) for c, rows in task.having.items() if rows.any()}
        self._surfaces = {c: Surface(task.prover.tail, goal) for c, goal in goals.items()}
        self._spread = values[:20_000].std(0) + 1e-3 * task.prover.reach[1].clip(None, values.max())
        self._expected = {c: float(task.having[c].sum()) for c in goals}
        self._open: dict[Conclusion, NDArray[np.intp]] = {}

    def run(self, deadline: float) -> None:
        """The list grows at the pace that fills it by the deadline. The best of each round join."""
        task, seconds, failures, places = self._task, 1.0, 0, 0.0
        chosen: list[Candidate] = []
        self._patience = float(np.clip((deadline - time.monotonic()) / task.max_rules, *PATIENCE))
        while places < task.max_rules and failures < MAX_FAILURES:
            start, covered = time.monotonic(), covered_by(chosen)
            count = task.workers.count * int(
                np.clip(ROUND_SECONDS / seconds, 2, 4 + len(chosen) // 4)
            )
            if start > deadline or not (jobs := self._jobs(count, covered)):
                return
            gains: dict[Conclusion, list[int]] = {job.conclusion: [0] for job in jobs}
            for _, found in in_parallel(self._carve, jobs, task.workers, deadline):
                if found is not None:
                    task.found.append(found)
                    gain = found.rows & ~covered.get(found.conclusion, 0)
                    gains[found.conclusion].append(gain.bit_count())
            for conclusion, own in gains.items():
                old, best = self._expected[conclusion], max(own)
                self._expected[conclusion] = (best + min(old, 2 * best)) / 2 if best else old / 4
            failures = 0 if any(map(any, gains.values())) else failures + 1
            spent = time.monotonic() - start
            seconds = spent * task.workers.count / len(jobs)
            pace = (task.max_rules - places) * spent / max(deadline - start, spent)
            places = min(places + max(pace, len(jobs) / MAX_TRIES), len(chosen) + len(jobs))
            chosen = choose(task.proved(), min(int(places), task.max_rules))
            task.progress("Proving rules", len(chosen), task.max_rules)

    def _jobs(self, count: int, covered: dict[Conclusion, int]) -> list[Job]:
        """Mostly for the conclusions that have lately gained most, and some for those with none."""
        task, random = self._task, self._task.random
        rows = {
            c: task.having[c] & ~as_mask(covered.get(c, 0), len(task.table)) for c in self._surfaces
        }
        self._open = {c: np.flatnonzero(own) for c, own in rows.items() if own.any()}
        if not self._open:
            return []
        hopes = {c: min(self._expected[c], len(own)) for c, own in self._open.items()}
        served = covered_by(task.proved())
        conclusions = sorted(hopes.keys() - served.keys(), key=lambda c: -hopes[c])[: count // 2]
        weights = (np.array(list(hopes.values())) / max(hopes.values())) ** 2
        drawn = random.choice(len(hopes), count - len(conclusions), p=weights / weights.sum())
        conclusions += [list(hopes)[at] for at in drawn]
        sizes = [math.ceil(hopes[c] * 2 ** random.uniform(0, 2.5)) for c in conclusions]
        seeds = random.integers(2**32, size=len(sizes)).tolist()
        return list(map(Job, conclusions, sizes, seeds))

    def _carve(self, job: Job, deadline: float) -> Candidate | None:
        """From ever fewer points, until it works."""
        random, surface = np.random.default_rng(job.seed), self._surfaces[job.conclusion]
        style = Style(slack=10 ** random.uniform(-1.7, -0.9), least_gain=random.uniform(0.08, 0.2))
        job = replace(job, size=min(job.size, len(self._open[job.conclusion])))
        while True:
            points = self._neighbourhood(job, random)
            carving = Carving(self._task.prover, surface, points, self._spread, style, random)
            if (
                conditions := carving.run(
                    job.conclusion, min(deadline, time.monotonic() + self._patience)
                )
            ) is not None:
                return self._task.candidate(conditions, job.conclusion)
            if job.size <= MIN_POINTS or time.monotonic() > deadline:
                return None
            job = replace(job, size=job.size // SHRINK)

    def _neighbourhood(self, job: Job, random: np.random.Generator) -> Array:
        """Uncovered points that lie close together, for how far they are from failing."""
        rows, size = self._open[job.conclusion], max(job.size, MIN_POINTS)
        drawn = random.permutation(rows)[: max(1, len(rows) * MAX_POINTS // size)]
        points: Array = self._task.table.values[drawn].astype(np.float64)
        surface = self._surfaces[job.conclusion]
        if (share := size / len(rows)) >= 1:
            return points[:MAX_POINTS]
        run = surface.run(points[:SAMPLE])
        scaled = (points * abs(surface.slope(run)).mean(0)).astype(np.float32)
        norms, excess = (scaled**2).sum(1), surface.by_case(run).min(1).clip(1e-30)
        seeds = slice(min(SEEDS, len(excess)))
        squares = (
            norms[seeds, None] + norms[:SAMPLE] - 2 * scaled[seeds] @ scaled[:SAMPLE].T
        ).clip(0)
        count = min(len(excess), max(3, int(share * len(excess) / 2)))
        near = squares.argpartition(count - 1, 1)[:, :count]
        radii = np.sqrt(np.take_along_axis(squares, near, 1)).mean(1)
        seed = scaled[(radii / excess[near].mean(1)).argmin()]
        count = math.ceil(share * len(points))
        return points.take(np.sort((norms - 2 * scaled @ seed).argpartition(count - 1)[:count]), 0)
