"""Hold instances back from mining, and measure properties on them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from layerproof.errors import DataError
from layerproof.graphs._domain import Domain
from layerproof.graphs._graphs import Array, Graphs
from layerproof.graphs._logic.evaluate import Evaluator
from layerproof.graphs._model import GraphModel
from layerproof.graphs._properties import Agreement
from layerproof.graphs._property import Evidence, GraphProperty
from layerproof.rules import likely_bound

HELD_OUT = 0.3
FEW_GRAPHS, FEW_INSTANCES = 10, 10
MAX_INSTANCES = {"node": 12_000, "graph": 4000}
"""In each part."""


@dataclass(frozen=True)
class Part:
    run: Evaluator
    instances: Array


def split(model: GraphModel, domain: Domain, graphs: Graphs, seed: int) -> tuple[Part, Part]:
    """For mining, and held out: by graphs, or by nodes where there are only a few graphs."""
    random, head = np.random.default_rng(seed), domain.head
    by_nodes, most = head.task == "node" and len(graphs) < FEW_GRAPHS, MAX_INSTANCES[head.task]
    if (count := len(graphs.x) if by_nodes else len(graphs)) < FEW_INSTANCES:
        raise DataError(
            f"inference needs at least {FEW_INSTANCES} {head.task}s, and there are {count}"
        )

    def run(own: Graphs) -> Evaluator:
        if not np.isfinite(outputs := model.predict(own)).all():
            raise DataError(f"{model.name} gives NaN or infinity on some of these graphs")
        return Evaluator(own, head, outputs)

    halves = np.split(random.permutation(count), [count - round(HELD_OUT * count)])
    shared, parts = run(graphs) if by_nodes else None, []
    for half in halves:
        if shared:
            parts.append(Part(shared, np.sort(half[:most])))
            continue
        sizes = graphs.sizes[half] if head.task == "node" else np.ones(len(half))
        own = run(graphs.take(half[: max(FEW_GRAPHS, int((sizes.cumsum() <= most).sum()))]))
        parts.append(Part(own, np.sort(random.permutation(len(own.owners))[:most])))
    return parts[0], parts[1]


def measured(
    found: GraphProperty, held_out: Part, independent: bool, count: int, seed: int
) -> GraphProperty:
    """Matches within a graph depend on each other, so the bound takes one from each graph."""
    run, instances = held_out.run, np.random.default_rng(seed).permutation(held_out.instances)
    matches = instances[found.applies(run)[instances]]
    right = run.holds(found.claim)[matches]
    one_each = right[np.unique(run.owners[matches], return_index=True)[1]]
    bound = likely_bound(int(one_each.sum()), len(one_each), count) if independent else None
    return replace(
        found,
        evidence=Evidence(len(instances), len(matches), int(right.sum()), len(one_each), bound),
    )


def agreement(properties: Sequence[GraphProperty], held_out: Part) -> Agreement:
    run, instances = held_out.run, held_out.instances
    assert run.outputs is not None
    covered, right = np.zeros((2, len(run.owners)), bool)
    for found in reversed(properties):
        applies = found.applies(run)
        covered, right = covered | applies, np.where(applies, run.holds(found.claim), right)
    majority = np.bincount(run.head.classify(run.outputs[instances])).max() / len(instances)
    shares = (float(mask[instances].mean()) for mask in (covered, right))
    return Agreement(len(instances), *shares, None if run.head.regression else float(majority))  # type: ignore[call-arg]
