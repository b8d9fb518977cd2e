"""`infer_graph_properties`: mine candidates, prove or refute them, and measure what is left."""

import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from layerproof.errors import DataError, LayerproofError
from layerproof.graphs._evidence import Part, agreement, measured, split
from layerproof.graphs._graphs import Array, Graphs
from layerproof.graphs._logic import formula as logic
from layerproof.graphs._logic.evaluate import Evaluator
from layerproof.graphs._mining.conditions import cost
from layerproof.graphs._mining.proposals import Proposal, Proposer
from layerproof.graphs._mining.select import COVERED, cover
from layerproof.graphs._mining.tidy import narrower
from layerproof.graphs._proof import Prover, Verdict
from layerproof.graphs._properties import GraphProperties
from layerproof.graphs._property import GraphProperty, Status
from layerproof.graphs._prove import deadline_after, limited
from layerproof.graphs._sampling import random_graphs
from layerproof.graphs._signature import Signature
from layerproof.graphs._subject import Device, SchemaSource, open_subject

Progress = Callable[[str, int, int | None], None]
ROUNDS, RANDOM_GRAPHS, LOCAL_SECONDS = 3, 2000, 1.0
GAPS = (Fraction(1, 200), Fraction(1, 25))
"""Shares of a real feature's range by which a threshold is moved, to get clear of a boundary."""
EXCEPTIONS = "it has exceptions among the graphs that it was mined from"
ELSEWHERE = "it fails on a graph that was constructed for the purpose"


def infer_graph_properties(
    gnn: Any,
    graphs: Any,
    *,
    task: str | None = None,
    schema: SchemaSource = None,
    regression: bool | None = None,
    max_properties: int = 20,
    max_degree: int | None = None,
    max_nodes: int | None = None,
    budget: float = 30.0,
    seed: int = 0,
    device: Device = None,
    progress: Progress | None = None,
) -> GraphProperties:
    """Properties of a PyG model, after GNN-Infer (Nguyen et al. 2022). Labels are not needed.

    `budget` is the seconds for all proofs. `task` and `regression` are found out if not given.
    `device` is where the model and the explainer run: by default CUDA, if there is one.
    """
    deadline_after(budget)
    if max_properties < 1 or graphs is None:
        raise LayerproofError("inference needs graphs, and max_properties of at least 1")
    tell: Progress = progress or (lambda *_: None)
    subject = open_subject(gnn, graphs, schema, task, regression, device)
    assert subject.graphs is not None
    model, domain = subject.model, limited(subject.domain, max_degree, max_nodes, None)
    if not (inside := domain.contains(subject.graphs)).any():
        raise DataError("none of the graphs is within max_degree and max_nodes")
    notes = [
        *subject.notes,
        *[f"{(~inside).sum()} graphs are beyond the limits, and were left out."]
        * (not inside.all()),
    ]
    mining, held_out = split(model, domain, subject.graphs.take(np.flatnonzero(inside)), seed)
    tell("Finding substructures", 0, 1)
    proposer = Proposer(model, domain, mining.run, mining.instances, seed)
    tell("Finding substructures", 1, 1)
    proposals = proposer.likely(mining.run, mining.instances, max_properties)
    trial = _Trial(Prover(model, domain, seed), mining, deadline_after(budget), tell)
    found = trial.settle(proposals, proposer, max_properties, seed)[:max_properties]
    independent = held_out.run is not mining.run
    found = [measured(each, held_out, independent, len(found), seed) for each in found]
    if not independent:
        notes.append(
            "With so few graphs, nodes were held out instead, so there are no confidence bounds."
        )
    if model.width == 1 and not domain.head.regression:
        notes.append(f"The class is 1 where the output is above {domain.head.threshold:g}.")
    summary = agreement(found, held_out)
    return GraphProperties(
        tuple(found),
        domain,
        model.name,
        subject.fingerprint,
        summary,
        (*notes, *proposer.notes),
        Signature.of(model, domain),
    )


def _subject(proposal: Proposal) -> object:
    """What its conclusion settles. All equations for one output settle the same."""
    parts = list(logic.walk(proposal.claim))
    equation = any(isinstance(part, logic.Compare) and part.tolerance for part in parts)
    return (
        {part for part in parts if isinstance(part, logic.Output)} if equation else proposal.claim
    )


