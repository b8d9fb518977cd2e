"""Prove A => B in two steps, by way of rules on a hidden layer."""

import time
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from layerproof.errors import ModelError, QueryError
from layerproof.parallel import Workers, one_blas_thread
from layerproof.rules._infer import infer_rules
from layerproof.rules._open import Feeding, open_subject
from layerproof.rules._options import check_search, open_workers
from layerproof.rules._prover import Prover
from layerproof.rules._region import sample
from layerproof.rules._rule import Array, Conclusion, Inequalities
from layerproof.rules._rules import Rules
from layerproof.rules._search.task import in_parallel
from layerproof.rules._subject import Source
from layerproof.verify import Query, Witness, as_query, boxes_of, inputs, verify

SAMPLES, PIECE_SAMPLES, MAX_RULES = 10_000, 1000, 4
RULES_SHARE, RULES_SECONDS, STEP_SHARE = 0.25, 4.0, 0.1
"""Of the time: for inferring the rules, up to so many seconds, and for one piece by a rule."""
MAX_DEPTH, MAX_BOXES = 4, 64


@dataclass(frozen=True, eq=False)
class Piece:
    """A box of A, as the network takes its inputs."""

    ends: Array
    share: float
    """Of A's volume."""
    rule: int | None = None
    """The rule whose precondition it was shown to imply. None if B was put to it directly."""
    status: str = "open"
    witness: Witness | None = None


@dataclass(frozen=True, eq=False)
class Decomposition:
    status: Literal["proved", "refuted", "unknown"]
    rules: Rules
    """Each is proved to imply B."""
    pieces: tuple[Piece, ...]
    witness: Witness | None
    """An input of A on which the model breaks B."""
    seconds: float

    @property
    def by_rules(self) -> float:
        """The share of A that was proved by way of a rule."""
        return sum(piece.share for piece in self.pieces if piece.rule is not None)


