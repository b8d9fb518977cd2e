"""Prove a tree's candidates, with more conditions where they fail as they are."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from layerproof.rules._prover import Finding
from layerproof.rules._rule import Array, Condition, Conditions, to_step
from layerproof.rules._search.cover import Candidate, as_mask, choose
from layerproof.rules._search.task import Task, in_parallel, matching

QUICK_SECONDS = 0.3


def try_quickly(task: Task, leaves: list[Candidate], deadline: float) -> None:
    """On the layers after theirs alone. A leaf that is proved is a very short rule."""
    for leaf in leaves:
        for conditions in _stronger(task, leaf):
            if (left := min(deadline - time.monotonic(), QUICK_SECONDS)) < 0:
                return
            if task.prover.on_tail(conditions, leaf.conclusion, left).status == "unsat":
                task.found.append(task.candidate(conditions, leaf.conclusion))
                break


def settle(task: Task, leaves: list[Candidate], deadline: float) -> list[Array]:
    """Decide, on the whole network, the leaves that add most. Returns the witnesses."""
    proved = choose(task.proved(), task.max_rules)
    leaves = choose(leaves, task.max_rules - len(proved), proved)
    seconds = (deadline - time.monotonic()) * min(task.workers.count, 2) / (2 * len(leaves) + 2)

    def decide(leaf: Candidate, deadline: float) -> list[tuple[Conditions, Finding]]:
        findings = []
        for conditions in _stronger(task, leaf):
            left = min(seconds, deadline - time.monotonic())
            findings.append((conditions, _attacked(task, conditions, leaf)))
            if findings[-1][1].status == "unknown" and left > 0:
                findings[-1] = conditions, task.prover.decide(conditions, leaf.conclusion, left)
            if findings[-1][1].status == "proved" or left < 0:
                break
        return findings

    witnesses = []
    for at, findings in in_parallel(decide, leaves, task.workers, deadline):
        leaf, (conditions, last), (_, first) = leaves[at], findings[-1], findings[0]
        if last.status == "proved":
            task.found.append(task.candidate(conditions, leaf.conclusion))
        if first.status != "unknown":
            task.found.remove(leaf)
        if first.status == "refuted":
            task.found.append(replace(leaf, status="refuted", witness=first.witness))
        witnesses += [np.array(finding.witness) for _, finding in findings if finding.witness]
    return witnesses


def _attacked(task: Task, conditions: Conditions, leaf: Candidate) -> Finding:
    """A row of the data may already break the rule."""
    table = task.table
    x = table.values if not task.prover.subject.depth else table.x
    if x is not None and len(x) == len(table):
        for row in np.flatnonzero(matching(table, conditions) & ~task.having[leaf.conclusion])[:3]:
            finding = task.prover.refutation(conditions, leaf.conclusion, x[row].astype(np.float64))
            if finding.status == "refuted":
                return finding
    return Finding("unknown")


def _stronger(task: Task, leaf: Candidate) -> Iterator[Conditions]:
    """The leaf; with every neuron on which its rows agree; and with their range as well.

    A neuron that is only just on may leave a tie, so each is also tried clearly on.
    """
    yield leaf.conditions
    values = task.table.values[as_mask(leaf.rows, len(task.table))]
    neurons, low, high = task.table.neurons, values.min(0), values.max(0)
    if task.prover.subject.depth:
        agreed = [Condition.on(n, "<=", 0) for n in neurons[high <= 0]]
        agreed += [Condition.on(n, ">", 0) for n in neurons[low > 0]]
        pattern = tuple(sorted(dict.fromkeys((*leaf.conditions, *agreed)), key=lambda c: c.neurons))
        if pattern != leaf.conditions:
            yield pattern
        clearly = to_step(100 * task.prover.margin, 100 * task.prover.margin)
        on = {c for c in pattern if (c.relation, c.bound) == (">", 0)}
        if on:
            yield tuple(replace(c, bound=clearly) if c in on else c for c in pattern)
    bounds = []
    for neuron, least, most in zip(neurons, low, high, strict=True):
        step = max(most - least, abs(most) / 100) / 100
        if least > 0 or not task.prover.subject.depth:
            bounds.append(Condition.on(neuron, ">=", to_step(least, step, math.floor)))
        bounds.append(Condition.on(neuron, "<=", to_step(most, step, math.ceil)))
    yield tuple(bounds)
