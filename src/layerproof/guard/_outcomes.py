"""What became of some rows: a few numbers each, from which every statistic follows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from layerproof.guard._scorers import log_odds
from layerproof.guard._verdict import Verdict


@dataclass(frozen=True)
class Outcomes:
    label: NDArray[np.int64]
    prediction: NDArray[np.int64]
    log_odds: NDArray[np.float64]
    msp: NDArray[np.floating]
    """The top softmax value, as log-odds."""
    vouched: NDArray[np.bool_]
    """The row is finite, and predicted as a class that the guard vouches for."""
    alarms: NDArray[np.float32]
    """(N, checks): each level less its limit."""
    support: NDArray[np.float32]
    """(N, layers + 1)"""

    @classmethod
    def of(cls, judged: Iterable[tuple[Verdict, Tensor]]) -> Self:
        """From verdicts with their labels."""
        columns: list[list[NDArray[np.generic]]] = [[] for _ in fields(cls)]
        for verdict, labels in judged:
            msp = log_odds(verdict.logits, verdict.prediction[:, None]).nan_to_num()
            alarms = torch.stack([msp, *verdict.alarms.values()], 1)[:, 1:]
            parts = labels, verdict.prediction, verdict.log_odds.double(), msp, verdict.vouched
            for column, part in zip(columns, (*parts, alarms, verdict.support), strict=True):
                column.append(part.numpy(force=True).copy())
        return cls(*map(np.concatenate, columns))  # type: ignore[arg-type]

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    @property
    def right(self) -> NDArray[np.bool_]:
        return np.asarray(self.label == self.prediction)

    @property
    def finite(self) -> NDArray[np.bool_]:
        return np.asarray(self.log_odds > -np.inf)

    @property
    def passed(self) -> NDArray[np.bool_]:
        """No check raised its alarm."""
        return np.asarray((self.alarms < 0).all(1))

    @property
    def eligible(self) -> NDArray[np.bool_]:
        """Nothing but the threshold can reject the row."""
        return self.vouched & self.passed

    def accepted(self, bar: float) -> NDArray[np.bool_]:
        return self.eligible & (self.log_odds >= bar)

    def __getitem__(self, rows: NDArray[np.bool_] | NDArray[np.int64]) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))
