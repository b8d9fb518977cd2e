"""The search's few options, and its clock."""

import time
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Settings:
    seed: int = 0
    attack: bool = True
    """Seek counterexamples by sampling and gradient descent. The search is complete without."""
    strategy: Literal["auto", "inputs", "neurons"] = "auto"
    """What to split. By default inputs where few are free, and otherwise neurons."""
    memory: int = 4 << 30
    """Bytes for open subproblems."""
    device: str = "cpu"


class OutOfTime(Exception):
    """The deadline has passed."""


class Undecidable(Exception):
    """The search cannot go on. The message is the reason for answering unknown."""


@dataclass(frozen=True)
class Clock:
    deadline: float

    def left(self) -> float:
        """The seconds that remain, if any do."""
        if (seconds := self.deadline - time.monotonic()) <= 0:
            raise OutOfTime
        return seconds
