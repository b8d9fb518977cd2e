"""Rules as queries. A rule is `proved`, `refuted` or `empty` only by what is here."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np

from layerproof.errors import QueryError
from layerproof.network import Network
from layerproof.rules._goal import Goal
from layerproof.rules._region import Region, within
from layerproof.rules._rule import Array, Conclusion, Condition, Conditions, Inequalities, Status
from layerproof.rules._subject import Subject
from layerproof.verify import (
    Query,
    Result,
    Vector,
    after_relu,
    inputs,
    neuron_bounds,
    total,
    verify,
)

TAIL_SHARE = 0.7
"""Of a rule's time, for the layers after it alone."""


class Finding(NamedTuple):
    status: Status
    witness: tuple[float, ...] | None = None


@dataclass
class Prover:
    """Shows that a conclusion holds even if each output moves by `margin`."""

    subject: Subject
    region: Region
    margin: float

    def __post_init__(self) -> None:
        self._goals: dict[Conclusion, Goal] = {}

    @cached_property
    def bare(self) -> Network:
        """Without its ending. The region is within the range that it clips to."""
        return replace(self.subject.network, ending=None, original=None, input_range=None)

    @cached_property
    def tail(self) -> Network | None:
        """The layers after a hidden layer, unless something bypasses it."""
        return self.bare.after(self.subject.depth) if self.subject.depth else None

    @cached_property
    def box(self) -> Array:
        """(2, inputs): encloses the region, as the network takes its inputs."""
        ends = self.subject.schema.to_network(self.region.ends)
        means = abs(self.subject.schema.to_network(0 * ends))
        rounding = 2.0**-48 * (abs(ends) + means)
        return np.stack([ends[0] - rounding[0], ends[1] + rounding[1]])

    @cached_property
    def reach(self) -> Array:
        """(2, width): bounds on a hidden layer's values over the region."""
        return neuron_bounds(self.bare, *self.box)[self.subject.depth]

    @cached_property
    def inside(self) -> Query:
        return inputs(self.bare, self.subject.schema).between(*self.region.ends)

    def goal(self, conclusion: Conclusion) -> Goal:
        if conclusion not in self._goals:
            ending = self.subject.network.ending
            if ending and self.subject.network.input_dtype == np.float16:
                raise QueryError(f"float16 rounds a {ending} too coarsely; export it without")
            self._goals[conclusion] = self.subject.outputs.goal(conclusion, ending)
        return self._goals[conclusion]

    def premise(self, conditions: Iterable[Condition]) -> Query:
        """On the whole network."""
        layer, schema = self.subject.setup.layer, self.subject.schema
        values = (
            inputs(self.bare, schema) if layer == "input" else after_relu(self.bare, int(layer))
        )
        return all_of(conditions, values)

    def on_tail(self, conditions: Conditions, conclusion: Conclusion, seconds: float) -> Result:
        """unsat proves the rule. A witness is values of the layer, which no input need reach."""
        assert self.tail is not None
        query = self._tail_premise(self.tail, conditions) & self.goal(conclusion).query(self.margin)
        return verify(self.tail, query, max(seconds, 0))

    def _tail_premise(self, tail: Network, conditions: Conditions) -> Query:
        values = inputs(tail)
        return values.between(*self.reach) & all_of(conditions, values)

    def on_network(self, premise: Query, conclusion: Conclusion, seconds: float) -> Result:
        """unsat proves that the premise implies the conclusion."""
        query = self.inside & premise & self.goal(conclusion).query(self.margin)
        return verify(self.bare, query, max(seconds, 0))

    def decide(self, conditions: Conditions, conclusion: Conclusion, seconds: float) -> Finding:
        deadline = time.monotonic() + seconds
        tail = self.tail and self.on_tail(conditions, conclusion, TAIL_SHARE * seconds)
        if tail and tail.status == "unsat":
            return Finding("proved")
        premise = self.premise(conditions)
        result = self.on_network(premise, conclusion, deadline - time.monotonic())
        if result.status != "sat":
            return Finding("proved" if result.status == "unsat" else "unknown")
        found = self.refutation(conditions, conclusion, self.in_units(result))
        if found.status != "refuted":  # It may only have come within the margin.
            query = self.inside & premise & self.subject.outputs.failure(conclusion)
            result = verify(self.subject.network, query, max(deadline - time.monotonic(), 0))
            if result.status == "sat":
                found = self.refutation(conditions, conclusion, self.in_units(result))
        return found

    def is_empty(self, conditions: Conditions, seconds: float) -> bool:
        if self.tail is not None:
            query = self._tail_premise(self.tail, conditions)
            if verify(self.tail, query, max(seconds, 0) / 2).status == "unsat":
                return True
        query = self.inside & self.premise(conditions)
        return verify(self.bare, query, max(seconds, 0)).status == "unsat"

    def in_units(self, result: Result) -> Array:
        """A witness on the whole network, as the user would write it."""
        assert result.witness is not None
        x = np.array(list(result.witness.values.values())[: self.bare.input_size], np.float64)
        return x.clip(*self.region.ends)

    def breaks(self, conclusion: Conclusion, x: Array) -> bool:
        """Whether the conclusion fails when the user's own model runs on this input."""
        y = self.subject.network.replay(self.subject.schema.to_network(x))
        return bool(self.subject.outputs.goal(conclusion, None).fails(y[None])[0])

    def refutation(self, conditions: Conditions, conclusion: Conclusion, x: Array) -> Finding:
        schema, depth = self.subject.schema, self.subject.depth
        values = self.bare.sources(schema.to_network(x[None]))[depth] if depth else x[None]
        matches = within(x[None], self.region.ends, schema) & Inequalities.of(conditions).hold(
            values
        )
        if matches[0] and self.breaks(conclusion, x):
            return Finding("refuted", tuple(x.tolist()))
        return Finding("unknown")


def all_of(conditions: Iterable[Condition], values: Vector) -> Query:
    def query(condition: Condition) -> Query:
        terms = zip(condition.neurons, condition.weights, strict=True)
        left = total(values.element(neuron) * Fraction(weight) for neuron, weight in terms)
        if condition.relation == "<=":
            return left <= condition.bound
        return left > condition.bound if condition.relation == ">" else left >= condition.bound

    return Query.all(map(query, conditions))
