"""The guard as users hold it."""

import logging
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack

import torch
from torch import Tensor

from layerproof.attacks import Attack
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
    is_frame,
    no_progress,
    open_data,
    take,
)
from layerproof.errors import DataError, LayerproofError
from layerproof.guard import _storage
from layerproof.guard._evaluation import Evaluation
from layerproof.guard._examples import EXAMPLES, Example, Examples
from layerproof.guard._export import Exported
from layerproof.guard._fit import fit
from layerproof.guard._module import GuardModule, working
from layerproof.guard._options import BATCH_SIZE, FitOptions
from layerproof.guard._outcomes import Outcomes
from layerproof.guard._recalibrate import recalibrate
from layerproof.guard._record import Guarantee, Summary
from layerproof.guard._settle import Index
from layerproof.guard._state import State
from layerproof.guard._study import Plan, Study, study
from layerproof.guard._suitability import Suitability, suitability
from layerproof.guard._verdict import Scored, Verdict
from layerproof.models import load_on
from layerproof.usercode import Function

logger = logging.getLogger("layerproof")


class Reading(TypedDict, total=False):
    """How to read a data set."""

    columns: Columns | None
    batch_size: int
    progress: Progress


class Guard(GuardModule):
    """Says, for each input, whether to trust the model's prediction. Threads may share one.

    Make one with `fit` or `load`. It cannot be altered, since that would void its guarantee.
    """

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self._record = record = state.record
        self._classes = Classes(record.head.classes, record.class_names)

    @classmethod
    def fit(cls, model: Any, train: Any, calibration: Any = None, **options: Any) -> Self:
        """Guard a torch module, or a model named as on the command line. See `FitOptions`.

        Data is a path, `(x, y)`, a torch Dataset or a loader. `train` needs no labels.
        """
        checked = FitOptions.of(calibration=calibration, **options)
        with torch.inference_mode(False):
            loaded = load_on(checked.device, model)
        with working(loaded.device):
            return cls(fit(loaded, train, checked))._warned()

    def calibrate(
        self,
        data: Any,
        *,
        max_error: float | None = None,
        max_miss: Mapping[Any, float] | None = None,
        threshold: float | None = None,
        false_alarms: float | None = None,
        allow_repeats: bool = False,
        seed: int = 0,
        **reading: Unpack[Reading],
    ) -> Self:
        """A new guard with the same probes, calibrated on these labelled rows.

        Given no promise and no threshold, it makes this guard's promises again.
        """
        if max_error is None and not max_miss and threshold is None:
            if promised := self.guarantee:
                max_error = promised.max_error
                max_miss = {Index(at): rate for at, rate in promised.max_miss.items()}
            else:
                threshold = self.threshold
        if false_alarms is not None and not (false_alarms and self._judge.checks):
            raise LayerproofError("to add checks or to leave them out, fit again")
        checked = FitOptions.of(
            calibration=data,
            method=self.summary.method,
            max_error=max_error,
            max_miss=max_miss,
            threshold=threshold,
            false_alarms=false_alarms or self._record.false_alarms,
            allow_repeats=allow_repeats,
            seed=seed,
        )
        stream = self._open(data, **reading)
        with working(self._model.device):
            return type(self)(recalibrate(self._state, stream, self._classes, checked))._warned()

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        model: Any,
        *,
        transform: Function | None = None,
        views: Function | Sequence[Function] = (),
        device: str | None = None,
    ) -> Self:
        """Open a saved guard. Your own `transform` and `views` are needed again, as at fit time."""
        with working(torch.device("cpu")):
            return cls(_storage.load(path, model, device, transform, views))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a safetensors file, atomically. It holds none of the data and no code."""
        _storage.save(path, self._state)

    def export(
        self, path: str | os.PathLike[str], check: Any = None, **reading: Unpack[Reading]
    ) -> Exported:
        """Write model and guard as one ONNX file, once it has given the same results as Python.

        `check` is real data to compare decisions on as well.
        """
        from layerproof.guard._export.export import export  # Slow to import.

        judged = None if check is None else self._judged(self._open(check, **reading))
        with working(self._model.device):
            return export(self._state, self, path, judged)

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

    if TYPE_CHECKING:

        def __call__(self, x: Any) -> Verdict: ...

    def predict(self, x: Any, fallback: Callable[[Any], Any]) -> Tensor:
        """Each input's class: the model's where it is accepted, and else the fallback's.

        The fallback gets the rejected rows of `x`, if there are any, as one batch. It returns
        class indices, or a row of class scores for each.
        """
        raw = self._raw(x)
        verdict = self(raw)
        classes = verdict.prediction.clone()
        if rejected := (~verdict.accepted).nonzero()[:, 0].tolist():
            answers = torch.as_tensor(fallback(take(raw, rejected)))
            if answers.ndim == 2 and answers.shape[1] == self._classes.count:
                answers = answers.argmax(1)
            if answers.shape != (len(rejected),) or answers.is_floating_point():
                raise DataError(
                    f"the fallback gave {answers.dtype} of shape {tuple(answers.shape)}; it must "
                    f"give {len(rejected)} class indices, or as many rows of class scores"
                )
            classes[rejected] = answers.to(classes)
        return classes

    def score(self, data: Any, **reading: Unpack[Reading]) -> Iterator[Scored]:
        """Judge a whole data set, a row at a time and in order. An unreadable row is rejected."""
        for batch, verdict in self._judged(self._open(data, **reading)):
            yield from verdict.rows(batch)

    def beyond(self, data: Any, **reading: Unpack[Reading]) -> list[Scored]:
        """The rejected rows, worst first: the ones to label, or train on. Broken rows go last."""
        rejected = (row for row in self.score(data, **reading) if not row.accepted)
        return sorted(rejected, key=lambda row: math.inf if row.score is None else row.score)

    def examples(
        self, data: Any, count: int = EXAMPLES, **reading: Unpack[Reading]
    ) -> tuple[Example, ...]:
        """The worst rejected inputs, as pictures or text."""
        examples = self._examples(count)
        for batch, verdict in self._judged(self._open(data, **reading)):
            examples.offer(batch, verdict)
        return examples.worst()

    def suitability(self, data: Any, **reading: Unpack[Reading]) -> Suitability:
        """The share that is accepted, and an estimate of the accuracy, without labels."""
        return suitability(*self._unlabelled(self._open(data, **reading)), self._state)

    def evaluate(
        self,
        data: Any,
        *,
        attacks: str | Sequence[str] = (),
        unfamiliar: Any = None,
        seed: int = 0,
        **reading: Unpack[Reading],
    ) -> Evaluation:
        """Measure the guard on labelled data, beside the top softmax value. See `study`."""
        options = {"attacks": attacks, "unfamiliar": unfamiliar, "seed": seed, **reading}
        return self.study(data, examples=0, evasions=False, **options).evaluation

    def study(
        self,
        data: Any,
        *,
        attacks: str | Sequence[str] = (),
        unfamiliar: Any = None,
        examples: int = EXAMPLES,
        evasions: bool = True,
        seed: int = 0,
        **reading: Unpack[Reading],
    ) -> Study:
        """The evaluation, with the worst rejected inputs and the attacks that were accepted.

        An attack is written as in "fgsm" or "pgd:0.03". `unfamiliar` is data of no class that the
        model knows, or a dict of such by name.
        """
        parsed = [Attack.parse(a) for a in ([attacks] if isinstance(attacks, str) else attacks)]
        stream, others = self._open(data, **reading), {}
        named = unfamiliar if isinstance(unfamiliar, dict) else {"": unfamiliar}
        for name, given in named.items():
            if given is not None:
                other = self._open(given, **reading)
                others[name or other.dataset.name] = self._unlabelled(other)[0]
        plan = Plan(parsed, others, self._examples(examples), evasions, seed)
        with blaming(name := stream.dataset.name), working(self._model.device):
            return study(self._judged(stream), name, self._state, self._classes, plan)

    def _warned(self) -> Self:
        for warning in self.summary.evaluation.warnings:
            logger.warning(warning)
        return self

    def _examples(self, count: int) -> Examples:
        columns = self._record.columns
        return Examples(count, self._classes, columns.features if columns else None)

    def _unlabelled(self, stream: Stream) -> tuple[Outcomes, int]:
        """The outcomes, with each prediction for its label, and how many rows were unreadable."""
        parts, unreadable = [], 0
        for batch, verdict in self._judged(stream):
            parts.append(Outcomes.of([(verdict, verdict.prediction)]))
            unreadable += len(batch.faults)
        return Outcomes.joined(parts), unreadable

    def _raw(self, x: Any) -> Raw:
        return as_raw(x) if isinstance(x, Tensor) or not is_frame(x) else self._features_of(x)

    def _features_of(self, frame: Any) -> Raw:
        """A data frame as one batch, with its columns in the order of fit time."""
        if not len(frame):
            return []
        batch, *others = self._open(frame, batch_size=len(frame))
        if batch.faults or others:
            raise DataError("this frame has empty inputs or too many rows; use guard.score on it")
        return batch.inputs

    def _open(
        self,
        data: Any,
        columns: Columns | None = None,
        batch_size: int = BATCH_SIZE,
        progress: Progress = no_progress,
    ) -> Stream:
        stored, overrides = self._record.columns, columns or Columns()
        if stored and overrides.features and overrides.features != stored.features:
            raise DataError("a guard reads the features that it was fitted on; drop --features")
        columns = (stored or Columns()).model_copy(update=overrides.model_dump(exclude_none=True))
        dataset = open_data(data, columns, stored=stored is not None)
        for role in ("label", "id"):
            wanted = getattr(overrides, role)
            if wanted and dataset.columns and getattr(dataset.columns, role) is None:
                raise DataError(f"{dataset.name}: there is no {role} column called {wanted!r}")
        return Stream(dataset, batch_size, "Scoring", progress)

    def _judged(self, stream: Stream) -> Iterator[tuple[Batch, Verdict]]:
        with blaming(stream.dataset.name):
            self._observer.feeder.check_scale(stream.first.inputs)
            for batch in stream:
                yield batch, self(batch.inputs)
