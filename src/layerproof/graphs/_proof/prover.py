"""`Prover`: everything that is tried on one property, in order."""

import itertools
import time
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, partial
from typing import Literal

import numpy as np

from layerproof.errors import ModelError
from layerproof.graphs._domain import Domain
from layerproof.graphs._graphs import Array, Graphs
from layerproof.graphs._logic.evaluate import Evaluator
from layerproof.graphs._logic.formula import Formula, both, negate
from layerproof.graphs._logic.plain import Grounding
from layerproof.graphs._model import GraphModel
from layerproof.graphs._proof.attack import Attack, Counterexample
from layerproof.graphs._proof.decide import Decision, Search
from layerproof.graphs._proof.dissect import dissect
from layerproof.graphs._proof.local import Local, Structure, margin, structures
from layerproof.graphs._proof.program import Program
from layerproof.graphs._unroll import unrolled
from layerproof.verify import QueryError

LARGE_BOUND = 64
"""The degree, or number of nodes, up to which a property is examined when it needs a bound."""
STRUCTURES = 4
UNBOUNDED = "its sums or means could not be bounded"
REPLAYED = 4_000_000
"""Numbers in the states on which a program is compared with its model."""
TINY = (Structure(1, ()), Structure(1, ((0, 0),)), Structure(2, ()), Structure(2, ((1, 0),)))
TINY_DRAWS = 6


@dataclass(frozen=True)
class Verdict:
    status: Literal["proved", "refuted", "empty", "unknown"]
    domain: Domain
    """A proof may cover more graphs than were asked about, or need a bound that was not given."""
    counterexample: Counterexample | None = None
    reason: str = ""
    margin: float = 0.0


