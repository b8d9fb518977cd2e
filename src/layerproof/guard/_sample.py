"""A few calibration rows, gathered across batches, that can be batched anew in several ways."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from layerproof.data import Raw, count_rows, take
from layerproof.models import token_mask

ROWS = 6
MAX_SHAPES = 32


class Sample:
    """The first rows that are usable and unlike each other. Equal rows would hide any mixing."""

    def __init__(self) -> None:
        self.largest_batch = 0
        self._by_shape: dict[tuple[torch.Size, ...], list[Raw]] = {}
        self._complete = False

    def offer(self, batch: Raw, usable: Tensor) -> None:
        """Note a batch, and keep those of its usable rows that are still wanted."""
        self.largest_batch = max(self.largest_batch, count_rows(batch))
        shape = tuple(part.shape[1:] for part in _tensors(batch))
        if shape not in self._by_shape and len(self._by_shape) == MAX_SHAPES:
            return
        kept = self._by_shape.setdefault(shape, [])
        for at in [] if self._complete else usable.nonzero()[:, 0].tolist():
            row = take(batch, [at])  # A copy, since a loader may reuse its memory.
            if not any(_equal(row, other) for other in kept):
                kept.append(row)
            if len(kept) == ROWS:
                self._complete = True
                return

    def rows(self) -> Raw:
        """As one batch: rows of one shape or, where no two have one, rows cut to the smallest."""
        rows = max(self._by_shape.values(), key=len)
        if len(rows) < 2:
            rows = [row for kept in self._by_shape.values() for row in kept][:ROWS]
        return _joined(rows)

    def unpadded(self, row: Raw) -> Raw:
        """One row without the padding that its batch gave it."""
        if (mask := self._mask(row)) is None or not mask.any():
            return row
        real = mask[0].nonzero()[:, 0].tolist()
        return _over_tokens(row, mask, lambda _, part: part[:, real[0] : real[-1] + 1])

    def paddings(self, rows: Raw) -> list[Raw]:
        """The rows or, where they have a mask but no padding to test it, padded on either side."""
        if (mask := self._mask(rows)) is None or not mask.all():
            return [rows]

        def padded(side: int) -> Raw:
            def pad(name: str, part: Tensor) -> Tensor:
                fill = torch.full_like(part, "pad" in name.lower() and "mask" in name.lower())
                return torch.cat([part, fill][::side], 1)

            return _over_tokens(rows, mask, pad)

        return [padded(1), padded(-1)]

    def _mask(self, rows: Raw) -> Tensor | None:
        """Where every batch is as wide, padding belongs to the input and not to its batch."""
        return token_mask(rows) if isinstance(rows, dict) and len(self._by_shape) > 1 else None


def _tensors(rows: Raw) -> list[Tensor]:
    if isinstance(rows, dict):
        return [rows[name] for name in sorted(rows)]
    return [] if isinstance(rows, list) else [rows] if isinstance(rows, Tensor) else list(rows)


def _equal(a: Raw, b: Raw) -> bool:
    return a == b if isinstance(a, list) else all(map(torch.equal, _tensors(a), _tensors(b)))


def _joined(rows: Sequence[Any]) -> Raw:
    first = rows[0]
    if isinstance(first, dict):
        return {name: _stacked([row[name] for row in rows]) for name in first}
    if isinstance(first, tuple):
        return tuple(map(_stacked, zip(*rows, strict=True)))
    return [row[0] for row in rows] if isinstance(first, list) else _stacked(rows)


def _stacked(parts: Sequence[Tensor]) -> Tensor:
    common = tuple(slice(min(sizes)) for sizes in zip(*(p.shape for p in parts), strict=True))
    return torch.cat([part[common] for part in parts])


def _over_tokens(rows: Any, mask: Tensor, change: Callable[[str, Tensor], Tensor]) -> Raw:
    return {name: change(name, x) if x.shape[:2] == mask.shape else x for name, x in rows.items()}
