"""Fit a guard: record one pass over each data set, then fit probes, score and threshold."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from torch import Tensor

from layerproof.data import Classes, Stream, blaming, open_data, readable_labels
from layerproof.errors import CertificationError, DataError, LayerproofError, ModelError
from layerproof.guard._calibrate import Calibrated, Calibration, judged
from layerproof.guard._canary import Canary
from layerproof.guard._certify import Request
from layerproof.guard._evaluation import evaluate
from layerproof.guard._independence import batch_noise
from layerproof.guard._judge import Judge
from layerproof.guard._observer import Observer
from layerproof.guard._options import FitOptions
from layerproof.guard._pooling import Pool
from layerproof.guard._record import Record, Summary
from layerproof.guard._recording import Recording
from layerproof.guard._repeats import Repeats
from layerproof.guard._sanity import measured_accuracy
from layerproof.guard._scorers import SCORERS
from layerproof.guard._views import resolve_views
from layerproof.models import Feeder, Model
from layerproof.usercode import function_name, resolve_function


def fit(
    model: Model, train: object, options: FitOptions
) -> tuple[Observer, Judge, Record, dict[str, Tensor]]:
    """The parts of a guard, and last its behaviour on the canary."""
    streams = _open(train, options)
    with blaming(streams[0].dataset.name):
        observer = _observer(model, streams[0], options)
    names = options.classes and [str(name) for name in options.classes]
    classes = Classes.resolve(
        observer.head.classes, names or model.class_names, [s.dataset for s in streams]
    )
    request = Request(
        options.max_error, {classes.index(label): rate for label, rate in options.max_miss.items()}
    )
    if len(request.max_miss) < len(options.max_miss):
        raise LayerproofError("--max-miss names one class twice")
    repeats, notes = Repeats(), list[str]()
    with _record(observer, classes, streams, repeats, request) as (training, calibration, noise):
        accuracy = measured_accuracy(training, classes)
        if calibration and request:
            repeats.refuse_overlap(calibration.name, by_chance=options.allow_repeats)
        counts = training.class_counts()
        judge = _first_judge(training, counts, options)
        if calibration is None:
            result = Calibrated(judge, None, judged(training, judge), 0)
        else:
            stale, notes = repeats.stale()
            if options.allow_repeats:
                stale, notes = np.zeros_like(stale), []
            shares = (counts / counts.sum()).double().numpy()
            rows = Calibration(judge, calibration, stale, shares, classes, options.seed, noise)
            try:
                result = rows.run(request)
            except CertificationError as error:
                raise CertificationError(" ".join([str(error), *notes])) from None
    bar, measured = result.judge.bar, calibration or training
    threshold = judge.scorer.score(torch.tensor(bar, dtype=torch.float64)).item()
    summary = Summary(
        method=options.chosen_method,
        layers=judge.layers[:-1],
        views=tuple(view.name for view in observer.views),
        threshold=threshold if options.threshold is None else options.threshold,
        guarantee=result.guarantee,
        training_rows=training.rows,
        training_accuracy=accuracy,
        calibration_rows=calibration.rows if calibration else 0,
        learning_rows=result.learning_rows,
        evaluation=evaluate(result.outcomes, bar, classes, measured.skipped),
        notes=(*_notes(training, judge), *notes),
    )
    canary = Canary.like(streams[0].example(), observer.feeder.form.integers)
    record = Record(
        fingerprint=model.fingerprint(),
        form=observer.feeder.form,
        transform=None if options.transform is None else function_name(options.transform),
        head=observer.head,
        pools=observer.pools,
        class_names=classes.names,
        columns=next((s.dataset.columns for s in streams[::-1] if s.dataset.columns), None),
        canary=canary,
        bar=bar,
        summary=summary,
    )
    return observer, result.judge, record, canary.stable_behaviour(observer)


def _open(train: object, options: FitOptions) -> list[Stream]:
    """The training data and, if there is any, the calibration data with the same features."""
    # A named label column may be in the calibration data alone, which must have it.
    lenient = options.calibration is not None and options.columns.label is not None
    training = open_data(train, options.columns, name="the training data", stored=lenient)
    streams = [Stream(training, options.batch_size, "Training data", options.progress)]
    if options.calibration is not None:
        columns = options.columns
        if training.columns:
            columns = columns.model_copy(update={"features": training.columns.features})
        calibration = open_data(options.calibration, columns, name="the calibration data")
        streams.append(
            Stream(calibration, options.batch_size, "Calibration data", options.progress)
        )
        if streams[1].first.labels is None:
            raise DataError(
                f"{calibration.name}: calibration needs labels, and there are none; "
                "in a table, name their column with --label"
            )
    return streams


def _observer(model: Model, training: Stream, options: FitOptions) -> Observer:
    transform = None if options.transform is None else resolve_function(options.transform)
    feeder, structure = Feeder.find(model, training.example(), options.preprocessing, transform)
    depths = SCORERS[options.chosen_method].depths
    named = [options.layers] if isinstance(options.layers, str) else list(map(str, options.layers))
    layers = structure.named(named) if named else structure.at_depths(depths)
    if depths and not layers:
        raise ModelError(
            f"found no hidden layer in {model.name}; name some with --layers, or use --method msp"
        )
    pools = [Pool.of(layer) for layer in layers]
    return Observer(model, feeder, structure.head, pools, resolve_views(options.views))


@contextmanager
def _record(
    observer: Observer, classes: Classes, streams: list[Stream], repeats: Repeats, request: Request
) -> Iterator[tuple[Recording, Recording | None, float]]:
    """Both recordings and, for a request, how far a logit moves with its batch.

    Calibration rows go first: they are fewer, so a mistake in the set-up shows sooner.
    """
    noise = 0.0
    for stream in streams:
        if stream.first.labels is not None:
            readable_labels(stream.first, classes, stream.dataset.name)
    with ExitStack() as stack:
        training, *held_out = (
            stack.enter_context(
                Recording(observer, classes, stream.dataset.name, held_out=place > 0)
            )
            for place, stream in enumerate(streams)
        )
        for calibration in held_out:
            with blaming(calibration.name):
                observer.feeder.check_scale(streams[1].example())
                calibration.record(streams[1], repeats.note_calibration)
                noise = batch_noise(observer, calibration.sample) if request else 0.0
            measured_accuracy(calibration, classes)
        with blaming(training.name):
            training.record(streams[0], repeats.note_training)
        yield training, next(iter(held_out), None), noise


def _first_judge(training: Recording, counts: Tensor, options: FitOptions) -> Judge:
    """The judge that the training data alone gives."""
    method = SCORERS[options.chosen_method]
    scorer = method.fixed(training, options)
    return Judge(
        method.probes.fit(training, options.seed, options.progress),
        scorer,
        torch.ones_like(counts, dtype=torch.bool) if options.allow_unseen else counts > 0,
        (*(pool.layer.name for pool in training.observer.pools), "output"),
        0.0 if options.threshold is None else scorer.bar(float(options.threshold)),
    )


def _notes(training: Recording, judge: Judge) -> Iterator[str]:
    if training.skipped:
        yield f"{training.skipped} training rows were unreadable or not finite, and were left out."
    if unseen := int((~judge.vouched).sum()):
        yield (
            f"{unseen} of the {len(judge.vouched)} classes have no training rows, so predictions "
            "of them are rejected. --allow-unseen judges those by their score instead."
        )
