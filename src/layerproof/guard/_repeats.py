"""Find calibration rows that are no fresh evidence: training rows, and copies of each other."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from layerproof.data import Raw
from layerproof.errors import CertificationError
from layerproof.guard._sketch import Sketch
from layerproof.models import token_mask

MAX_TRAINING_SHARE = 0.05
ADVICE = "If equal rows occur by chance, as with discrete features, use --allow-repeats."


class Digests(NamedTuple):
    """64 bits for each input, whatever its padding or the batch that it is in."""

    exact: NDArray[np.uint64]
    rounded: NDArray[np.uint64]
    """A low precision sees through a trip to a text file."""

    @classmethod
    def of(cls, rows: Raw) -> Self:
        return cls(_digests(rows, torch.float32), _digests(rows, torch.bfloat16))


class Repeats:
    """Where calibration rows are noted first, the far larger training set costs no memory."""

    def __init__(self) -> None:
        self._exact, self._rounded = _Matches(), _Matches()
        self.sketch = Sketch()

    def note_calibration(self, rows: Digests) -> None:
        self._exact.noted.append(rows.exact)
        self._rounded.noted.append(rows.rounded)

    def note_training(self, rows: Digests) -> None:
        self._exact.note_training(rows.exact)
        self._rounded.note_training(rows.rounded)
        self.sketch.add(rows.rounded)

    def refuse_sketched(
        self, sketch: Sketch, training_rows: int, source: str, *, by_chance: bool
    ) -> None:
        """As `refuse_overlap`, where a sketch is all that is left of the training rows."""
        distinct, counts = np.unique(np.concatenate(self._rounded.noted), return_counts=True)
        share = sketch.overlap(distinct)
        if share * len(distinct) > (_most_by_chance(counts, training_rows) if by_chance else 0):
            raise CertificationError(
                f"{source}: at least {share:.0%} of the calibration rows are training rows, so "
                "they cannot back a guarantee. Calibration needs held-out rows."
                + f" {ADVICE}"
                * (not by_chance)
            )

    def refuse_overlap(self, source: str, *, by_chance: bool) -> None:
        """With more than a few training rows, the rest may well have trained the model too."""
        exact, rounded = self._exact, self._rounded
        exact.close()
        rounded.close()
        if rounded.trained().mean() > MAX_TRAINING_SHARE and rounded.beyond_chance():
            found, advice = rounded.trained(), ""
        elif exact.trained().mean() > MAX_TRAINING_SHARE and not by_chance:
            found, advice = exact.trained(), f" {ADVICE}" if exact.copies().any() else ""
        else:
            return
        raise CertificationError(
            f"{source}: {found.sum()} of the {len(found)} calibration rows are also training "
            "rows, so they cannot back a guarantee. Calibration needs held-out rows that "
            f"neither the model nor the probes were fitted on.{advice}"
        )

    def stale(self) -> tuple[NDArray[np.bool_], list[str]]:
        """Which calibration rows repeat a training row or an earlier row, and what to tell."""
        self._exact.close()
        trained, copies = self._exact.trained(), self._exact.copies()
        notes = [
            f"{found.sum()} of the {len(found)} calibration rows {what}; only their mistakes count."
            for found, what in ((trained, "are training rows"), (copies, "repeat others"))
            if found.any()
        ]
        return trained | copies, notes + [ADVICE] * bool(copies.mean() > MAX_TRAINING_SHARE)


class _Matches:
    """Rows that are equal at one precision."""

    def __init__(self) -> None:
        self._training_rows = 0
        self.noted: list[NDArray[np.uint64]] = []
        self._early: list[NDArray[np.uint64]] = []
        """Training rows that came before the calibration rows."""

    def note_training(self, digests: NDArray[np.uint64]) -> None:
        if self.noted:
            self._count(digests)
        else:
            self._early.append(digests)

    def close(self) -> None:
        """Call this once both sets are noted."""
        early, self._early = self._early, []
        self._count(np.concatenate([np.zeros(0, np.uint64), *early]))

    def _count(self, digests: NDArray[np.uint64]) -> None:
        if not self._training_rows:
            self._distinct, self._first, self._places, self._counts = np.unique(
                np.concatenate(self.noted), True, True, True
            )
            self._hits = np.zeros(len(self._distinct), np.int64)
        places = np.searchsorted(self._distinct, digests) % len(self._distinct)
        np.add.at(self._hits, places[self._distinct[places] == digests], 1)
        self._training_rows += len(digests)

    def trained(self) -> NDArray[np.bool_]:
        return self._hits[self._places] > 0

    def copies(self) -> NDArray[np.bool_]:
        return np.asarray(self._first[self._places] != np.arange(len(self._places)))

    def beyond_chance(self) -> bool:
        """Do far more pairs match across the two sets than pairs within calibration predict?"""
        pairs = int((self._hits * self._counts).sum())
        return pairs > _most_by_chance(self._counts, self._training_rows)


def _most_by_chance(counts: NDArray[np.int64], training_rows: int) -> float:
    """Twice the matches with training rows that these counts of equal calibration rows predict."""
    within = (counts * (counts - 1)).sum() / 2
    return float(2 * (within + 3) * 2 * training_rows / counts.sum())


def _digests(rows: Raw, precision: torch.dtype) -> NDArray[np.uint64]:
    digests = (hashlib.sha256(content).digest()[:8] for content in _contents(rows, precision))
    return np.frombuffer(b"".join(digests), np.uint64)


def _contents(rows: Raw, precision: torch.dtype) -> Iterator[bytes]:
    if isinstance(rows, list):
        for row in rows:
            yield row.encode(errors="replace") if isinstance(row, str) else row.tobytes()
        return
    if not isinstance(rows, dict):
        given = (rows,) if isinstance(rows, Tensor) else rows
        rows = {str(place): value for place, value in enumerate(given)}
    mask = token_mask(rows)
    columns = [_column(tensor, mask, precision) for _, tensor in sorted(rows.items())]
    yield from map(b"".join, zip(*columns, strict=True))


def _column(tensor: Tensor, mask: Tensor | None, precision: torch.dtype) -> Iterator[bytes]:
    whole = not tensor.is_floating_point()
    values = tensor.to(torch.int64 if whole else precision).contiguous()
    array = (values.view(torch.int16) if values.itemsize == 2 else values).numpy(force=True)
    if mask is not None and array.shape[:2] == mask.shape:
        real = mask.numpy(force=True)
        return (row[tokens].tobytes() for row, tokens in zip(array, real, strict=True))
    # Zeros at the end of token ids are padding.
    return (row.tobytes().rstrip(b"\0") if whole else row.tobytes() for row in array)
