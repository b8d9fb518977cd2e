"""Cover the inputs with proved boxes: plan one, attack it, prove it, and plan around failures."""

import time
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from layerproof.rules._region import sample
from layerproof.rules._rule import Array, Conclusion
from layerproof.rules._search.atlas import Atlas
from layerproof.rules._search.cover import Candidate, as_bits, as_mask, covered_by
from layerproof.rules._search.grid import Faces, Grid, Marks, Planner
from layerproof.rules._search.hunter import Hunter
from layerproof.rules._search.task import Task

MAX_INPUTS = 32
POINTS, OBSTACLES = 60_000, 40_000
SEEDS, SEED_TRIES, TRIES = 12, 25, 150
REVISIONS, WORTH_REVISING, REVISION_POINTS = 4, 1.03, 10
"""Passes over a full list, and the factor and the points by which a new box must be better."""
OWED = 5
"""The first rules of the rarer conclusions may take one part in this many of the time."""


@dataclass
class Prospect:
    """The work on one conclusion."""

    conclusion: Conclusion
    hunter: Hunter
    atlas: Atlas
    obstacles: Marks
    planner: Planner
    wanted: int
    """The uncovered points that have the conclusion."""
    plan: Faces | None = None
    gain: float = np.inf
    """Of the plan. Without one, more than any plan can have."""


class Boxes:
    def __init__(self, task: Task) -> None:
        self._task, self._prover, self._schema = task, task.prover, task.prover.subject.schema
        self._grid, self._x = Grid(task.prover.region, self._schema), task.table.values[:POINTS]
        self._points = Marks(self._grid)
        self._faces: dict[Candidate, Faces] = {}
        self._points.add(self._x, self._x)

    def run(self, deadline: float) -> None:
        """Rare conclusions go first, since each is owed a rule and small boxes are soon proved."""
        task = self._task
        conclusions = sorted(task.having, key=lambda conclusion: task.having[conclusion].sum())
        prospects = [self._prospect(c) for c in conclusions if task.having[c][:POINTS].any()]
        owed = prospects[:-1] if len(prospects) <= task.max_rules else []
        for prospect in owed:
            now = time.monotonic()
            self._add_rule(prospect, [prospect], now + (deadline - now) / (OWED * len(prospects)))
        while (count := len(task.proved())) < task.max_rules and time.monotonic() < deadline:
            task.progress("Proving rules", count, task.max_rules)
            best = max(prospects, key=lambda prospect: prospect.gain, default=None)
            if best is None or not best.gain:
                return
            self._add_rule(best, prospects, deadline)
        by_conclusion = {prospect.conclusion: prospect for prospect in prospects}
        for _ in range(REVISIONS):
            rules = task.proved()[::-1]
            if not sum(self._revise(by_conclusion[r.conclusion], r, deadline) for r in rules):
                return

    def _revise(self, own: Prospect, rule: Candidate, deadline: float) -> bool:
        """Replace a rule, if a box can be proved that adds more to the others."""
        task = self._task
        if time.monotonic() > deadline:
            return False
        others = covered_by(other for other in task.proved() if other is not rule)
        own.wanted = as_bits(task.having[own.conclusion][:POINTS]) & ~others.get(own.conclusion, 0)
        least = WORTH_REVISING * (rule.rows & own.wanted).bit_count() + REVISION_POINTS
        own.gain, count = np.inf, len(task.found)
        self._plan(own, self._faces[rule])
        self._add_rule(own, [replace(own, gain=least)], deadline)
        if len(task.found) > count:
            task.found.remove(
                min(
                    rule,
                    task.found[-1],
                    key=lambda r: (r.rows & ~others.get(own.conclusion, 0)).bit_count(),
                )
            )
        return rule not in task.found

    def _prospect(self, conclusion: Conclusion) -> Prospect:
        task, prover = self._task, self._prover
        hunter, obstacles = Hunter(prover, conclusion, task.random), Marks(self._grid)
        x = np.vstack(
            [self._x, sample(prover.region.ends, self._schema, OBSTACLES, task.random, 0.3)]
        )
        failing = x[hunter.excess(x) < 0][:OBSTACLES]
        obstacles.add(failing, failing)
        planner = Planner(self._grid, self._points, obstacles, task.random)
        atlas, wanted = Atlas(prover, conclusion, task.workers), task.having[conclusion][:POINTS]
        return Prospect(conclusion, hunter, atlas, obstacles, planner, as_bits(wanted))

    def _add_rule(self, own: Prospect, rivals: list[Prospect], deadline: float) -> None:
        """Work on its best box, until that is proved or another conclusion's promises more."""
        if own.plan is None:
            self._plan(own)
        while own.plan is not None and time.monotonic() < deadline:
            if own.gain < max(rival.gain for rival in rivals):
                return
            box = self._grid.box(own.plan)
            if not self._attack(own, box):
                outcome = own.atlas.prove(box, deadline, retries=1)
                if outcome.proved:
                    self._accept(own, own.plan)
                    return
                for witness in outcome.witnesses:
                    self._attack(own, box, witness)
                if time.monotonic() > deadline:
                    self._salvage(own, own.plan)
                    return
                own.obstacles.add_interiors(outcome.hard)
            self._plan(own, own.planner.repaired(own.plan, own.wanted))

    def _salvage(self, own: Prospect, faces: Faces) -> None:
        """Out of time, settle for the best box within what is proved."""
        unproved = Marks(self._grid)
        unproved.add_interiors(own.atlas.missing(self._grid.box([0] * len(faces)), least=0))
        planner = Planner(self._grid, self._points, unproved, self._task.random)
        part = planner.repaired(faces, own.wanted)
        if (
            part
            and planner.gain(part := planner.improved(part, own.wanted, SEED_TRIES), own.wanted)
            and not any(True for _ in own.atlas.missing(self._grid.box(part), least=0))
        ):
            self._accept(own, part)

    def _accept(self, own: Prospect, faces: Faces) -> None:
        task = self._task
        task.found.append(task.candidate(self._grid.conditions(faces), own.conclusion))
        self._faces[task.found[-1]] = faces
        own.wanted &= ~task.found[-1].rows
        own.plan = None

    def _plan(self, own: Prospect, faces: Faces | None = None) -> None:
        """Improve a box. Start afresh too if there is none, or if it has lost much of its worth."""
        planner, wanted = own.planner, own.wanted
        options = [] if faces is None else [planner.improved(faces, wanted, SEED_TRIES)]
        if not options or planner.gain(options[0], wanted) < 0.7 * own.gain:
            x = self._task.random.permutation(self._x[as_mask(wanted, len(self._x))])[: 8 * SEEDS]
            seeds = filter(None, map(planner.from_seed, x[own.hunter.excess(x) > 0]))
            options += [planner.improved(seed, wanted, SEED_TRIES) for seed in islice(seeds, SEEDS)]
            options.sort(key=lambda faces: -planner.gain(faces, wanted))
            options = [planner.improved(faces, wanted, TRIES) for faces in options[:2]]
        own.plan = max(options, key=lambda faces: planner.gain(faces, wanted), default=None)
        own.gain = 0 if own.plan is None else planner.gain(own.plan, wanted)

    def _attack(self, own: Prospect, box: Array, witness: Array | None = None) -> bool:
        """Add the failing points that are found in a box, with those around. Are there any?"""
        failing = own.hunter.find(box) if witness is None else witness[None]
        if len(failing):
            failing = own.hunter.spread(failing)
            own.obstacles.add(failing, failing)
        return bool(len(failing))
