"""The one pass over a data set that fitting makes, and what it leaves on disk."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from layerproof.data import Batch, Classes, Part, Raw, bundles, readable_labels
from layerproof.errors import DataError
from layerproof.guard._observer import Observer
from layerproof.guard._repeats import Digests
from layerproof.guard._sample import Sample
from layerproof.guard._sharing import in_order
from layerproof.guard._spool import Spool
from layerproof.parallel import Workers


@dataclass(frozen=True)
class Observations:
    """Some rows of a recording, shaped as `Observer.observe` shapes them."""

    logits: Tensor
    features: Tensor
    labels: Tensor


@dataclass(frozen=True)
class _Seen:
    """The readable rows of one batch, on the CPU."""

    rows: Tensor
    """As a recording keeps them."""
    sound: Tensor
    predictions: Tensor
    labelled: bool
    digests: Digests


@dataclass(frozen=True)
class _Pass:
    """The part of recording that a worker can do."""

    observer: Observer
    classes: Classes
    name: str
    passes: int

    def __call__(self, batch: Batch) -> tuple[int, _Seen | None]:
        """How many rows are unreadable, and the others."""
        if len(batch.faults) == len(batch.ids):
            return len(batch.faults), None
        feeder = self.observer.feeder
        inputs, taint = feeder(batch.inputs)
        logits, features = self.observer.observe(inputs, taint, views=self.passes > 1)
        digests = Digests.of(feeder.recognisable(batch.inputs, inputs))
        size, classes = len(logits) // self.passes, logits.shape[1]
        # Minus infinity is a legitimate logit: that of a masked class.
        sound = (logits[:size].amax(1) + features[:, :size].sum((0, 2))).isfinite().cpu()
        passes = torch.cat([logits, *features], 1).unflatten(0, (self.passes, size)).cpu()
        labels = predictions = passes[0, :, :classes].argmax(1)
        if labelled := batch.labels is not None:
            labels = readable_labels(batch, self.classes, self.name)
        rows = torch.cat([labels[:, None].float(), *passes], 1)
        return len(batch.faults), _Seen(rows, sound, predictions, labelled, digests)


def _over_bundle(run: _Pass, bundle: list[Part]) -> list[tuple[int, _Seen | None]]:
    return [run(batch) for part in bundle for batch in part.batches()]


class Recording(Spool):
    """Each row's label, logits and pooled features.

    Training leaves out rows that are not finite. Held-out rows are all kept, and seen in every
    view: which of them count is for the judge to say, exactly as it will later.
    """

    def __init__(
        self,
        observer: Observer,
        classes: Classes,
        name: str,
        *,
        held_out: bool,
        workers: Workers | None = None,
    ) -> None:
        self.name, self.observer, self.classes = name, observer, classes
        self._held_out, self._workers = held_out, workers or Workers(1)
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

    def record(self, parts: Iterable[Part], notice: Callable[[Digests], None]) -> None:
        """Run the model over the data. `notice` sees each batch's digests, in order."""
        run = _Pass(self.observer, self.classes, self.name, self.passes)
        batches = (batch for part in parts for batch in part.batches())
        if self._workers.here:
            for batch in batches:
                self._keep(batch.inputs, *run(batch), notice)
        else:
            # The sample needs held-out inputs, so those are decoded here.
            self._share(run, batches if self._held_out else parts, notice)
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

    def _share(self, run: _Pass, parts: Iterable[Part], notice: Callable[[Digests], None]) -> None:
        sent: deque[Raw] = deque()

        def jobs() -> Iterator[list[Part]]:
            for bundle in bundles(parts, with_files=self._workers.on_ray):
                if self._held_out:
                    sent.extend(batch.inputs for part in bundle for batch in part.batches())
                yield bundle

        device = self.observer.model.device
        with closing(in_order(self._workers, partial(_over_bundle, run), jobs(), device)) as ended:
            for results in ended:
                for result in results:
                    self._keep(sent.popleft() if self._held_out else [], *result, notice)

    def _keep(
        self, inputs: Raw, unreadable: int, seen: _Seen | None, notice: Callable[[Digests], None]
    ) -> None:
        self.skipped += unreadable
        if seen is None:
            return
        rows, sound = seen.rows, seen.sound
        kept = rows if self._held_out or sound.all() else rows[sound]
        self.append(kept)
        self.skipped += len(rows) - len(kept)
        self.labelled |= seen.labelled
        if self._held_out:
            self.sample.offer(inputs, sound)
        labels, predictions = rows[sound, 0].long(), seen.predictions[sound]
        self.confusion.update(zip(labels.tolist(), predictions.tolist(), strict=True))
        notice(seen.digests)

    def _unpack(self, rows: Tensor) -> Observations:
        rows, observer = rows.to(self.observer.model.device), self.observer
        passes = rows[:, 1:].unflatten(1, (self.passes, -1)).transpose(0, 1).flatten(0, 1)
        count = self.classes.count
        features = passes[:, count:].reshape(len(passes), observer.depth, observer.width)
        return Observations(passes[:, :count], features.transpose(0, 1), rows[:, 0].long())
