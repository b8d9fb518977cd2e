"""The one pass over a data set that fitting makes, and what it leaves on disk."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from layerproof.data import Batch, Classes, Raw, readable_labels
from layerproof.errors import DataError
from layerproof.guard._observer import Observer
from layerproof.guard._sample import Sample
from layerproof.guard._spool import Spool


@dataclass(frozen=True)
class Observations:
    """Some rows of a recording, shaped as `Observer.observe` shapes them."""

    logits: Tensor
    features: Tensor
    labels: Tensor


class Recording(Spool):
    """Each row's label, logits and pooled features.

    Training leaves out rows that are not finite. Held-out rows are all kept, and seen in every
    view: which of them count is for the judge to say, exactly as it will later.
    """

    def __init__(self, observer: Observer, classes: Classes, name: str, *, held_out: bool) -> None:
        self.name, self.observer, self.classes = name, observer, classes
        self._held_out = held_out
        self.passes = 1 + (len(observer.views) if held_out else 0)
        self.confusion: Counter[tuple[int, int]] = Counter()
        """How many rows had each (label, prediction)."""
        self.labelled = False
        self.skipped = 0
        """Rows that were not kept."""
        self.sample = Sample()
        """Of held-out rows."""
        per_pass = classes.count + observer.depth * observer.width
        super().__init__(1 + self.passes * per_pass)

    def record(self, batches: Iterable[Batch], notice: Callable[[Raw], None]) -> None:
        """Run the model over the batches. `notice` sees each batch's inputs."""
        for batch in batches:
            self.skipped += len(batch.faults)
            if len(batch.faults) < len(batch.ids):
                inputs, taint = self.observer.feeder(batch.inputs)
                observed = self.observer.observe(inputs, taint, views=self.passes > 1)
                self._keep(batch, *observed)
                # A transform may be random, and then only the rows before it can be recognised.
                notice(batch.inputs if self.observer.feeder.transforms else inputs)
        if not self.confusion:
            raise DataError(
                f"{self.name}: no row is usable: each is unreadable, holds NaN or infinity, "
                "or makes the model return them"
            )

    def read(self, indices: Sequence[int]) -> Observations:
        return self._unpack(self.take(indices))

    def read_all(self) -> Iterator[Observations]:
        return map(self._unpack, self.chunks())

    def class_counts(self) -> Tensor:
        counts = [0] * self.classes.count
        for (label, _), rows in self.confusion.items():
            counts[label] += rows
        return torch.tensor(counts)

    def _keep(self, batch: Batch, logits: Tensor, features: Tensor) -> None:
        size = len(logits) // self.passes
        labels = predictions = logits[:size].argmax(1).cpu()
        if batch.labels is not None:
            labels, self.labelled = readable_labels(batch, self.classes, self.name), True
        passes = torch.cat([logits, *features], 1).unflatten(0, (self.passes, size))
        rows = torch.cat([labels[:, None].float(), *passes.cpu()], 1)
        # Minus infinity is a legitimate logit: that of a masked class.
        sound = (logits[:size].amax(1) + features[:, :size].sum((0, 2))).isfinite().cpu()
        kept = rows if self._held_out or sound.all() else rows[sound]
        self.append(kept)
        self.skipped += size - len(kept)
        if self._held_out:
            self.sample.offer(batch.inputs, sound)
        self.confusion.update(zip(labels[sound].tolist(), predictions[sound].tolist(), strict=True))

    def _unpack(self, rows: Tensor) -> Observations:
        rows, observer = rows.to(self.observer.model.device), self.observer
        passes = rows[:, 1:].unflatten(1, (self.passes, -1)).transpose(0, 1).flatten(0, 1)
        count = self.classes.count
        features = passes[:, count:].reshape(len(passes), observer.depth, observer.width)
        return Observations(passes[:, :count], features.transpose(0, 1), rows[:, 0].long())
