"""What a monitor reports."""

from layerproof.guard._suitability import Suitability


class Window(Suitability, frozen=True):
    """Some consecutive inputs, and where the test for drift stood after the last of them."""

    start: int
    """How many inputs came before these."""
    drift: bool
    """Whether the alarm has been raised, in this window or an earlier one."""
    evidence: float
    """For drift, on a log scale: 0 is none, and 1 raises the alarm. It may fall again."""
    alarm_at: int | None
    """How many inputs had been seen when the alarm was raised."""
    cause: str | None
    """The change with the most evidence at that time."""
