"""The one pass over a data set that fitting makes, and what it leaves on disk."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from layerproof.data import Batch, Classes, Inputs
from layerproof.errors import DataError
from layerproof.guard._observer import Observer
from layerproof.guard._spool import Spool
from layerproof.guard._stream import readable_labels


@dataclass(frozen=True)
class Observations:
    """Some rows of a recording, shaped as `Observer.observe` shapes them."""

    logits: Tensor
    features: Tensor
    labels: Tensor


class Recording(Spool):
    """Each usable row's label, logits and pooled features."""

    def __init__(self, observer: Observer, classes: Classes, name: str, *, views: bool) -> None:
        self.name, self.observer, self._classes = name, observer, classes
        self.passes = 1 + (len(observer.views) if views else 0)
        self.confusion: Counter[tuple[int, int]] = Counter()
        """How many rows had each (label, prediction)."""
        self.labelled = False
        self.skipped = 0
        """Rows that were unreadable or not finite, which any guard rejects."""
        per_pass = classes.count + len(observer.pools) * observer.width
        super().__init__(1 + self.passes * per_pass)

    def record(self, batches: Iterable[Batch], notice: Callable[[Inputs, Tensor], None]) -> None:
        """Run the model over the batches. `notice` sees each batch, and which rows were kept."""
        for batch in batches:
            self.skipped += len(batch.faults)
            if len(batch.faults) < len(batch.ids):
                inputs, taint = self.observer.feeder(batch.inputs)
                observed = self.observer.observe(inputs, taint, views=self.passes > 1)
                notice(inputs, self._keep(batch, *observed))
        if not self.rows:
            raise DataError(
                f"{self.name}: no row is usable: each is unreadable, holds NaN or infinity, "
                "or makes the model return them"
            )

    def read(self, indices: Sequence[int]) -> Observations:
        return self._unpack(self.take(indices))

    def read_all(self) -> Iterator[Observations]:
        return map(self._unpack, self.chunks())

    def class_counts(self) -> Tensor:
        counts = [0] * self._classes.count
        for (label, _), rows in self.confusion.items():
            counts[label] += rows
        return torch.tensor(counts)

    def _keep(self, batch: Batch, logits: Tensor, features: Tensor) -> Tensor:
        size = len(logits) // self.passes
        labels = predictions = logits[:size].argmax(1).cpu()
        if batch.labels is not None:
            labels, self.labelled = readable_labels(batch, self._classes, self.name), True
        passes = torch.cat([logits, *features], 1).unflatten(0, (self.passes, size))
        rows = torch.cat([labels[:, None].float(), *passes.cpu()], 1)
        kept = rows.sum(1).isfinite()
        self.append(rows if kept.all() else rows[kept])
        self.skipped += size - int(kept.sum())
        self.confusion.update(zip(labels[kept].tolist(), predictions[kept].tolist(), strict=True))
        return kept

    def _unpack(self, rows: Tensor) -> Observations:
        rows, observer = rows.to(self.observer.model.device), self.observer
        passes = rows[:, 1:].unflatten(1, (self.passes, -1)).transpose(0, 1).flatten(0, 1)
        count = self._classes.count
        features = passes[:, count:].reshape(len(passes), len(observer.pools), observer.width)
        return Observations(passes[:, :count], features.transpose(0, 1), rows[:, 0].long())
