"""How well a guarded model suits inputs that have no labels."""

from pydantic import BaseModel

from layerproof.guard._evaluation import count_reasons
from layerproof.guard._outcomes import Outcomes
from layerproof.guard._state import State


class Suitability(BaseModel, frozen=True):
    """The estimates take a score to mean what it did in calibration, so drift flatters them."""

    rows: int
    accepted: float
    """The share of rows."""
    reasons: dict[str, int]
    estimated_accuracy: float | None
    """Of the model alone. None for a guard that holds no calibration scores."""
    estimated_accuracy_in_use: float | None


def suitability(rows: Outcomes, unreadable: int, state: State) -> Suitability:
    judge, total = state.judge, len(rows.label) + unreadable
    accepted = rows.accepted(judge.bar)
    chances = state.reference.chance_right(rows, judge.bar) if state.reference else None
    return Suitability(
        rows=total,
        accepted=accepted.sum() / total,
        reasons=count_reasons(rows, judge, unreadable),
        estimated_accuracy=None if chances is None else chances.sum() / total,
        estimated_accuracy_in_use=(
            chances[accepted].mean() if chances is not None and accepted.any() else None
        ),
    )
