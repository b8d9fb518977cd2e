"""Decide stored rules again, trusting nothing that their file says about them."""

import math
import time
from dataclasses import replace

import numpy as np

from layerproof.data import Progress
from layerproof.errors import QueryError
from layerproof.parallel import Workers
from layerproof.rules._file import Record
from layerproof.rules._goal import JUDGED
from layerproof.rules._margin import rounding_margin
from layerproof.rules._prover import Finding, Prover
from layerproof.rules._region import sample
from layerproof.rules._rule import Array, Conclusion, Inequalities, Rule
from layerproof.rules._search.atlas import Atlas
from layerproof.rules._search.boxes import MAX_INPUTS
from layerproof.rules._search.task import in_parallel
from layerproof.rules._subject import Subject

SAMPLE_VALUES = 1 << 21
EMPTY_SECONDS = 2.0


def recheck(
    subject: Subject, record: Record, timeout: float, workers: Workers, progress: Progress
) -> Record:
    network, region, schema = subject.network, record.region, subject.schema
    assert region is not None
    if any(rule.conclusion in JUDGED for rule in record.rules):
        raise QueryError("whether a prediction is right can be likely, but never proved")
    # The stored margin also covers the data, and this one what the file may have left out.
    margin = rounding_margin(network, region, schema, None)
    prover = Prover(subject, region, max(margin, record.margin or 0))
    widest = max([network.input_size, *(layer.pre.size for layer in network.layers)])
    x = sample(region.ends, schema, SAMPLE_VALUES // widest, np.random.default_rng(0), 0.1)
    values, y = subject.exactly(x)
    atlases: dict[Conclusion, Atlas] = {}

    def decide(rule: Rule, _: float) -> Finding:
        met, deadline = Inequalities.of(rule.conditions).hold(values), time.monotonic() + timeout
        suspects = [*x[met & ~subject.outputs.have(rule.conclusion, y)][:3]]
        if rule.witness and len(rule.witness) == network.input_size:
            suspects.append(np.array(rule.witness))
        for suspect in suspects:
            if (finding := prover.refutation(rule.conditions, rule.conclusion, suspect)).witness:
                return finding
        unseen = not (met.any() or rule.support)
        if unseen and prover.is_empty(rule.conditions, min(timeout / 2, EMPTY_SECONDS)):
            return Finding("empty")
        if (box := _box(prover, rule)) is not None:
            atlas = atlases.setdefault(rule.conclusion, Atlas(prover, rule.conclusion, workers))
            outcome = atlas.prove(box, deadline, retries=math.inf)
            if outcome.proved:
                return Finding("proved")
            for witness in outcome.witnesses:
                if (
                    finding := prover.refutation(rule.conditions, rule.conclusion, witness)
                ).witness:
                    return finding
        return prover.decide(rule.conditions, rule.conclusion, deadline - time.monotonic())

    rules = list(record.rules)
    # Boxes share their pieces, which are what runs in parallel.
    in_turn = not subject.depth and subject.setup.width <= MAX_INPUTS
    for done, (at, finding) in enumerate(
        in_parallel(decide, rules, Workers(1) if in_turn else workers, math.inf)
    ):
        likely = finding.status == "unknown" and rules[at].status == "likely"
        rules[at] = replace(
            rules[at], status="likely" if likely else finding.status, witness=finding.witness
        )
        progress("Proving rules", done + 1, len(rules))
    same = [rule.status for rule in rules] == [rule.status for rule in record.rules]
    stale = {} if same else {"coverage": None, "proved_coverage": None}
    return record.model_copy(
        update={"rules": tuple(rules), "margin": prover.margin, "notes": (), **stale}
    )


def _box(prover: Prover, rule: Rule) -> Array | None:
    """A closed box that holds the rule's inputs, if each condition is a bound on one of few."""
    box = prover.region.ends.copy()
    if prover.subject.depth or box.shape[1] > MAX_INPUTS:
        return None
    for condition in rule.conditions:
        if condition.weights != (1,):
            return None
        side, best = (1, min) if condition.relation == "<=" else (0, max)
        box[side, condition.neurons[0]] = best(box[side, condition.neurons[0]], condition.bound)
    return box if (box[0] <= box[1]).all() else None
