"""What became of labelled rows: a few numbers each, from which every statistic follows."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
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
    eligible: NDArray[np.bool_]
    """The row passed every check but the threshold."""

    @classmethod
    def of(cls, judged: Iterable[tuple[Verdict, Tensor]]) -> Self:
        """From verdicts with their labels."""
        columns: list[list[NDArray[np.generic]]] = [[] for _ in fields(cls)]
        for verdict, labels in judged:
            msp = log_odds(verdict.logits, verdict.prediction[:, None]).nan_to_num()
            parts = labels, verdict.prediction, verdict.log_odds.double(), msp
            for column, part in zip(columns, (*parts, verdict.eligible), strict=True):
                column.append(part.numpy(force=True).copy())
        return cls(*map(np.concatenate, columns))  # type: ignore[arg-type]

    @property
    def right(self) -> NDArray[np.bool_]:
        return np.asarray(self.label == self.prediction)

    def accepted(self, bar: float) -> NDArray[np.bool_]:
        return self.eligible & (self.log_odds >= bar)

    def __getitem__(self, rows: NDArray[np.bool_] | NDArray[np.int64]) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))
