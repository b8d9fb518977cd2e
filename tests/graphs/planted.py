"""Questions whose answer is known to be yes, since they are read off a real graph."""

import time
from dataclasses import replace
from fractions import Fraction

import numpy as np
from graphs import zoo

from layerproof.graphs._logic import formula as logic
from layerproof.graphs._logic.language import parse
from layerproof.graphs._logic.plain import Grounding
from layerproof.graphs._logic.text import write
from layerproof.graphs._proof.decide import Search
from layerproof.graphs._proof.dissect import dissect
from layerproof.graphs._subject import open_subject

AGGREGATIONS = ("sum", "mean", "max", "min")


def trials(seed, count, seconds):
    """For a random model, each question and the search's answer, which must never be "none".

    The search is given no way to confirm a graph, so it goes on splitting its shapes.
    """
    random = np.random.default_rng(seed)
    mixed, pool = seed % 3 == 2, [None, None, None, "sum", None, "max", "mean"][seed % 7]
    kind = (
        ["custom", "gine"][seed % 2] if mixed else ["sage", "custom", "gin", "graph"][seed // 3 % 4]
    )
    aggrs = random.choice(AGGREGATIONS, 1 + (random.random() < 0.5)).tolist()
    model = zoo.Stack(kind, aggrs, 1 + mixed, int(mixed), 4, 1, pool, seed)
    subject = open_subject(model, None, zoo.MIXED if mixed else zoo.FLAG)
    program = dissect(subject.model)
    for _ in range(count):
        directed = random.random() < 0.6
        # The most extreme output among several graphs is the hardest for a bound to reach.
        graphs, sign = (
            [zoo.tangle(random, mixed, directed) for _ in range(12)],
            random.choice([-1, 1]),
        )
        data = max(graphs, key=lambda graph: (sign * zoo.run(model, graph)).max())
        degree = (
            int(np.bincount(data.edge_index[1], minlength=1).max())
            if random.random() < 0.8
            else None
        )
        nodes = data.num_nodes if pool and degree is not None else None
        domain = replace(subject.domain, directed=directed, max_degree=degree, max_nodes=nodes)
        node = int((sign * zoo.run(model, data)).argmax())
        parts = []
        for _ in range(random.integers(1, 5)):
            text = zoo.condition(random, mixed, *(("graph", 2, ()) if pool else ("self",)))
            part = parse(f"{text} => true", domain)[0]
            holds = zoo.truth(part, data, {} if pool else {"self": node})
            parts.append(part if holds else logic.negate(part))
        y = Fraction(f"{zoo.run(model, data)[node].item():.5f}")
        parts.append(replace(logic.compare(logic.Output(0), "=", y), tolerance=Fraction(1, 10_000)))
        search = Search(
            program,
            Grounding(domain, Fraction(0), None),
            lambda _: None,
            time.monotonic() + seconds,
        )
        yield (
            f"{kind} {aggrs} {pool}, {domain.summary}: {write(logic.both(*parts), domain)}",
            search(logic.both(*parts)),
        )
