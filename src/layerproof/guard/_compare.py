"""Several guarded models side by side: on labelled data, and on the inputs of a deployment."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import BaseModel

from layerproof.errors import DataError, LayerproofError
from layerproof.guard._evaluation import Evaluation
from layerproof.guard._suitability import Suitability

if TYPE_CHECKING:
    from layerproof.guard._guard import Guard


class InUse(BaseModel, frozen=True):
    """On labelled data."""

    accuracy: float
    """Of the model alone."""
    coverage: float
    accuracy_in_use: float | None
    """Among accepted inputs. None where none is accepted."""
    accuracy_at_common_coverage: float | None
    warnings: tuple[str, ...]


class Candidate(BaseModel, frozen=True):
    name: str
    labelled: InUse | None
    deployment: Suitability | None


class Comparison(BaseModel, frozen=True):
    common_coverage: float | None
    """The least that any guard accepts. Accuracy in use rises as less is, so compare them here."""
    candidates: tuple[Candidate, ...]
    """Best first: by accuracy at the common coverage, or else by the share accepted and right."""


def compare(
    guards: Mapping[str, "Guard"], data: Any = None, deployment: Any = None, **options: Any
) -> Comparison:
    """`data` has labels, and `deployment` needs none. The options are those of `Guard.score`."""
    if not guards or (data is None and deployment is None):
        raise LayerproofError("a comparison needs guards, and --data or --deployment")
    if len(guards) > 1 and any(hasattr(given, "__next__") for given in (data, deployment)):
        raise DataError("each guard reads the data, so pass a list or a loader, not an iterator")
    evaluations = {n: g.evaluate(data, **options) for n, g in guards.items() if data is not None}
    coverages = [e.guard.coverage for e in evaluations.values() if e.guard.coverage]
    common = min(coverages, default=None)
    candidates = [
        Candidate(
            name=name,
            labelled=_in_use(evaluations[name], common) if evaluations else None,
            deployment=None if deployment is None else guard.suitability(deployment, **options),
        )
        for name, guard in guards.items()
    ]
    return Comparison(common_coverage=common, candidates=tuple(sorted(candidates, key=_rank)))


def _in_use(evaluation: Evaluation, common: float | None) -> InUse:
    own, level = evaluation.guard, None
    if common and own.error is not None:
        errors = {point.coverage: point.error for point in evaluation.curve}
        coverages, values = zip(*sorted({**errors, own.coverage: own.error}.items()), strict=True)
        level = 1 - float(np.interp(common, coverages, values))
    return InUse(
        accuracy=evaluation.accuracy,
        coverage=own.coverage,
        accuracy_in_use=None if own.error is None else 1 - own.error,
        accuracy_at_common_coverage=level,
        warnings=evaluation.warnings,
    )


def _rank(candidate: Candidate) -> tuple[float, float]:
    if labelled := candidate.labelled:
        return -(labelled.accuracy_at_common_coverage or 0), -labelled.coverage
    assert candidate.deployment is not None
    share = candidate.deployment.accepted
    return -share * (candidate.deployment.estimated_accuracy_in_use or 0), -share
