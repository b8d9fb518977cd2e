"""The guard as users hold it."""

import logging
import os
from collections.abc import Iterator, Sequence
from typing import Any, Self

import torch
from torch import Tensor

from layerproof.data import (
    Batch,
    Classes,
    Columns,
    Preprocessing,
    Progress,
    Raw,
    Stream,
    as_raw,
    blaming,
    count_rows,
    is_frame,
    no_progress,
    open_data,
    readable_labels,
)
from layerproof.errors import DataError
from layerproof.guard import _storage
from layerproof.guard._evaluation import Evaluation, evaluate
from layerproof.guard._fit import fit
from layerproof.guard._judge import Judge
from layerproof.guard._observer import Observer
from layerproof.guard._options import BATCH_SIZE, FitOptions
from layerproof.guard._outcomes import Outcomes
from layerproof.guard._record import Guarantee, Record, Summary
from layerproof.guard._verdict import Scored, Verdict
from layerproof.models import load_model
from layerproof.usercode import Function

logger = logging.getLogger("layerproof")


class Guard:
    """Says, for each input, whether to trust the model's prediction. Threads may share one.

    Make one with `fit` or `load`. It cannot be altered, since that would void its guarantee.
    """

    def __init__(
        self, observer: Observer, judge: Judge, record: Record, behaviour: dict[str, Tensor]
    ) -> None:
        self._observer, self._judge = observer, judge
        self._record, self._behaviour = record, behaviour
        self._classes = Classes(record.head.classes, record.class_names)
        # Inference mode is quicker, but a tensor that a model caches in it, as transformers do with
        # positions, breaks later training. So it is for deep CNNs, which gain the most.
        self._without_gradients = torch.inference_mode if record.form.interleaved else torch.no_grad

    @classmethod
    def fit(cls, model: Any, train: Any, calibration: Any = None, **options: Any) -> Self:
        """Guard a torch module, or a model named as on the command line. See `FitOptions`.

        Data is a path, `(x, y)`, a torch Dataset or a loader. `train` needs no labels.
        """
        checked = FitOptions.of(calibration=calibration, **options)
        with torch.inference_mode(False), torch.no_grad():
            guard = cls(*fit(load_model(model), train, checked))
        for warning in guard.summary.evaluation.warnings:
            logger.warning(warning)
        return guard

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        model: Any,
        *,
        transform: Function | None = None,
        views: Function | Sequence[Function] = (),
    ) -> Self:
        """Open a saved guard. Your own `transform` and `views` are needed again, as at fit time."""
        with torch.no_grad():
            return cls(*_storage.load(path, model, transform, views))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a safetensors file, atomically. It holds none of the data and no code."""
        _storage.save(path, self._judge, self._record, self._behaviour)

    @property
    def summary(self) -> Summary:
        return self._record.summary

    @property
    def threshold(self) -> float:
        """An input is accepted if its score is at least this, and it passes the other checks."""
        return self.summary.threshold

    @property
    def guarantee(self) -> Guarantee | None:
        return self.summary.guarantee

    @property
    def classes(self) -> Classes:
        return self._classes

    @property
    def preprocessing(self) -> Preprocessing | None:
        """What the guard does to images, unless the model brings a processor."""
        return self._record.form.images

    def __call__(self, x: Any) -> Verdict:
        """Judge one batch, given in the same form as the data at fit time."""
        raw = as_raw(x) if isinstance(x, Tensor) or not is_frame(x) else self._features_of(x)
        if not (rows := count_rows(raw)):
            return self._judge.nothing()
        with self._without_gradients():
            logits, features = self._observer.observe(*self._observer.feeder(raw))
        # A copy made out here is an ordinary tensor, which the caller may change in place.
        return self._judge(logits.clone(), features, rows)

    def score(
        self,
        data: Any,
        *,
        columns: Columns | None = None,
        batch_size: int = BATCH_SIZE,
        progress: Progress = no_progress,
    ) -> Iterator[Scored]:
        """Judge a whole data set, a row at a time and in order. An unreadable row is rejected."""
        for batch, verdict in self._judged(self._open(data, columns, batch_size, progress)):
            yield from verdict.rows(batch)

    def evaluate(
        self,
        data: Any,
        *,
        columns: Columns | None = None,
        batch_size: int = BATCH_SIZE,
        progress: Progress = no_progress,
    ) -> Evaluation:
        """Measure the guard on labelled data, beside the top softmax value."""
        stream = self._open(data, columns, batch_size, progress)
        name, unreadable = stream.dataset.name, 0

        def labelled() -> Iterator[tuple[Verdict, Tensor]]:
            nonlocal unreadable
            for batch, verdict in self._judged(stream):
                unreadable += len(batch.faults)
                yield verdict, readable_labels(batch, self._classes, name)

        outcomes = Outcomes.of(labelled())
        with blaming(name):
            return evaluate(outcomes, self._judge.bar, self._classes, unreadable)

    def _features_of(self, frame: Any) -> Raw:
        """A data frame as one batch, with its columns in the order of fit time."""
        if not len(frame):
            return []
        batch, *others = self._open(frame, None, len(frame), no_progress)
        if batch.faults or others:
            raise DataError("this frame has empty inputs or too many rows; use guard.score on it")
        return batch.inputs

    def _open(self, data: Any, given: Columns | None, size: int, progress: Progress) -> Stream:
        stored, overrides = self._record.columns, given or Columns()
        if stored and overrides.features and overrides.features != stored.features:
            raise DataError("a guard reads the features that it was fitted on; drop --features")
        columns = (stored or Columns()).model_copy(update=overrides.model_dump(exclude_none=True))
        dataset = open_data(data, columns, stored=stored is not None)
        for role in ("label", "id"):
            wanted = getattr(overrides, role)
            if wanted and dataset.columns and getattr(dataset.columns, role) is None:
                raise DataError(f"{dataset.name}: there is no {role} column called {wanted!r}")
        return Stream(dataset, size, "Scoring", progress)

    def _judged(self, stream: Stream) -> Iterator[tuple[Batch, Verdict]]:
        with blaming(stream.dataset.name):
            self._observer.feeder.check_scale(stream.first.inputs)
            for batch in stream:
                yield batch, self(batch.inputs)
