"""The worst rejected inputs of a data set, in a form that a person can look at."""

import bisect
from dataclasses import dataclass
from operator import itemgetter

import torch
from PIL.Image import Image
from torch import Tensor

from layerproof.data import Batch, Classes, Raw, is_images, take, to_pil
from layerproof.errors import DataError
from layerproof.guard._verdict import Verdict

EXAMPLES = 24
MAX_SIDE, MAX_CHARACTERS, MAX_FEATURES = 128, 500, 8


@dataclass(frozen=True)
class Example:
    """A rejected input, with a picture or else text. Classes are given by name."""

    id: str
    label: str | None
    prediction: str
    score: float
    reason: str
    picture: Image | None
    text: str | None


class Examples:
    """Keeps the lowest-scored rejected inputs that it is shown."""

    def __init__(self, count: int, classes: Classes, features: tuple[str, ...] | None) -> None:
        self._count, self._classes, self._features = count, classes, features
        self._kept: list[tuple[float, Example]] = []

    def offer(self, batch: Batch, verdict: Verdict) -> None:
        if not self._count:
            return
        readable = [at for at in range(len(batch.ids)) if at not in batch.faults]
        rows = list(verdict.rows(batch))
        for place, at in enumerate(readable):
            row = rows[at]
            if row.accepted or row.score is None or row.prediction is None:
                continue
            if len(self._kept) < self._count or row.score < self._kept[-1][0]:
                names = self._label(batch, at), self._classes.name(row.prediction)
                shown = self._shown(take(batch.inputs, [place]))
                example = Example(row.id, *names, row.score, row.reason, *shown)
                bisect.insort(self._kept, (row.score, example), key=itemgetter(0))
                del self._kept[self._count :]

    def worst(self) -> tuple[Example, ...]:
        return tuple(example for _, example in self._kept)

    def _label(self, batch: Batch, at: int) -> str | None:
        if batch.labels is None or (label := batch.labels[at]) is None:
            return None
        try:
            return self._classes.name(self._classes.index(label))
        except DataError:
            return str(label)

    def _shown(self, row: Raw) -> tuple[Image | None, str | None]:
        if isinstance(row, Tensor) and row.is_floating_point() and _looks_like_an_image(row):
            low, high = row.min().clamp(max=0), row.max().clamp(min=1)
            row = ((row - low) / (high - low) * 255).round().to(torch.uint8)
        if is_images(row) and (isinstance(row, list) or _looks_like_an_image(row)):
            picture = to_pil(row)[0].copy()
            picture.thumbnail((MAX_SIDE, MAX_SIDE))
            return picture, None
        if isinstance(row, list):
            return None, str(row[0])[:MAX_CHARACTERS]
        parts = [row] if isinstance(row, Tensor) else row.values() if isinstance(row, dict) else row
        values = [f"{value:.4g}" for value in next(iter(parts)).flatten()[:MAX_FEATURES].tolist()]
        if self._features:
            values = [f"{name} = {v}" for name, v in zip(self._features, values, strict=False)]
        more = sum(part.numel() for part in parts) > len(values)
        return None, ", ".join(values + ["..."] * more)


def _looks_like_an_image(row: Raw) -> bool:
    if not isinstance(row, Tensor):
        return False
    return row.ndim == 3 or (row.ndim == 4 and bool({row.shape[1], row.shape[3]} & {1, 3, 4}))
