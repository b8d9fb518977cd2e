"""`Proposer`: the steps from substructures to candidate properties."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from layerproof.graphs._domain import Domain
from layerproof.graphs._graphs import Array
from layerproof.graphs._logic import formula as logic
from layerproof.graphs._logic.evaluate import Evaluator
from layerproof.graphs._logic.formula import TRUE, Formula, Sum
from layerproof.graphs._mining import linear, regression, vocabulary
from layerproof.graphs._mining.conditions import Miner, Quantity, Rule
from layerproof.graphs._mining.local import sample, trees
from layerproof.graphs._mining.select import (
    NEARLY_ALL,
    cover,
    examples,
    is_conjecture,
    select,
    with_examples,
)
from layerproof.graphs._mining.survey import survey
from layerproof.graphs._mining.tidy import conjunction
from layerproof.graphs._model import GraphModel

TREES = (4, 8, 12, 16, 20, 24, 32, 32, 48, 48, 64, 64)
EXACT_TREES = (32, 64)
"""Their numbers of leaves."""
MAX_OUTPUTS, PASSES = 8, 3


@dataclass(frozen=True)
class Proposal:
    premise: Formula
    claim: Formula
    conjecture: bool
    """It has no exception among the instances that it was mined from, or hardly any."""


class Proposer:
    def __init__(
        self, model: GraphModel, domain: Domain, data: Evaluator, instances: Array, seed: int
    ) -> None:
        assert data.outputs is not None
        self.domain, self.seed, head = domain, seed, domain.head
        rows, outputs = dict.fromkeys(data.instances, instances), data.outputs[instances]
        classes = vocabulary.quartiles(outputs[:, 0]) if head.regression else head.classify(outputs)
        self.substructures, self.notes = survey(
            model, domain, data.graphs, instances, classes, seed
        )
        rooted = head.task == "node"
        nodes, edges = (
            vocabulary.telling_columns(
                domain.table(edge),
                *vocabulary.column_owners(data.graphs, instances, rooted, edge),
                classes,
            )
            for edge in (False, True)
        )
        # Among many features the few that were chosen do not decide the output on a substructure.
        narrow = max(model.widths) <= vocabulary.MAX_COLUMNS
        samples = [
            sample(tree, model, domain, data, rows, seed)
            for tree in trees(self.substructures)
            if narrow
        ]
        mined = [
            (found.tree, vocabulary.local_rules(found, domain, nodes, edges, seed))
            for found in samples
        ]
        self.laws: dict[int, list[regression.Law]] = {}
        for output in range(min(len(head.names), MAX_OUTPUTS) if head.regression else 0):
            small = [
                found for found in samples if found.tree.size <= 2 and rooted and model.batches
            ]
            laws = [law for found in small for law in regression.laws(found, model, output)]
            self.laws[output] = list(
                {law.value: law for law in sorted(laws, key=lambda law: law.tolerance)}.values()
            )
        self.patterns = list(vocabulary.patterns(domain, self.substructures))
        self.quantities: list[Quantity] = [
            *(found for laws in self.laws.values() for found in regression.boundaries(laws)),
            *vocabulary.basics(domain, nodes, edges),
            *vocabulary.surroundings(domain, mined),
        ]

    def likely(self, data: Evaluator, instances: Array, most: int) -> list[Proposal]:
        """Those that best predict the model at these instances, the most precise first."""
        assert data.outputs is not None
        rows = dict.fromkeys(data.instances, instances)
        miner = Miner(data, rows, self.domain, [*self.quantities, *self.patterns])
        least = max(2, len(instances) // 400)
        if self.domain.head.regression:
            found = [list(self._about(output, miner, least, exact=False)) for output in self.laws]
            return [proposal for own in found for proposal in own[: max(1, most // len(found))]][
                :most
            ]
        targets = self.domain.head.classify(data.outputs[instances])
        mined = miner.rules(targets, TREES, least, False, self.seed)
        # Trees on what the surest rules leave find what those rules hid.
        for turn in range(PASSES * (not all(map(is_conjecture, select(mined, targets, most))))):
            sure = select(mined, targets, most)[: turn * most // (PASSES + 1)]
            left = ~np.any([np.zeros(len(targets), bool), *(rule.mask for rule in sure)], 0)
            if left.sum() >= 10 * least:
                miner.add(self._tallies(miner, left))
                mined += miner.rules(
                    targets, TREES[::2], least, False, self.seed + (turn + 1) * len(TREES), left
                )
        single = [
            miner.rule([found], target, targets)
            for found in vocabulary.occurrences(self.patterns)
            for target in range(self.domain.head.classes)
        ]
        rules = with_examples(mined, examples(single, most), targets, most)
        return [self._proposal(rule, logic.Class(rule.target)) for rule in rules]

    def exact(self, data: Evaluator, counting: bool, most: int) -> list[Proposal]:
        """Those with no exception at any instance, in terms that a proof can follow."""
        assert data.outputs is not None
        rows = dict.fromkeys(data.instances, np.flatnonzero(np.isfinite(data.outputs).all(1)))
        stars = [pattern for pattern in self.patterns if isinstance(pattern, Sum)]
        miner = Miner(data, rows, self.domain, _provable([*self.quantities, *stars], counting))
        if self.domain.head.regression:
            return [
                found for output in self.laws for found in self._about(output, miner, 1, exact=True)
            ][:most]
        targets = self.domain.head.classify(data.outputs[rows[""]])
        rules = _covering(miner.rules(targets, EXACT_TREES, 1, True, self.seed), most)
        return [self._proposal(rule, logic.Class(rule.target)) for rule in rules]

    def _tallies(self, miner: Miner, among: Array) -> Iterator[Sum]:
        head = self.domain.head
        assert miner.run.outputs is not None
        outputs = miner.run.outputs[miner.rows[""]] * (-1 if head.lowest else 1)
        if len(head.names) == 1:
            outputs = np.column_stack([np.full(len(outputs), head.threshold), outputs])
        for own in range(
            head.classes == 2, min(head.classes, MAX_OUTPUTS) * (head.task == "graph")
        ):
            yield from linear.tallies(
                miner, outputs[:, own] - np.delete(outputs, own, 1).max(1), among
            )

    def _about(self, output: int, miner: Miner, least: int, exact: bool) -> Iterator[Proposal]:
        """Laws where they hold; where they mostly do not, a linear model and the output's side."""
        assert miner.run.outputs is not None
        explained = np.zeros(len(miner.rows[""]), bool)
        for law in self.laws[output]:
            equal, *bounds = regression.claims(law, output)
            for claim in bounds if not miner.mask([equal]).all() else ():
                if (share := miner.mask([claim]).mean()) >= (1 if exact else 0.97):
                    yield Proposal(TRUE, claim, share >= NEARLY_ALL)
            for rule in self._premises(miner, equal, least, exact):
                explained |= rule.mask
                yield self._proposal(rule, equal)
        if explained.mean() < 0.9 and not exact:
            y = miner.run.outputs[miner.rows[""], output]
            own = [law.value for law in self.laws[output] if logic.free(law.value) <= {logic.SELF}]
            if linear := regression.deviation(miner, y, output, own[0] if own else Sum()):
                yield Proposal(TRUE, linear, bool(miner.mask([linear]).all()))
            for claim in regression.sides(y, output):
                yield from (
                    self._proposal(rule, claim)
                    for rule in self._premises(miner, claim, least, False)
                )

    def _premises(self, miner: Miner, claim: Formula, least: int, exact: bool) -> list[Rule]:
        holds = miner.mask([claim])
        rules = miner.rules(holds.astype(np.int64), (2, 4, 16), least, exact, self.seed)
        good, gain = (
            [r for r in rules if r.target == 1 and r.merit >= 0.85],
            max(2, len(holds) // 30),
        )
        sure = _covering(list(filter(is_conjecture, good)), 3, gain)
        enough = sure and np.any([rule.mask for rule in sure], 0).sum() >= 0.9 * holds.sum()
        return sure if enough else _covering(good, 3, gain)

    def _proposal(self, rule: Rule, claim: Formula) -> Proposal:
        return Proposal(conjunction(rule.conditions), claim, is_conjecture(rule))


def _covering(rules: Sequence[Rule], most: int, least: int = 3) -> list[Rule]:
    return [
        rules[at] for at in cover([r.mask for r in rules], [r.cost for r in rules], most, least)
    ]


def _provable(quantities: Sequence[Quantity], counting: bool) -> Iterator[Quantity]:
    """Without `counting`, a count is only asked whether it is 0."""
    for quantity in quantities:
        term = quantity.terms[0][0] if isinstance(quantity, Sum) else None
        if not isinstance(term, logic.Total) or term.kind in ("max", "min"):
            yield quantity
        elif not isinstance(term.body, Sum):
            yield quantity if counting else logic.Count(term.at, term.body)
