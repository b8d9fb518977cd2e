"""One pass over labelled data that yields everything that there is to say about a guard."""

import io
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from layerproof.attacks import Attack
from layerproof.data import Batch, Classes, readable_labels
from layerproof.errors import DataError
from layerproof.guard._assault import Assault, Evasion
from layerproof.guard._evaluation import Evaluation, evaluate
from layerproof.guard._examples import Example, Examples
from layerproof.guard._outcomes import Outcomes
from layerproof.guard._reserve import copied
from layerproof.guard._state import State
from layerproof.guard._threats import threat
from layerproof.guard._verdict import Verdict
from layerproof.store import atomic_write

RANGE_ROWS = 256
"""The first rows, whose values give the range of inputs that are no images."""


@dataclass(frozen=True)
class Study:
    evaluation: Evaluation
    examples: tuple[Example, ...]
    """The worst rejected inputs."""
    evasions: tuple[Evasion, ...]

    def save_evasions(self, path: str | os.PathLike[str]) -> None:
        """As .npz: `x` and the true `y`, to train on, with `prediction`, `id` and `attack`."""
        found = self.evasions
        if len({evasion.input.shape for evasion in found}) > 1:
            raise DataError("the accepted attacks differ in shape, so they make no one array")
        archive = io.BytesIO()
        np.savez(
            archive,
            x=np.array([evasion.input.float().numpy() for evasion in found], np.float32),
            y=np.array([evasion.label for evasion in found], np.int64),
            prediction=np.array([evasion.prediction for evasion in found], np.int64),
            id=np.array([evasion.id for evasion in found], str),
            attack=np.array([evasion.attack for evasion in found], str),
        )
        with atomic_write(path) as file:
            file.write(archive.getbuffer())


@dataclass(frozen=True)
class Plan:
    attacks: Sequence[Attack]
    unfamiliar: dict[str, Outcomes]
    examples: Examples
    evasions: bool
    seed: int


def study(
    judged: Iterable[tuple[Batch, Verdict]], name: str, state: State, classes: Classes, plan: Plan
) -> Study:
    first: list[tuple[Batch, Verdict]] = []
    judged, unreadable = iter(judged), 0
    if plan.attacks:
        judged = _ahead(judged, first)
    batches = [batch for batch, _ in first]
    assaults = [Assault(a, state, batches, plan.seed, plan.evasions) for a in plan.attacks]

    def labelled() -> Iterator[tuple[Verdict, Tensor]]:
        nonlocal unreadable
        for batch, verdict in judged:
            unreadable += len(batch.faults)
            labels = readable_labels(batch, classes, name)
            plan.examples.offer(batch, verdict)
            for assault in assaults:
                assault.run(batch, verdict, labels)
            yield verdict, labels

    clean, judge = Outcomes.of(labelled()), state.judge
    threats = (
        *(threat(str(a.attack), "attacked", clean, a.outcomes(), judge) for a in assaults),
        *(threat(n, "unfamiliar", clean, rows, judge) for n, rows in plan.unfamiliar.items()),
    )
    evaluation = evaluate(clean, judge, classes, unreadable)
    return Study(
        evaluation.model_copy(update={"threats": threats}),
        plan.examples.worst(),
        tuple(evasion for assault in assaults for evasion in assault.evasions),
    )


def _ahead(
    judged: Iterator[tuple[Batch, Verdict]], first: list[tuple[Batch, Verdict]]
) -> Iterator[tuple[Batch, Verdict]]:
    """The same batches, once the first of them have been read into the list."""
    rows = 0
    for batch, verdict in judged:
        first.append((copied(batch), verdict))
        if (rows := rows + len(verdict.prediction)) >= RANGE_ROWS:
            break
    return itertools.chain(first, judged)