class Prover:
    def __init__(self, model: GraphModel, domain: Domain, seed: int) -> None:
        self.model, self.domain = model.host, domain
        self.attack, self.local = Attack(model, domain, seed), Local(model.host, domain)

    @cached_property
    def program(self) -> Program | str:
        """Or why the model has none."""
        try:
            with self.model.exactly():
                program = dissect(self.model, self.domain.ignores_edges)
            margin(*self._replayed(program)[1:], self.model.ending)
            self._check_alone(program)
        except ModelError as error:
            try:  # That a model is not piecewise linear is the more useful thing to know.
                pair = Structure(2, ((0, 1), (1, 0))).with_features(
                    self.domain, np.random.default_rng(0)
                )
                unrolled(self.model, pair, 0 if self.model.task == "node" else None)
            except ModelError as cause:
                return f"no proof is possible, since {cause}"
            return f"no proof for all graphs is possible for {self.model.name}: {error}"
        return program

    def prove(
        self,
        premise: Formula,
        claim: Formula,
        deadline: float,
        data: Evaluator | None,
        bounding: bool,
    ) -> Verdict:
        """With `bounding`, a proof that needs a bound on degree or size may choose its own."""
        broken = both(premise, negate(claim))
        for among in (None, data) if data else (None,):
            if found := self._confirmed(broken, self.attack.search(broken, self.domain, among)):
                return Verdict("refuted", self.domain, found)
        try:
            if isinstance(self.program, str):
                return self._on_structures(broken, deadline, self.program)
            verdict = self._for_all(broken, deadline, data if bounding else None)
            if verdict.status == "proved" and self._is_empty(premise, verdict.domain, deadline):
                return Verdict("empty", verdict.domain, reason="no graph satisfies its premise")
        except (ModelError, QueryError) as error:
            return Verdict("unknown", self.domain, reason=str(error))
        return verdict

    def prove_locally(self, premise: Formula, claim: Formula, deadline: float) -> Structure | None:
        """The smallest graph that can satisfy the premise, if the property is proved on it."""
        try:
            for structure in itertools.islice(structures(premise, self.domain), STRUCTURES):
                if isinstance(self.local.ask(premise, structure, 1, deadline), Graphs):
                    broken = self.local.ask(both(premise, negate(claim)), structure, 1, deadline)
                    return structure if broken is False else None
        except (ModelError, QueryError):
            pass
        return None

    def margin(self, domain: Domain) -> Fraction:
        """How far the model's outputs are taken to be from their values in real arithmetic."""
        assert isinstance(self.program, Program)
        run, ours, theirs = self._replayed(self.program)
        inside = replace(domain, directed=True).contains(run.graphs)[run.owners]
        return margin(ours[inside], theirs[inside], self.model.ending)

    def _for_all(self, broken: Formula, deadline: float, data: Evaluator | None) -> Verdict:
        domain = self.domain
        wider = replace(domain, directed=True)
        hopeful = not domain.directed and not self.attack.search(broken, wider)
        if hopeful and self._decide(broken, wider, _part(deadline, 0.5)).answer == "none":
            return Verdict("proved", wider, margin=float(self.margin(wider)))
        decision = self._decide(broken, domain, deadline)
        bounds = [(LARGE_BOUND, LARGE_BOUND)]
        if data:
            bounds.append((int(data.graphs.degrees.max()), int(data.graphs.sizes.max())))
        for turn, (degree, nodes) in enumerate(bounds if decision.answer == "unbounded" else []):
            domain, options = self._bounded(degree, nodes)
            decision = self._decide(broken, domain, _part(deadline, 1 / (len(bounds) - turn)))
            if decision.answer == "none" and not data:
                reason = f"it holds on {domain.summary}, but needs a bound; give {options}"
                return Verdict("unknown", self.domain, reason=reason)
            if decision.answer in ("none", "found"):
                break
            decision = replace(
                decision, reason=f"{decision.reason or UNBOUNDED}; try a small {options}"
            )
        if decision.answer == "none":
            return Verdict("proved", domain, margin=float(self.margin(domain)))
        if decision.graph:
            return Verdict("refuted", self.domain, decision.graph)
        return Verdict("unknown", self.domain, reason=decision.reason or UNBOUNDED)

    def _bounded(self, degree: int, nodes: int) -> tuple[Domain, str]:
        """The domain with the bounds that its sums and means lack, and the options for them."""
        assert isinstance(self.program, Program)
        levels = {step.level for step in self.program.aggregations if step.kind in ("sum", "mean")}
        domain, options = self.domain, []
        if "node" in levels and domain.max_degree is None:
            domain, options = replace(domain, max_degree=degree), ["--max-degree"]
        if "graph" in levels and domain.max_nodes is None:
            domain, options = replace(domain, max_nodes=nodes), [*options, "--max-nodes"]
        return domain, " and ".join(options) or "bound"

    def _decide(self, formula: Formula, domain: Domain, deadline: float) -> Decision:
        assert isinstance(self.program, Program)
        grounding = Grounding(domain, self.margin(domain), self.model.ending)
        return Search(
            self.program, grounding, partial(self._confirmed, formula, domain=domain), deadline
        )(formula)

    def _is_empty(self, premise: Formula, domain: Domain, deadline: float) -> bool:
        return (
            not self.attack.search(premise, domain)
            and self._decide(premise, domain, deadline).answer == "none"
        )

    def _on_structures(self, broken: Formula, deadline: float, reason: str) -> Verdict:
        """A model with no program may still be unrolled, and searched on small graphs."""
        try:
            for structure in itertools.islice(structures(broken, self.domain), STRUCTURES):
                graph = self.local.ask(broken, structure, -1, _part(deadline, 0.5))
                if isinstance(graph, Graphs) and (found := self._confirmed(broken, graph)):
                    return Verdict("refuted", self.domain, found)
        except (ModelError, QueryError):
            pass
        return Verdict("unknown", self.domain, reason=reason)

    def _confirmed(
        self, formula: Formula, graph: Graphs | None, domain: Domain | None = None
    ) -> Counterexample | None:
        domain = domain or self.domain
        if graph is None or not (found := self.attack.confirm(formula, domain, graph)):
            return None
        smaller = self.attack.shrunk(
            formula, domain, graph if domain.directed else graph.mirrored()
        )
        return self.attack.confirm(formula, domain, smaller) or found

    def _check_alone(self, program: Program) -> None:
        """An axis with one row can change what an operator means, as it does for `squeeze`."""
        random = np.random.default_rng(0)
        for structure in TINY * TINY_DRAWS:
            graph = structure.with_features(self.domain, random)
            try:
                theirs = self.model.predict(graph, ended=False)
            except (ModelError, RuntimeError):  # With no outputs, it breaks no property.
                continue
            ours = program(graph)
            if not np.allclose(ours, theirs, 0, 1e-3 * (1 + abs(ours).max())):
                raise ModelError("it computes something else on a graph with one node or one edge")

    def _replayed(self, program: Program) -> tuple[Evaluator, Array, Array]:
        """Graphs from the pool, with the program's scores on them and the model's."""
        if "_replay" not in vars(self):
            graphs = self.attack.pool.graphs
            stride = 1 + (len(graphs.x) + len(graphs.edge_attr)) * program.state // REPLAYED
            graphs = graphs.take(np.arange(len(graphs))[::-stride])
            run = Evaluator(graphs, self.domain.head)
            self._replay = run, program(graphs), self.model.predict(graphs, ended=False)
        return self._replay


def _part(deadline: float, share: float) -> float:
    now = time.monotonic()
    return now + (deadline - now) * share
