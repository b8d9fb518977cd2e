"""Questions about one fixed small graph, put to the model unrolled over it."""

import itertools
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from layerproof.errors import ModelError
from layerproof.graphs._domain import Domain
from layerproof.graphs._graphs import Graphs
from layerproof.graphs._logic.formula import GRAPH, SELF, Formula, Output, Read
from layerproof.graphs._logic.plain import Grounding, as_query, with_one_hot
from layerproof.graphs._model import GraphModel
from layerproof.graphs._proof.condense import condensed
from layerproof.graphs._proof.purity import check_pure
from layerproof.graphs._proof.shapes import WHOLE, shapes
from layerproof.graphs._proof.unbatched import check_unbatched, same_networks
from layerproof.graphs._sampling import with_features
from layerproof.graphs._unroll import unrolled
from layerproof.network import Network
from layerproof.verify import Query, Result, inputs, outputs, verify

MAX_INPUTS, MAX_NODES, MAX_SHAPES, SAMPLES = 512, 10, 40, 64
FEW_NEURONS, FEW_INPUTS, TURN = 24, 12, 3.0


@dataclass(frozen=True)
class Structure:
    """A small graph without its features. For a node task, node 0 is the target."""

    nodes: int
    edges: tuple[tuple[int, int], ...]

    def with_features(self, domain: Domain, random: np.random.Generator) -> Graphs:
        return with_features(self.nodes, np.array(self.edges, int).reshape(-1, 2).T, domain, random)


def structures(formula: Formula, domain: Domain) -> Iterator[Structure]:
    """The smallest graphs on which the formula may hold: the named part of each of its shapes."""
    seen = set()
    for shape in itertools.islice(shapes(formula, domain), MAX_SHAPES):
        nodes, edges = shape.nodes, {edge: None for edge in shape.edges if edge[1] != WHOLE}
        for node, (fewest, _) in shape.others.items():
            added = range(nodes, nodes + min(fewest, MAX_NODES))
            nodes, edges = added.stop, edges | {(new, node): None for new in added if node != WHOLE}
        if not domain.directed:
            edges |= {(target, source): None for source, target in edges}
        if nodes <= MAX_NODES and (found := Structure(nodes, tuple(edges))) not in seen:
            seen.add(found)
            yield found


class Local:
    def __init__(self, model: GraphModel, domain: Domain) -> None:
        self.model, self.domain = model, domain
        self._networks: dict[Structure, tuple[Network, Fraction]] = {}

    def network(self, structure: Structure) -> tuple[Network, Fraction]:
        """With a margin for how far the model's own arithmetic strays from it."""
        if structure not in self._networks:
            random, node_task = np.random.default_rng(0), self.domain.head.task == "node"
            graphs = [structure.with_features(self.domain, random) for _ in range(SAMPLES)]
            x = np.array([np.concatenate([g.x, g.edge_attr], None) for g in graphs])
            if x.shape[1] > MAX_INPUTS:
                raise ModelError(
                    f"a substructure has {x.shape[1]} features in all; the limit is {MAX_INPUTS}"
                )
            network = self._unrolled(self.model, graphs[0])
            check_unbatched(
                self.model,
                graphs[0],
                lambda alone: same_networks([network], [self._unrolled(alone, graphs[0])]),
            )
            if network.ending:
                raise ModelError(f"its {network.ending} is not piecewise linear")
            theirs = self.model.predict(Graphs.union(graphs), ended=False)
            theirs = theirs[:: structure.nodes if node_task else 1]
            self._networks[structure] = network, margin(network(x), theirs, self.model.ending)
        return self._networks[structure]

    def _unrolled(self, model: GraphModel, graph: Graphs) -> Network:
        network = condensed(unrolled(model, graph, 0 if self.domain.head.task == "node" else None))
        check_pure(model, graph, any_edges=False, ignores_edges=self.domain.ignores_edges)
        return network

    def ask(
        self, formula: Formula, structure: Structure, side: int, deadline: float
    ) -> Graphs | bool:
        """Features with which the formula holds on the structure; False if none; True if unknown.

        With `side` 1 the outputs may be off by the margin, and with -1 they must clear it.
        """
        (network, room), domain, (width, edge_width) = (
            self.network(structure),
            self.domain,
            self.model.widths,
        )
        x, y, split = inputs(network), outputs(network), structure.nodes * width
        tables = [domain.nodes] * structure.nodes + [domain.edges] * len(structure.edges)

        def value(term: Read | Output) -> object:
            if isinstance(term, Output):
                return y[term.column]
            return x[
                split * term.edge + int(term.owner) * self.model.widths[term.edge] + term.column
            ]

        grounding = Grounding(
            domain, side * room, self.model.ending, (structure.nodes, structure.edges)
        )
        names = {SELF: 0} if domain.head.task == "node" else {GRAPH: WHOLE}
        query = as_query(grounding(formula, names), value)  # type: ignore[arg-type]
        lower, upper, whole = (
            np.concatenate([getattr(t, key) for t in tables]) for key in ("lower", "upper", "whole")
        )
        query &= x.between(lower, upper)
        for table, start in zip(
            tables, itertools.accumulate(map(len, tables), initial=0), strict=False
        ):
            query = with_one_hot(query, x, table, start)
        if whole.any():
            query = query.with_integers(x[np.flatnonzero(whole)])
        free = whole[lower < upper]
        result = solve(network, query, int((~free).sum()), int(free.sum()), deadline)
        if result.witness is None:
            return result.status != "unsat"
        found = result.witness.inputs.ravel()
        edges = found[split:].reshape(len(structure.edges), edge_width)
        return Graphs.single(found[:split].reshape(-1, width), np.array(structure.edges).T, edges)


def solve(network: Network, query: Query, reals: int, wholes: int, deadline: float) -> Result:
    """For a query with this many free inputs of each kind.

    Halving real inputs is hopeless against a narrow tolerance, and splitting neurons is slow on
    whole inputs. So the likelier way gets a short turn, then the other, then the first again.
    """
    few = sum(layer.pre.size for layer in network.layers) <= FEW_NEURONS
    by_inputs = wholes > reals or (not few and reals <= FEW_INPUTS)
    first, second = ("inputs", "neurons") if by_inputs else ("neurons", "inputs")
    for strategy, seconds in ((first, TURN), (second, TURN), (first, math.inf)):
        left = max(deadline - time.monotonic(), 0)
        result = verify(network, query, min(left, seconds), strategy=strategy)
        if result.status != "timed-out" or left <= seconds:
            break
    return result


def margin(ours: np.ndarray, theirs: np.ndarray, ending: str | None) -> Fraction:
    """Eight times the model's largest rounding error, and some for a softmax to work with."""
    size, gap = np.abs(ours).max(initial=0), np.abs(ours - theirs).max(initial=0)
    if not gap <= 1e-3 * (1 + size):
        raise ModelError(f"its own arithmetic differs from real arithmetic by {gap:.3g}")
    return Fraction(f"{8 * gap + 2.0**-20 * size + 1e-5 * bool(ending):.1e}")