def decompose(
    model: Any,
    given: Any,
    post: Any,
    *,
    layer: int | str | None = None,
    schema: Any = None,
    argmin: bool = False,
    timeout: float = 60.0,
    workers: int | None = None,
    seed: int = 0,
    weights: Any = None,
) -> Decomposition:
    """Does every input that meets `given` have `post`, in real arithmetic?

    `given` is an expression, a `Query` or a VNN-LIB file that speaks of the inputs alone.
    """
    check_search(timeout, workers, seed)
    start, random = time.monotonic(), np.random.default_rng(seed)
    subject, obstacle = open_subject(
        Source.of(model, weights), "input", None, Feeding(schema, argmin)
    )
    if not subject.setup.provable:
        raise ModelError(f"nothing can be proved about {subject.setup.name}: {obstacle}")
    network, names, conclusions = subject.network, subject.schema, subject.outputs.conclusions(post)
    premise = as_query(given, network, names)
    boxes, others = boxes_of(premise, network)
    if "output" in others:
        raise QueryError("the premise cannot speak of the outputs; that goes in the conclusion")
    if len(conclusions) != 1 or not 0 < len(boxes) <= MAX_BOXES:
        raise QueryError(f"decompose takes one conclusion, and a premise of 1 to {MAX_BOXES} boxes")
    in_units = [names.from_network("input", box) for box in boxes]
    hull = np.array([np.min(in_units, (0, 1)), np.max(in_units, (0, 1))])
    x = np.vstack([sample(box, names, SAMPLES // len(boxes), random, 0.3) for box in in_units])
    count = sum(relu.name is not None for relu in network.layers)
    rules = infer_rules(
        network,
        x,
        layer=layer or max(count - 1, 1),
        post=conclusions,
        region=hull + 1e-12 * abs(hull).max(0) * [[-1], [1]],
        schema=names,
        max_rules=MAX_RULES,
        budget=min(RULES_SHARE * timeout, RULES_SECONDS),
        workers=workers,
        seed=seed,
    ).only("proved")
    free = np.ptp(hull, axis=0) > 0
    volumes = (
        np.array(
            [(np.ptp(box, axis=0)[free] / np.ptp(hull, axis=0)[free]).prod() for box in in_units]
        )
        + 1e-300
    )
    steps = _Steps(rules, premise, conclusions[0], start + timeout, STEP_SHARE * timeout)
    with one_blas_thread(), open_workers(workers) as pool:
        pieces = steps.run(list(map(Piece, boxes, volumes / volumes.sum())), pool)
    witness = next((piece.witness for piece in pieces if piece.witness), None)
    proved = all(piece.status == "unsat" for piece in pieces)
    status: Any = "proved" if proved else "refuted" if witness else "unknown"
    return Decomposition(status, rules, tuple(pieces), witness, time.monotonic() - start)


class _Steps:
    def __init__(
        self, rules: Rules, premise: Query, conclusion: Conclusion, deadline: float, seconds: float
    ) -> None:
        assert rules.region is not None
        self._rules, self._subject, self._premise = rules, rules.subject, premise
        self._prover = Prover(rules.subject, rules.region, 0)
        self._failure = rules.subject.outputs.failure(conclusion)
        self._deadline, self._seconds = deadline, seconds

    def run(self, pieces: list[Piece], workers: Workers) -> list[Piece]:
        """Pieces that cover those given, each as far as it was decided."""
        done: list[Piece] = []
        for depth in range(MAX_DEPTH + 1):
            results = dict(
                in_parallel(
                    partial(self._decide, last=depth == MAX_DEPTH),
                    pieces,
                    workers,
                    self._deadline,
                )
            )
            outcomes = [results.get(at, [piece]) for at, piece in enumerate(pieces)]
            done += [outcome[0] for outcome in outcomes if len(outcome) == 1]
            pieces = [half for outcome in outcomes if len(outcome) > 1 for half in outcome]
            if any(piece.witness for piece in done):
                break
        return done + pieces

    def _decide(self, piece: Piece, deadline: float, last: bool) -> list[Piece]:
        """The piece with its verdict, or its halves."""
        network, schema = self._subject.network, self._subject.schema
        x = sample(
            schema.from_network("input", piece.ends),
            schema,
            PIECE_SAMPLES,
            np.random.default_rng(0),
            0.4,
        )
        values = (
            network.sources(schema.to_network(x))[self._subject.depth] if self._subject.depth else x
        )
        met = np.array(
            [Inequalities.of(rule.conditions).hold(values) for rule in self._rules]
        ).reshape(-1, len(x))
        inside = inputs(network).between(*piece.ends)
        for number in np.flatnonzero(met.all(1))[:1].tolist():
            outside = ~self._prover.premise(self._rules[number].conditions)
            if (
                verify(network, inside & outside, min(_left(deadline), self._seconds)).status
                == "unsat"
            ):
                return [Piece(piece.ends, piece.share, number, "unsat")]
        if (
            not last
            and met.any(0).mean() > 0.5
            and (halves := self._halves(piece, schema.to_network(x), met))
        ):
            return halves
        result = verify(network, inside & self._failure, _left(deadline))
        if result.witness is not None:  # The box may hold more than the premise does.
            result = verify(network, self._premise & self._failure, _left(deadline))
        return [Piece(piece.ends, piece.share, None, result.status, result.witness)]

    def _halves(self, piece: Piece, x: Array, met: Any) -> list[Piece]:
        """Along the input that best parts the commonest rule's samples from the rest."""
        middle, best = piece.ends.mean(0), met[met.sum(1).argmax()]
        if best.all():
            return []
        at = int(
            abs((x[~best] > middle).mean(0) - 0.5)
            .clip(0, np.where(np.ptp(piece.ends, axis=0) > 0, 1, 0))
            .argmax()
        )
        below, above = piece.ends.copy(), piece.ends.copy()
        below[1, at] = above[0, at] = middle[at]
        return [Piece(below, piece.share / 2), Piece(above, piece.share / 2)]


def _left(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0)
