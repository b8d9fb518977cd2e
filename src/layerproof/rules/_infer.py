"""`infer_rules`: mine candidates, prove what can be, and measure the best on held-out rows."""

import time
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerproof.errors import QueryError
from layerproof.parallel import Workers, one_blas_thread
from layerproof.rules._file import Record
from layerproof.rules._gather import Gathered, gather
from layerproof.rules._goal import JUDGED
from layerproof.rules._margin import rounding_margin
from layerproof.rules._measure import measured
from layerproof.rules._options import TREES, InferOptions, open_workers
from layerproof.rules._prover import Prover
from layerproof.rules._rule import Conclusion, Rule
from layerproof.rules._rules import Rules, canary
from layerproof.rules._search.cover import Candidate, choose
from layerproof.rules._search.leaves import mine
from layerproof.rules._search.plan import search
from layerproof.rules._search.task import Task
from layerproof.rules._table import Table

HELD_OUT, PROVING_HELD_OUT, MAX_HELD_OUT, MIN_ROWS = 0.3, 0.1, 40_000, 40
"""Shares of the rows: a proof needs none to vouch for it. With few rows, none are held out."""
TREE_WIDTH = 800
"""In a wider layer, a tree's leaves add mistakes to the peeled boxes, and few rows."""
PRECISION, ODDS = 0.99, 3
"""Asked of a rule on the outputs, and the gain in odds asked of one on right or wrong."""


def infer_rules(model: Any, data: Any = None, **options: Any) -> Rules:
    """Rules that a model follows, proved where that can be done within the budget.

    `model` is a `Network`, a torch module or a path. The options are those of `InferOptions`.
    Interrupted after the data is read, it returns what it has, with a note.
    """
    chosen = InferOptions.of(**options)
    with one_blas_thread(), open_workers(chosen.workers, chosen.ray) as workers:
        return _infer(model, data, chosen, workers)


def _infer(model: Any, data: Any, chosen: InferOptions, workers: Workers) -> Rules:
    deadline, random = time.monotonic() + chosen.budget, np.random.default_rng(chosen.seed)
    gathered = gather(model, data, chosen, random)
    subject, notes = gathered.subject, gathered.notes
    order = random.permutation(len(gathered.table))
    never_held_out = gathered.table.y[order[_held_out(len(order), HELD_OUT) :]]
    conclusions = subject.outputs.conclusions(chosen.post, never_held_out)
    prover = _prover(gathered, conclusions) if chosen.prove else None
    table, held_out = _split(gathered.table, PROVING_HELD_OUT if prover else HELD_OUT, order)
    having = {c: subject.outputs.have(c, table.y, table.labels) for c in conclusions}
    notes += [] if any(map(np.any, having.values())) else ["No row has the conclusion."]
    kinds: tuple[str, ...] = (chosen.tree,) if chosen.tree else _trees(table, subject.setup.layer)
    found: list[Candidate] = []
    deadline = max(deadline, time.monotonic() + chosen.budget / 2)
    try:
        if prover is None:
            precision = {c: chosen.precision or _precision(c, rows) for c, rows in having.items()}
            if not chosen.tree:
                kinds = (*(kinds if len(table.neurons) <= TREE_WIDTH else ()), "peeled")
            for fresh in mine(table, having, precision, kinds, chosen.max_rules, deadline, random):
                found += fresh
        else:
            task = Task(
                prover, table, having, chosen.max_rules, workers, random, chosen.progress, found
            )
            search(task, kinds, chosen.precision or 1.0, deadline)
        if not found and any(map(np.any, having.values())):
            notes.append("No rule was precise enough; give more rows, or a lower --precision.")
        return _finished(gathered, prover, _best(found, chosen.max_rules), held_out)
    except KeyboardInterrupt:
        notes.append("Interrupted: these are the rules that had been found by then.")
        return _finished(gathered, prover, _best(found, chosen.max_rules), held_out)


def _finished(
    gathered: Gathered, prover: Prover | None, rules: list[Rule], held_out: Table
) -> Rules:
    subject = gathered.subject
    record = Record(
        model=subject.setup,
        region=gathered.region,
        margin=prover.margin if prover else None,
        canary=canary(subject, gathered.region) if prover else (),
        columns=gathered.columns,
        classes=gathered.classes,
        notes=tuple(gathered.notes),
        **measured(rules, held_out, subject.outputs),
    )
    return Rules(subject, record)


def _prover(gathered: Gathered, conclusions: list[Conclusion]) -> Prover | None:
    subject, region, obstacle = gathered.subject, gathered.region, gathered.obstacle
    if not set(JUDGED).isdisjoint(conclusions):
        return None
    if subject.setup.provable and region is not None:
        margin = rounding_margin(subject.network, region, subject.schema, gathered.table.x)
        prover = Prover(subject, region, margin)
        try:
            for conclusion in conclusions:
                prover.goal(conclusion)
            if prover.tail is None or prover.reach is not None:
                return prover
        except QueryError as error:
            obstacle = str(error)
    gathered.notes.append(f"Nothing can be proved about {subject.setup.name}: {obstacle}.")
    return None


def _held_out(rows: int, share: float) -> int:
    return min(int(share * rows), MAX_HELD_OUT) if rows >= MIN_ROWS else 0


def _split(table: Table, share: float, order: NDArray[np.int64]) -> tuple[Table, Table]:
    count = _held_out(len(table), share)
    fitting = table.rows(order[count:])
    # Rules read a few columns of many rows.
    return replace(fitting, values=np.asfortranarray(fitting.values)), table.rows(order[:count])


def _trees(table: Table, layer: int | str) -> tuple[str, ...]:
    rectified = layer != "input" and table.values[:1000].min() == 0
    return TREES if rectified else ("values",)


def _precision(conclusion: Conclusion, having: NDArray[np.bool_]) -> float:
    share = float(having.mean())
    return ODDS * share / (ODDS * share + 1 - share) if conclusion in JUDGED else PRECISION


def _best(found: list[Candidate], limit: int) -> list[Rule]:
    """Proved rules first. The others only fill places that are left, with rows that are."""
    best: list[Candidate] = []
    for status in ("proved", "unknown", "refuted"):
        best += choose([c for c in found if c.status == status], limit - len(best), best)
    return [Rule(c.conditions, c.conclusion, c.status, witness=c.witness) for c in best]
