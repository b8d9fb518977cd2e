"""Iterative relaxation (Algorithm 1 of Gopinath et al. 2019), through layer 1 as well.

The algorithm drops whole layers from the last while the rest implies the conclusion, and then the
critical layer's neurons one by one. Dropping a neuron is harmless if any larger set of them is, so
one proof at the end vouches for every drop, and a known failing input for every neuron that stays.
So the algorithm is run against the failing inputs known so far, its result is put to the verifier,
and a witness joins those inputs for the next run. The outcome is that of asking at every step.
"""

import functools
import itertools
import math
import operator
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from layerproof.parallel import Workers
from layerproof.rules._explain.geometry import Neuron
from layerproof.rules._explain.known import Kept, Known
from layerproof.rules._prover import Prover
from layerproof.rules._rule import Array, Conclusion
from layerproof.rules._search.cover import as_bits
from layerproof.rules._search.task import in_parallel
from layerproof.verify import Query, Result, Vector, before_relu, inputs, verify

Answer: TypeAlias = Literal["valid", "invalid", "unknown"]

QUERY_SHARE, RETREAT_SHARE = 0.4, 0.04
"""Of the whole time: for one query, and for one after a query has timed out."""
ORDERS, AFFORDABLE = 64, 0.005
MAX_CUTS = 12
QUICK_SECONDS, PIECES = 0.15, 3
"""Before a query is cut up, and into how many pieces for each worker."""


class Relaxed(NamedTuple):
    kept: Kept
    answer: Answer
    minimal: bool


