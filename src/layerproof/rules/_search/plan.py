"""Which searches run, in what order, and for what share of the time."""

import time
from dataclasses import replace

import numpy as np

from layerproof.rules._rule import Array
from layerproof.rules._search import boxes, polytopes
from layerproof.rules._search.cover import Candidate, as_mask, choose
from layerproof.rules._search.leaves import mine
from layerproof.rules._search.shorten import shortened
from layerproof.rules._search.strengthen import settle, try_quickly
from layerproof.rules._search.task import Having, Task, in_parallel
from layerproof.rules._table import Table

LEAVES, SEARCH, SHORTENING, SETTLING, CLOSING = 0.03, 0.85, 0.9, 0.7, 0.97
"""Each stage ends at this share of the time that is left when it starts."""
PASSES = 4
INSIDE = 200
RULE_SECONDS = 1.0
"""The least time for dropping one rule's conditions."""


def search(task: Task, kinds: tuple[str, ...], precision: float, deadline: float) -> None:
    """Adds to `task.found`."""

    def until(share: float) -> float:
        now = time.monotonic()
        return now + share * (deadline - now)

    prover, width = task.prover, task.prover.subject.setup.width
    deadline = until(CLOSING)
    leaves = _mined(task, task.table, task.having, kinds, precision)
    if prover.tail is not None:
        try_quickly(task, choose(leaves, task.max_rules), until(LEAVES))
        if width <= polytopes.MAX_WIDTH:
            polytopes.Polytopes(task).run(until(SEARCH))
    elif not prover.subject.depth and width <= boxes.MAX_INPUTS:
        boxes.Boxes(task).run(deadline)
    if prover.subject.depth:
        _shorten(task, task.proved(), until(SHORTENING))
    before = set(task.found)
    # Where there is room left, the leaves are decided, and their witnesses shape the next trees.
    witnesses: list[Array] = []
    for _ in range(PASSES):
        if not (fresh := settle(task, leaves, until(SETTLING))) or time.monotonic() > deadline:
            break
        witnesses += fresh
        leaves = _mined(task, *_with_witnesses(task, np.array(witnesses)), kinds, precision)
    _shorten(task, [c for c in task.proved() if c not in before], deadline)


def _mined(
    task: Task, table: Table, having: Having, kinds: tuple[str, ...], precision: float
) -> list[Candidate]:
    """One round of trees. Its leaves are listed as unknown until they are decided."""
    asked = dict.fromkeys(having, precision)
    own = (1 << len(task.table)) - 1
    known = {(c.conditions, c.conclusion) for c in task.found}
    leaves = []
    for fresh in mine(table, having, asked, kinds, task.max_rules, 0, task.random):
        for leaf in fresh:
            if (leaf.conditions, leaf.conclusion) not in known and leaf.rows & own:
                known.add((leaf.conditions, leaf.conclusion))
                leaves.append(replace(leaf, rows=leaf.rows & own))
                task.found.append(leaves[-1])
    return leaves


def _with_witnesses(task: Task, x: Array) -> tuple[Table, Having]:
    """Each is there many times, so that no tree's sample misses it."""
    subject, table = task.prover.subject, task.table
    x = np.repeat(x, max(5, len(table) // 10_000), 0)
    values, y = subject.exactly(x)
    values = values[:, table.neurons]
    having = {c: np.append(rows, subject.outputs.have(c, y)) for c, rows in task.having.items()}
    return Table(
        table.neurons, np.vstack([table.values, values]), np.vstack([table.y, y]), None, None
    ), having


def _shorten(task: Task, among: list[Candidate], deadline: float) -> None:
    """Those that made the list, the first of which matter most."""
    rules = [rule for rule in choose(task.proved(), task.max_rules) if rule in among]
    seconds = max(
        (deadline - time.monotonic()) * task.workers.count / (len(rules) + 1), RULE_SECONDS
    )

    def shorten(rule: Candidate, deadline: float) -> Candidate:
        rows = np.flatnonzero(as_mask(rule.rows, len(task.table)))[:INSIDE]
        inside = task.table.values[rows].astype(np.float64)
        conditions = shortened(
            task.prover,
            rule.conditions,
            rule.conclusion,
            inside,
            min(deadline, time.monotonic() + seconds),
        )
        return task.candidate(conditions, rule.conclusion)

    for done, (at, shorter) in enumerate(in_parallel(shorten, rules, task.workers, deadline)):
        task.found[task.found.index(rules[at])] = shorter
        task.progress("Dropping conditions", done + 1, len(rules))