class _Trial:
    """Shares the time for proofs among the proposals. Held-out instances play no part in it."""

    def __init__(self, prover: Prover, mining: Part, deadline: float, tell: Progress) -> None:
        self.prover, self.mining, self.deadline, self.tell = prover, mining, deadline, tell
        self.verdicts: dict[Proposal, Verdict] = {}
        self.witnesses: list[Graphs] = []

    def settle(
        self, proposals: list[Proposal], proposer: Proposer, most: int, seed: int
    ) -> list[GraphProperty]:
        """The proved ones, and then those of the others that still add something."""
        conjectures = [proposal for proposal in proposals if proposal.conjecture]
        run = self.mining.run
        share = float(np.mean(self._union(conjectures)))
        exact = share > 0.5
        # Real graphs are a sliver of all graphs, so what is only a trend among them is not held
        # to the others. A rule that a node-level model follows throughout is.
        universal = share >= COVERED and self.prover.domain.head.task == "node"
        self._attempt(conjectures, 0.4 if exact else 0.05)
        for _ in range(ROUNDS if exact and not isinstance(self.prover.program, str) else 0):
            if time.monotonic() > self.deadline:
                break
            # Real graphs have regularities of their own, which random ones and witnesses lack.
            counting = any(
                isinstance(p, logic.Count) and p.bound > (not p.most)
                for c in conjectures
                for p in logic.walk(c.premise)
            )
            run, known = self._widened(seed), len(self.witnesses)
            self._attempt(
                [each for each in proposer.exact(run, counting, most) if self._mask(each).any()],
                0.4,
            )
            if len(self.witnesses) == known:
                break
        proved = self._irredundant(
            [p for p, v in self.verdicts.items() if v.status == "proved"], run
        )
        rest = [p for p in proposals if p not in proved and self._adds(p, proved)]
        # A proved property makes way rather than leave instances without any.
        return [
            self._property(proposal, universal)
            for proposal in (*proved[: max(most - len(rest), 1)], *rest)
        ]

    def _attempt(self, proposals: Iterable[Proposal], share: float) -> None:
        for proposal in proposals:
            narrow = (narrower(proposal.premise, self.prover.domain, gap) for gap in GAPS)
            for premise in dict.fromkeys([proposal.premise, *narrow]):
                if (attempt := replace(proposal, premise=premise)) not in self.verdicts:
                    self.verdicts[attempt] = verdict = self.prover.prove(
                        premise, proposal.claim, self._turn(share), self.mining.run, bounding=True
                    )
                    self.witnesses += (
                        [verdict.counterexample.arrays] if verdict.counterexample else []
                    )
                    self.tell("Proving", len(self.verdicts), None)
                if self.verdicts[attempt].status == "proved" or time.monotonic() > self.deadline:
                    break

    def _turn(self, share: float) -> float:
        """When an attempt must end that gets this share of the time left."""
        return time.monotonic() + (self.deadline - time.monotonic()) * share

    def _widened(self, seed: int) -> Evaluator:
        domain, own = self.prover.domain, self.mining.run.graphs
        count = RANDOM_GRAPHS // (1 + (len(domain.nodes) + len(domain.edges)) // 64)
        drawn = random_graphs(
            domain, count if self.prover.model.batches else 200, np.random.default_rng(seed)
        )
        drawn = drawn if domain.directed or self._proved_directed() else drawn.mirrored()
        drawn = drawn.take(np.flatnonzero(replace(domain, directed=True).contains(drawn)))
        shared = len(self.mining.instances) < len(self.mining.run.owners) and len(own) < 10
        return self.prover.attack.evaluator(
            Graphs.union([drawn, *self.witnesses, *[own] * (not shared)])
        )

    def _proved_directed(self) -> bool:
        return all(
            verdict.domain.directed
            for verdict in self.verdicts.values()
            if verdict.status == "proved"
        )

    def _mask(self, proposal: Proposal) -> Array:
        return self.mining.run.holds(proposal.premise)[self.mining.instances]

    def _union(self, proposals: Iterable[Proposal]) -> Array:
        return np.asarray(
            np.any([np.zeros(len(self.mining.instances), bool), *map(self._mask, proposals)], 0)
        )

    def _irredundant(self, proved: list[Proposal], run: Evaluator) -> list[Proposal]:
        """For each conclusion, the most general premises. The best supported come first."""
        kept = []
        for claim in dict.fromkeys(proposal.claim for proposal in proved):
            own = [
                proposal
                for proposal in proved
                if proposal.claim == claim and self._mask(proposal).any()
            ]
            masks = [run.holds(proposal.premise) for proposal in own]
            kept += [own[at] for at in cover(masks, [cost(p.premise) for p in own], len(own), 1)]
        return sorted(kept, key=lambda proposal: -self._mask(proposal).sum())

    def _adds(self, proposal: Proposal, proved: list[Proposal]) -> bool:
        """Whether proved properties with its conclusion leave any real part of its matches."""
        mask = self._mask(proposal) & self.mining.run.holds(proposal.claim)[self.mining.instances]
        left = mask & ~self._union(p for p in proved if _subject(p) == _subject(proposal))
        empty = proposal in self.verdicts and self.verdicts[proposal].status == "empty"
        return bool(left.sum() > 0.02 * mask.sum()) and not empty

    def _property(self, proposal: Proposal, universal: bool) -> GraphProperty:
        premise, claim, domain = proposal.premise, proposal.claim, self.prover.domain
        verdict = self.verdicts.get(proposal, Verdict("unknown", domain, reason=EXCEPTIONS))
        if verdict.status == "proved":
            return GraphProperty(premise, claim, "proved", verdict.domain, margin=verdict.margin)
        local = self.prover.prove_locally(
            premise, claim, min(self._turn(0.2), time.monotonic() + LOCAL_SECONDS)
        )
        # With a condition on the surroundings, it is no longer about the substructure alone.
        limits = any(
            getattr(p, "most", False) or getattr(p, "negated", False) or isinstance(p, logic.Total)
            for p in logic.walk(premise)
        )
        status: Status = "proved-locally" if local and not limits else "likely"
        witness, reason = verdict.counterexample, verdict.reason or ELSEWHERE
        if witness and universal:
            status, reason = "refuted", ""
        return GraphProperty(premise, claim, status, domain, None, local, witness, reason)
