"""The guard's answer for a batch."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from layerproof.data import Batch
from layerproof.guard._scorers import margins

LOW_SCORE, UNSEEN_CLASS, NOT_FINITE = "low score", "unseen class", "not finite"


@dataclass(frozen=True, slots=True)
class Scored:
    """One row of a data set. One that is unreadable or not finite has no prediction or score."""

    id: str
    prediction: int | None
    score: float | None
    accepted: bool
    reason: str


@dataclass(frozen=True, eq=False)
class Verdict:
    """Each field has one entry for each input."""

    logits: Tensor
    """(N, classes): the model's own, from before a final softmax. One logit z gives (0, z)."""
    prediction: Tensor
    score: Tensor
    """Higher is more trustworthy. In [0, 1] for `dissector` and `mutants`, else log-odds."""
    accepted: Tensor
    log_odds: Tensor = field(repr=False)
    """The score's order without its saturation; minus infinity for an input that is not finite."""
    layers: tuple[str, ...] = field(repr=False)
    """The names of the snapshots. The last is "output"."""
    _snapshots: Tensor = field(repr=False)
    _vouched: Tensor = field(repr=False)
    _levels: dict[str, tuple[Tensor, Tensor]] = field(repr=False)
    """For each check, by its reason: the levels and the limit."""

    @property
    def alarms(self) -> dict[str, Tensor]:
        """For each check, by its reason: each input's level less the limit. Below 0 passes."""
        return {reason: level - limit for reason, (level, limit) in self._levels.items()}

    @property
    def vouched(self) -> Tensor:
        """Whether each input is finite, and predicted as a class that the guard vouches for."""
        return self._vouched[self.prediction] & (self.log_odds > -math.inf)

    @property
    def eligible(self) -> Tensor:
        """Whether each input passed every check but the threshold."""
        return torch.stack([self.vouched, *(alarm < 0 for alarm in self.alarms.values())]).all(0)

    @property
    def reason(self) -> list[str]:
        """Why each input was rejected; empty for one that was accepted."""
        passes = {
            NOT_FINITE: self.log_odds > -math.inf,
            UNSEEN_CLASS: self.vouched,
            **{reason: alarm < 0 for reason, alarm in self.alarms.items()},
            LOW_SCORE: self.accepted,
        }
        names = (*passes, "")
        return [names[code] for code in torch.stack([*passes.values()]).cumprod(0).sum(0).tolist()]

    @property
    def profile(self) -> Tensor:
        """(N, layers, classes): the prediction profile, each snapshot's class probabilities."""
        return self._snapshots.softmax(2).transpose(0, 1)

    @property
    def support(self) -> Tensor:
        """(N, layers): each snapshot's SVscore, above 0.5 where it agrees with the prediction."""
        return margins(self._snapshots, self.prediction[:, None]).sigmoid().T

    def rows(self, batch: Batch) -> Iterator[Scored]:
        """Every row of the batch whose readable inputs this verdict is about."""
        results = zip(self.prediction.tolist(), self.score.tolist(), self.reason, strict=True)
        for row, name in enumerate(batch.ids):
            if row in batch.faults:
                yield Scored(name, None, None, False, f"unreadable: {batch.faults[row]}")
                continue
            prediction, score, reason = next(results)
            if reason == NOT_FINITE:
                prediction = score = None
            yield Scored(name, prediction, score, not reason, reason)


_TENSORS = (
    "logits", "prediction", "score", "accepted", "log_odds", "_snapshots", "_vouched", "_levels",
)  # fmt: skip


def _flatten(verdict: Verdict) -> tuple[list[Any], tuple[str, ...]]:
    return [getattr(verdict, name) for name in _TENSORS], verdict.layers


def _flatten_with_keys(verdict: Verdict) -> tuple[list[tuple[Any, Any]], tuple[str, ...]]:
    parts, layers = _flatten(verdict)
    return list(zip(map(pytree.GetAttrKey, _TENSORS), parts, strict=True)), layers


def _unflatten(parts: Iterable[Any], layers: tuple[str, ...]) -> Verdict:
    return Verdict(**dict(zip(_TENSORS, parts, strict=True)), layers=layers)


# So that a program from torch.export can return one.
pytree.register_pytree_node(
    Verdict,
    _flatten,
    _unflatten,
    serialized_type_name="layerproof.Verdict",
    to_dumpable_context=list,
    from_dumpable_context=tuple,
    flatten_with_keys_fn=_flatten_with_keys,
)