class Relaxer:
    def __init__(
        self,
        prover: Prover,
        conclusion: Conclusion,
        x: Array,
        timeout: float,
        workers: Workers,
        seed: int,
    ) -> None:
        self._prover, self._conclusion, self._workers = prover, conclusion, workers
        self._timeout, self._deadline = timeout, time.monotonic() + timeout
        self._random = np.random.default_rng(seed)
        self._known = Known(prover, conclusion, x, self._random)
        self._layers = self._known.layers
        self.touches = False
        """Whether the last valid pattern comes closer to failing than the margin."""

    def run(self) -> Relaxed:
        while (kept := self._relaxed()) is not None:
            answer = self._decide(kept, QUERY_SHARE)
            if answer == "valid":
                return Relaxed(kept, answer, True)
            if answer == "unknown":
                return self._retreat(kept)
        return Relaxed(self._layers > 0, "invalid", False)

    def premise(self, neurons: Iterable[Neuron], clearance: float = 0) -> Query:
        return _premise(neurons, functools.partial(before_relu, self._prover.bare), clearance)

    def pattern(self, kept: Kept) -> tuple[Neuron, ...]:
        return tuple(self._known.neurons[at] for at in np.flatnonzero(kept))

    def _relaxed(self) -> Kept | None:
        """The algorithm's result if the known failing inputs were all. None is its line 5.

        A proof takes as long as its region is large. So if the neurons' own order leaves a large
        one, other orders are tried, each of which also gives a minimal pattern.
        """
        differs = self._known.differs
        if not differs.any(1).all():
            return None
        first = self._layers[differs.argmax(1)] if len(differs) else self._layers[:0]
        critical = first.max(initial=0)
        own = np.flatnonzero(self._layers == critical)
        # For each neuron, the failing inputs that agree with x on it and on the layers before.
        agreeing = [as_bits(~column) for column in differs[first == critical][:, own].T]
        options = []
        for attempt in range(ORDERS):
            order = self._random.permutation(len(own)) if attempt else np.arange(len(own))
            kept: Kept = self._layers < critical
            kept[own[order[_needed([agreeing[at] for at in order])]]] = True
            options.append((self._known.effort(kept), attempt, kept))
            if options[-1][0] <= AFFORDABLE:
                break
        return min(options)[2]

    def _retreat(self, failed: Kept) -> Relaxed:
        """Ask at every step after all. Where a query times out, the neuron stays."""
        answer: Answer = "unknown"
        for critical in range(self._layers[failed].max(initial=1), self._layers.max(initial=0) + 1):
            if (answer := self._decide(kept := self._layers <= critical, RETREAT_SHARE)) == "valid":
                break
        else:
            return Relaxed(self._layers > 0, answer, False)
        minimal, touches = True, self.touches
        for at in np.flatnonzero(self._layers == critical):
            kept[at], neuron = False, self._known.neurons[at]
            # Only the inputs that the drop adds are in question.
            answer = self._decide(kept, RETREAT_SHARE, neuron._replace(on=not neuron.on))
            kept[at], minimal = answer != "valid", minimal and answer != "unknown"
            touches |= answer == "valid" and self.touches
        self.touches = touches
        return Relaxed(kept, "valid", minimal and bool(kept[self._layers == critical].any()))

    def _decide(self, kept: Kept, share: float, *more: Neuron) -> Answer:
        known, prover, conclusion = self._known, self._prover, self._conclusion
        deadline = min(self._deadline, time.monotonic() + share * self._timeout)
        neurons, self.touches = (*self.pattern(kept), *more), False
        if known.refutes(kept):
            return "invalid"
        if time.monotonic() >= deadline:
            return "unknown"
        known.attack(neurons)
        if known.refutes(kept):
            return "invalid"
        if self._holds_on_tail(kept, neurons, deadline):
            return "valid"
        if known.refutes(kept):
            return "invalid"
        premise = self.premise(neurons)
        result = self._on_network(premise, deadline)
        if result.witness and not prover.breaks(conclusion, prover.in_units(result)):
            query = prover.inside & premise & prover.subject.outputs.failure(conclusion)
            result = verify(prover.subject.network, query, max(deadline - time.monotonic(), 0))
            self.touches = True
        if result.witness is None:
            return "valid" if result.status == "unsat" else "unknown"
        known.add_witness(result.witness.inputs.ravel())
        return "invalid" if known.refutes(kept) else "unknown"

    def _on_network(self, premise: Query, deadline: float) -> Result:
        """A query that is not quick is cut into pieces for all cores, if its inputs are few."""
        prover, pieces = self._prover, self._known.pieces(PIECES * self._workers.count)
        shared = not self._workers.here and len(pieces) > 1
        seconds = min(deadline - time.monotonic(), QUICK_SECONDS if shared else math.inf)
        whole = prover.on_network(premise, self._conclusion, seconds)
        if not shared or whole.status != "timed-out":
            return whole

        def decide(piece: Array, deadline: float) -> Result:
            inside = inputs(prover.bare, prover.subject.schema).between(*piece)
            return prover.on_network(
                premise & inside, self._conclusion, deadline - time.monotonic()
            )

        proved = 0
        for _, result in in_parallel(decide, pieces, self._workers, deadline):
            if result.status != "unsat" or (proved := proved + 1) == len(pieces):
                return result
        return whole

    def _holds_on_tail(self, kept: Kept, neurons: Sequence[Neuron], deadline: float) -> bool:
        """After a narrow first layer, its few values are far quicker to split than the inputs."""
        if (narrow := self._known.narrow) is None:
            return False
        values, tail = inputs(narrow.tail), narrow.tail
        premise = _premise(neurons, lambda k: before_relu(tail, k - 1) if k > 1 else values, 0)
        failure = self._prover.goal(self._conclusion).query(self._prover.margin)
        for _ in range(MAX_CUTS):
            query = narrow.reachable(neurons) & premise & failure
            result = verify(tail, query, max(deadline - time.monotonic(), 0) / 2)
            if result.witness is None:
                return result.status == "unsat"
            if not self._known.follow(result.witness.inputs, neurons) or self._known.refutes(kept):
                break
        return False


def _needed(agreeing: Sequence[int]) -> list[int]:
    """The places of the neurons that cannot be dropped in their turn."""
    later = [*itertools.accumulate(reversed(agreeing), operator.and_, initial=-1)][::-1]
    needed, left = [], -1
    for at, own in enumerate(agreeing):
        if left & later[at + 1]:
            needed.append(at)
            left &= own
    return needed


def _premise(neurons: Iterable[Neuron], layer: Callable[[int], Vector], clearance: float) -> Query:
    layer = functools.cache(layer)
    values = ((layer(neuron.layer).element(neuron.position), neuron.on) for neuron in neurons)
    return Query.all(z > clearance if on else z <= 0 for z, on in values)
