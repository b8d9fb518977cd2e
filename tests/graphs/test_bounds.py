"""The proof's bounds must reach the most extreme output that any of many real graphs has."""

import time
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from graphs import zoo

from layerproof.graphs._logic import formula as logic
from layerproof.graphs._logic.evaluate import Evaluator
from layerproof.graphs._logic.language import parse
from layerproof.graphs._logic.plain import Grounding
from layerproof.graphs._logic.text import write
from layerproof.graphs._proof.cells import Cells
from layerproof.graphs._proof.decide import Search
from layerproof.graphs._proof.dissect import dissect
from layerproof.graphs._proof.shapes import shapes
from layerproof.graphs._sampling import random_graphs
from layerproof.graphs._subject import open_subject

AGGREGATIONS = ("sum", "mean", "max", "min")


def case(seed, layers, pooled=False):
    """A model's program, a domain with a small degree, and the model's run on graphs within it."""
    random, mixed = np.random.default_rng(seed), seed % 3 == 2
    kind = ("custom", "gine")[seed % 2] if mixed else ("custom", "sage", "gin")[seed // 3 % 3]
    aggrs = [AGGREGATIONS[seed % 4], *random.choice(AGGREGATIONS, layers - 1).tolist()]
    pool = ("sum", "mean", "max")[seed % 3] if pooled else None
    model = zoo.Stack(kind, aggrs, 1 + mixed, int(mixed), 3, 1, pool, seed)
    subject = open_subject(model, None, zoo.MIXED if mixed else zoo.FLAG)
    domain = replace(
        subject.domain,
        directed=bool(random.integers(2)),
        max_degree=int(random.integers(1, 4)),
        max_nodes=3 if pooled else None,
    )
    graphs = random_graphs(domain, 600, random)
    graphs = graphs.take(np.flatnonzero(domain.contains(graphs)))
    run = Evaluator(graphs, domain.head, subject.model.predict(graphs))
    return dissect(subject.model), domain, run, random, mixed


@pytest.mark.parametrize("seed", range(8))
def test_every_real_message_lies_in_a_cell(seed):
    program, domain, run, random, mixed = case(seed, 2 + seed % 2)
    graphs, (source, target) = run.graphs, run.graphs.edge_index
    states = np.pad(graphs.x.astype(float), [(0, 0), (0, program.state - graphs.x.shape[1])])
    sent = {}
    for step in program.aggregations:
        sent[step] = program.stages[step](
            np.hstack([states[target], states[source], graphs.edge_attr])
        )
        for node in np.unique(target):
            states[node, program.slots[step]] = getattr(np, step.kind)(
                sent[step][target == node], 0
            )
    for _ in range(6):
        body = zoo.condition(random, mixed, "neighbour", 1)
        formula = parse(f"self.on = {random.integers(2)} and all({body}) => true", domain)[0]
        cells, edges = Cells(program, domain, logic.TRUE), run.holds(formula)[target]
        for shape in shapes(formula, domain):
            found = cells.unnamed(shape, 0, program.aggregations)
            for step, box in found.messages.items():
                real = sent[step][edges][:, None]
                inside = (box.lower - 1e-9 <= real) & (real <= box.upper + 1e-9)
                assert inside.all(2).any(1).all(), write(formula, domain)


@pytest.mark.parametrize("seed", range(8))
def test_the_extreme_outputs_are_within_reach(seed):
    pooled = seed % 5 == 4
    program, domain, run, random, mixed = case(seed, 1 + seed // 4 % 2, pooled)
    for _ in range(3):
        text = zoo.condition(random, mixed, *(("graph", 2, ()) if pooled else ("self",)))
        premise = parse(f"{text} => true", domain)[0]
        if not len(y := run.outputs[run.holds(premise), 0]):
            continue
        for operator, end in ((">=", y.max() - 1e-4), ("<=", y.min() + 1e-4)):
            formula = logic.both(premise, logic.compare(logic.Output(0), operator, Fraction(end)))
            grounding = Grounding(domain, Fraction(0), None)
            search = Search(program, grounding, lambda _: None, time.monotonic() + 0.1)
            assert search(formula).answer != "none", write(formula, domain)
