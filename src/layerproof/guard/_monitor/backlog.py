"""Hold small verdicts until a result is due: ten rows cost hardly more to digest than one."""

from dataclasses import replace
from typing import Any

import torch

from layerproof.guard._verdict import Verdict

PUBLIC = ("logits", "prediction", "log_odds")
"""The fields that outcomes depend on, and that the caller may change in place."""


class Backlog:
    def __init__(self) -> None:
        self.rows = 0
        self._held: list[Verdict] = []

    def hold(self, verdict: Verdict) -> None:
        copies = {name: getattr(verdict, name).detach().clone() for name in PUBLIC}
        self._held.append(replace(verdict, **copies))
        self.rows += len(verdict.prediction)

    def release(self) -> Verdict:
        """Every held row, in a verdict that is good for `Outcomes.of` alone."""
        held, self._held, self.rows = self._held, [], 0
        levels = {
            reason: (torch.cat([verdict._levels[reason][0] for verdict in held]), limit)
            for reason, (_, limit) in held[0]._levels.items()
        }
        columns: dict[str, Any] = {
            name: torch.cat([getattr(verdict, name) for verdict in held]) for name in PUBLIC
        }
        snapshots = torch.cat([verdict._snapshots for verdict in held], 1)
        return replace(held[0], **columns, _snapshots=snapshots, _levels=levels)
