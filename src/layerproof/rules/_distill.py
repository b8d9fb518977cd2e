"""A classifier that stops at the rules' layer for the inputs that a rule matches."""

import os
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from layerproof.data import (
    Classes,
    Columns,
    Progress,
    Raw,
    Stream,
    as_raw,
    blaming,
    count_rows,
    no_progress,
    readable_labels,
    take,
)
from layerproof.errors import DataError, ModelError, QueryError
from layerproof.rules._subject import Reading
from layerproof.rules._table import open_rows
from layerproof.store import csv_rows

if TYPE_CHECKING:
    from layerproof.rules._rules import Rules

BATCH = 256


@dataclass(frozen=True)
class Comparison:
    """The distilled model beside the original, on the same batches."""

    rows: int
    early: float
    """The share of the rows that a rule answered."""
    agreement: float
    accuracy: float | None
    original_accuracy: float | None
    seconds: float
    original_seconds: float


class Distilled:
    """With proved rules only, its predictions are the original's."""

    def __init__(self, rules: "Rules") -> None:
        if not all(isinstance(rule.conclusion, int) for rule in rules):
            raise QueryError("distilling needs rules whose conclusions are classes")
        self.rules, self._subject = rules, rules.subject
        self._classes = np.array([*(rule.conclusion for rule in rules), -1], np.intp)
        model, tap = self._subject.source.model, self._subject.setup.tap
        self._exit = None
        if model is not None and tap is not None:
            if tap.tokens or tap.batch_axis:
                raise ModelError(f"a pass cannot stop at {tap.name!r}, which holds sequences")
            self._exit = model.exit_at(tap)
        self._checked = self._exit is None

    def __call__(self, x: Any) -> NDArray[np.intp]:
        """The predicted class of each input in a batch."""
        return self._predict(as_raw(x))[0]

    def compare(
        self,
        data: Any,
        columns: Columns | None = None,
        batch_size: int = BATCH,
        progress: Progress = no_progress,
        output: str | os.PathLike[str] | None = None,
    ) -> Comparison:
        """Run both models on the data. `output` is id,prediction,early."""
        subject, record = self._subject, self.rules.record
        dataset = open_rows(data, columns, subject.schema, record.columns)
        names = record.classes or [
            f.name for f in subject.schema.outputs if subject.setup.outputs > 1
        ]
        classes = Classes.resolve(subject.outputs.classes, names or None, [dataset])
        seconds, parts, rows = np.zeros(2), list[Any](), list[Any]()
        runs = (self._predict, lambda raw: (self._original(subject.prepare(raw)[0]), None))
        for batch in Stream(dataset, batch_size, "Comparing", progress):
            rows += [(name, row in batch.faults) for row, name in enumerate(batch.ids) if output]
            if len(batch.faults) == len(batch.ids):
                continue
            found: list[Any] = [None, None]
            with blaming(dataset.name):
                if not parts:
                    self._warm_up(batch.inputs)
                for at in (0, 1) if len(parts) % 2 else (1, 0):
                    start, found[at] = time.perf_counter(), runs[at](batch.inputs)
                    seconds[at] += time.perf_counter() - start
            labels = (
                readable_labels(batch, classes, dataset.name).numpy()
                if batch.labels
                else 0 * found[1][0] - 1
            )
            parts.append(np.stack([*found[0], found[1][0], labels]))
        if not parts:
            raise DataError(f"{dataset.name}: no row is readable")
        ours, early, theirs, labels = np.hstack(parts)
        if output is not None:
            answers = zip(ours.tolist(), np.where(early, "true", "false").tolist(), strict=True)
            with csv_rows(output) as write:
                write(["id", "prediction", "early"])
                for name, unreadable in rows:
                    write([name, *(("", "") if unreadable else next(answers))])
        accuracies = [
            None if labels.min() < 0 else float((p == labels).mean()) for p in (ours, theirs)
        ]
        shares = float(early.mean()), float((ours == theirs).mean())
        return Comparison(
            len(ours), *shares, accuracies[0], accuracies[1], float(seconds[0]), float(seconds[1])
        )

    def _warm_up(self, raw: Raw) -> None:
        """The first pass of each model is slow, and so is the first of a larger size."""
        inputs = self._subject.prepare(raw)[0]
        self._original(inputs)
        self._predict(raw)
        if self._exit is not None:
            self._exit(inputs, lambda activations: torch.arange(len(activations)))

    def _predict(self, raw: Raw) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
        """The classes, and which of them a rule gave."""
        subject = self._subject
        inputs, x, finite = subject.prepare(raw)
        if self._exit is None:
            found = self._classes[self.rules.match(raw)]
            if not (early := found >= 0).all():
                found[~early] = self._original(take(inputs, np.flatnonzero(~early).tolist()))
            return found, early
        if not self._checked:
            self._check(inputs)
        found, neurons = np.full(count_rows(raw), -1), self.rules.matcher[0].neurons

        def choose(activations: Tensor) -> Tensor:
            flat = activations.flatten(1)
            subject.check_width(flat.shape[1])
            values = (
                (flat.float() if flat.itemsize < 4 else flat).numpy(force=True).take(neurons, 1)
            )
            reading = Reading(x, values, None, finite & np.isfinite(values.sum(1)))
            found[:] = self._classes[self.rules.match_reading(reading)]
            return torch.from_numpy(np.flatnonzero(found < 0))

        scores, early = self._exit(inputs, choose), found >= 0
        if scores is not None:
            found[~early] = self._classes_of(scores)
        return found, early

    def _check(self, inputs: Any) -> None:
        """That a row which goes on alone past the layer ends as it does in a whole pass."""
        assert self._exit is not None
        last = count_rows(inputs) - 1
        few: Any = take(inputs, [0, last // 2, last])
        whole = self._subject.scores(few)[1:]
        try:
            part: Any = self._exit(few, lambda _: torch.tensor([1, 2]))
            same = part is not None and part.shape == whole.shape
            same = same and torch.allclose(
                part, whole, 1e-3, 1e-3 * float(whole.nan_to_num().abs().max()), equal_nan=True
            )
        except Exception:
            same = False
        if not same:
            raise ModelError(
                f"a pass cannot stop at {self._subject.setup.layer!r}, since something bypasses "
                "it; infer the rules at a layer that everything passes through"
            )
        self._checked = True

    def _original(self, inputs: Any) -> NDArray[np.intp]:
        subject = self._subject
        if subject.source.model is not None and subject.setup.fed:
            return self._classes_of(subject.scores(inputs))
        run = subject.network.original or subject.network
        return subject.outputs.predict(
            np.asarray(run(inputs.flatten(1).double().numpy(force=True)))
        )

    def _classes_of(self, scores: Tensor) -> NDArray[np.intp]:
        return self._subject.outputs.predict(
            scores.reshape(len(scores), -1).double().numpy(force=True)
        )
