"""Batches on their way from a data set to the model."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

from torch import Tensor

from layerproof.data._classes import Classes
from layerproof.data._dataset import Batch, Dataset, Part
from layerproof.data._raw import Raw
from layerproof.errors import DataError, ModelError

Progress: TypeAlias = Callable[[str, int, int | None], None]
"""Called with a stage's name, the work done in it, and its total where that is known."""


def no_progress(stage: str, done: int, total: int | None) -> None:
    """The `Progress` that shows nothing."""


class Stream:
    """A data set's batches, to be iterated once. Its first readable batch can be seen early."""

    def __init__(self, dataset: Dataset, size: int, stage: str, progress: Progress) -> None:
        self.dataset, self._stage, self._progress = dataset, stage, progress
        self._parts = dataset.parts(size)
        self._seen: list[Batch] = []
        for batch in self._ahead():
            self._seen.append(batch)
            if len(batch.faults) < len(batch.ids):
                break
        self.first = self._seen[-1]

    def example(self) -> Raw:
        """The first readable inputs."""
        if len(self.first.faults) == len(self.first.ids):
            cause = next(iter(self.first.faults.values()))
            raise DataError(f"{self.dataset.name}: no row is readable ({cause})")
        return self.first.inputs

    def __iter__(self) -> Iterator[Batch]:
        for part in self.parts():
            yield from part.batches()

    def parts(self) -> Iterator[Part]:
        """Instead of iterating: the same rows, with most image files not yet decoded."""
        done = 0
        self._progress(self._stage, done, self.dataset.rows)
        for part in itertools.chain(self._seen, self._begun, self._parts):
            yield part
            done += len(part.ids)
            self._progress(self._stage, done, self.dataset.rows)

    def _ahead(self) -> Iterator[Batch]:
        for part in self._parts:
            self._begun = part.batches()
            for batch in self._begun:  # noqa: UP028 - `yield from` would close it with this one.
                yield batch


def readable_labels(batch: Batch, classes: Classes, source: str) -> Tensor:
    """The class of each row in `batch.inputs`."""
    labels = batch.labels and [x for row, x in enumerate(batch.labels) if row not in batch.faults]
    return classes.indices(labels, source)


@contextmanager
def blaming(source: str) -> Iterator[None]:
    """Name the data in any error that running the model on it raises."""
    try:
        yield
    except (DataError, ModelError) as error:
        if str(error).startswith(source):
            raise
        raise type(error)(f"{source}: {error}") from error.__cause__
