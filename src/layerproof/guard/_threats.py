"""How a guard fares against attacked inputs, and against a set that is known to be unfamiliar."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from layerproof.guard._judge import Judge
from layerproof.guard._outcomes import Outcomes
from layerproof.stats import auroc

Kind = Literal["attacked", "unfamiliar"]


class Threat(BaseModel, frozen=True):
    """AUROC is against clean inputs; for an attack, against those that are predicted correctly."""

    name: str
    kind: Kind
    tried: int
    """For an attack, the correctly predicted inputs that it started from."""
    rows: int
    """For an attack, those that it made the model get wrong. The other figures are of these."""
    rejected: float | None
    """By the whole guard, for any reason. None, like the AUROCs, where there are no rows."""
    check_auroc: float | None
    """Of the check for this kind of input. None if the guard has no such check."""
    score_auroc: float | None
    msp_auroc: float | None


def threat(name: str, kind: Kind, clean: Outcomes, tried: Outcomes, judge: Judge) -> Threat:
    clean, rows = clean[clean.finite], tried
    if kind == "attacked":
        clean, rows = clean[clean.right], tried[~tried.right]
    sides = clean, rows[rows.finite]
    reasons = [check.reason for check in judge.checks]
    alarms = [-side.alarms[:, reasons.index(kind)] for side in sides if kind in reasons]
    return Threat(
        name=name,
        kind=kind,
        tried=len(tried.label),
        rows=len(rows.label),
        rejected=1 - rows.accepted(judge.bar).mean() if len(rows.label) else None,
        check_auroc=_apart(alarms) if alarms else None,
        score_auroc=_apart([side.log_odds for side in sides]),
        msp_auroc=_apart([side.msp for side in sides]),
    )


def _apart(scores: Sequence[NDArray[np.floating]]) -> float | None:
    both = np.concatenate(scores)
    return auroc(both, np.arange(len(both)) < len(scores[0]))
