"""Batches of subproblems, and the stack of those that are still open."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import torch
from torch import Tensor


@dataclass
class Subproblems:
    """Each is the inputs that satisfy its case, and whose variables lie within its bounds."""

    lower: Tensor
    """(B, variables), float64."""
    upper: Tensor
    case: Tensor
    side: Tensor
    """(B, neurons), int8: 1 or -1 where a neuron was put on one side of 0."""
    parameters: Tensor
    """(B, neurons), for `Dual`."""
    mix: Tensor
    """(B, R): logits of the weights of the case's constraints."""
    depth: Tensor
    bound: Tensor
    """The latest certified bound, on itself or its parent. Above 0 would close it."""
    twin: Tensor
    """Within one round, equal for subproblems on the same box."""

    def __len__(self) -> int:
        return self.case.shape[0]

    def __getitem__(self, rows: Tensor | slice) -> Self:
        if isinstance(rows, slice):
            return type(self)(*(part[rows] for part in self._parts()))
        rows = rows.nonzero()[:, 0] if rows.dtype == torch.bool else rows
        return type(self)(*(part.index_select(0, rows) for part in self._parts()))

    @classmethod
    def join(cls, batches: Sequence[Self]) -> Self:
        if len(batches) == 1:
            return batches[0]
        return cls(*map(torch.cat, zip(*(batch._parts() for batch in batches), strict=True)))

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self._parts())

    def _parts(self) -> list[Tensor]:
        return [getattr(self, field.name) for field in fields(self)]


class Stack:
    """Last in, first out, so that what is open grows with the depth and not with the work done."""

    def __init__(self) -> None:
        self._batches: list[Subproblems] = []
        self.size = 0

    def push(self, batch: Subproblems) -> None:
        if len(batch):
            self._batches.append(batch)
            self.size += len(batch)

    def cases(self) -> list[Tensor]:
        return [batch.case for batch in self._batches]

    def confine(self, lower: Tensor, upper: Tensor) -> None:
        """Apply bounds (1, variables) that hold in every subproblem."""
        for batch in self._batches:
            batch.lower.clamp_(min=lower)
            batch.upper.clamp_(max=upper)

    def pop(self, count: int) -> Subproblems:
        taken = []
        while count and self._batches:
            batch = self._batches.pop()
            if len(batch) > count:
                # A copy, since a view would keep the whole batch alive.
                self._batches.append(
                    batch[torch.arange(len(batch) - count, device=batch.case.device)]
                )
                batch = batch[slice(-count, None)]
            taken.append(batch)
            count -= len(batch)
            self.size -= len(batch)
        return Subproblems.join(taken)
