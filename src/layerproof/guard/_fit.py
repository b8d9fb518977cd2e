"""Fit a guard: record one pass over each data set, then fit probes, checks, score and threshold."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack

import torch
from torch import Tensor

from layerproof.attacks import STEP
from layerproof.data import Batch, Classes, Stream, blaming, open_data, readable_labels
from layerproof.errors import ModelError
from layerproof.guard._calibrate import Calibrated, judged
from layerproof.guard._canary import Canary
from layerproof.guard._checks import Attacked, Check, Unfamiliar
from layerproof.guard._checks.unfamiliar import MIN_ROWS
from layerproof.guard._evaluation import evaluate
from layerproof.guard._judge import Judge
from layerproof.guard._observer import Observer
from layerproof.guard._options import FitOptions
from layerproof.guard._pooling import Pool
from layerproof.guard._probes import Probes
from layerproof.guard._record import Record, Summary
from layerproof.guard._recording import Recording
from layerproof.guard._repeats import Repeats
from layerproof.guard._reserve import Reserve
from layerproof.guard._sanity import measured_accuracy
from layerproof.guard._scorers import SCORERS
from layerproof.guard._settle import HeldOut, request_of, require_labels
from layerproof.guard._sharing import workers_for
from layerproof.guard._state import State
from layerproof.guard._target import Target
from layerproof.guard._views import resolve_views
from layerproof.models import Feeder, Model
from layerproof.usercode import function_name, resolve_function

ATTACKED_ROWS, REVISITED_ROWS = 3000, 1000


def fit(model: Model, train: object, options: FitOptions) -> State:
    streams = _open(train, options)
    with blaming(streams[0].dataset.name):
        plain = _observer(model, streams[0], options)
    names = options.classes and [str(name) for name in options.classes]
    classes = Classes.resolve(
        plain.head.classes, names or model.class_names, [s.dataset for s in streams]
    )
    request, repeats = request_of(options, classes), Repeats()
    for stream in streams:
        if stream.first.labels is not None:
            readable_labels(stream.first, classes, stream.dataset.name)
    with ExitStack() as stack:
        passes = stack.enter_context(ExitStack())
        workers = passes.enter_context(workers_for(model, options.workers, options.ray))

        def recording(observer: Observer, stream: Stream) -> Recording:
            name, held_out = stream.dataset.name, stream is not streams[0]
            rows = Recording(observer, classes, name, held_out=held_out, workers=workers)
            return stack.enter_context(rows)

        def held_out(observer: Observer) -> HeldOut | None:
            if len(streams) < 2:
                return None
            rows = recording(observer, streams[1])
            return HeldOut.record(rows, streams[1], repeats, request)

        # Where they can, calibration rows go first: they are fewer, so a mistake shows sooner.
        calibration = None if options.revisits else held_out(plain)
        training = recording(plain, streams[0])
        reserved = ATTACKED_ROWS if options.attack_check else REVISITED_ROWS * options.revisits
        reserve = Reserve(reserved)
        with blaming(training.name):
            parts = reserve.passing(streams[0]) if reserved else streams[0].parts()
            training.record(parts, repeats.note_training)
        if not options.revisits:
            passes.close()
        accuracy, counts = measured_accuracy(training, classes), training.class_counts()
        if calibration:
            calibration.refuse_overlap(options)
        judge = _first_judge(training, reserve.batches, counts, options)
        observer, measured = judge.probes.watching(plain), training
        if options.revisits and (calibration := held_out(observer)):
            calibration.refuse_overlap(options)
        elif options.revisits:
            measured = recording(observer, streams[0])
            measured.record(reserve.batches, lambda _: None)
        if calibration:
            measured, shares = calibration.recording, (counts / counts.sum()).double().numpy()
            result, notes = calibration.settle(judge, shares, options)
        else:
            result, notes = Calibrated(judge, None, judged(measured, judge), 0, None), []
    training_notes = tuple(_notes(training, judge, options))
    summary = Summary(
        method=options.chosen_method,
        layers=judge.layers[:-1],
        views=tuple(view.name for view in observer.views),
        threshold=result.judge.threshold if options.threshold is None else options.threshold,
        guarantee=result.guarantee,
        checks=result.judge.false_alarms,
        training_rows=training.rows,
        training_accuracy=accuracy,
        calibration_rows=measured.rows if calibration else 0,
        learning_rows=result.learning_rows,
        evaluation=evaluate(result.outcomes, result.judge, classes, measured.skipped),
        notes=(*training_notes, *notes),
    )
    canary = Canary.like(streams[0].example(), observer.feeder.form.integers)
    record = Record(
        fingerprint=model.fingerprint(),
        form=observer.feeder.form,
        transform=None if options.transform is None else function_name(options.transform),
        head=observer.head,
        pools=observer.pools,
        class_names=classes.names,
        class_counts=tuple(counts.tolist()),
        training_notes=training_notes,
        columns=next((s.dataset.columns for s in streams[::-1] if s.dataset.columns), None),
        canary=canary,
        false_alarms=options.budget,
        bar=result.judge.bar,
        summary=summary,
    )
    behaviour, sketch = canary.stable_behaviour(plain), repeats.sketch.packed()
    return State(observer, result.judge, record, behaviour, result.reference, judge.scorer, sketch)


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
        require_labels(streams[1])
    return streams


def _observer(model: Model, training: Stream, options: FitOptions) -> Observer:
    transform = None if options.transform is None else resolve_function(options.transform)
    feeder, structure = Feeder.find(model, training.example(), options.preprocessing, transform)
    method = SCORERS[options.chosen_method]
    named = [options.layers] if isinstance(options.layers, str) else list(map(str, options.layers))
    layers = structure.named(named) if named else structure.at_depths(method.depths)
    if method.depths and not layers:
        raise ModelError(
            f"found no hidden layer in {model.name}; name some with --layers, or use --method msp"
        )
    pools = [Pool.of(layer, coarse=not method.probes.positions) for layer in layers]
    observer = Observer(model, feeder, structure.head, pools, resolve_views(options.views))
    if options.attack_check:  # So that a model with no gradients is refused before the long passes.
        Target(observer, [training.first])
    return observer


def _first_judge(
    training: Recording, reserve: Sequence[Batch], counts: Tensor, options: FitOptions
) -> Judge:
    """The judge that the training data alone gives."""
    method = SCORERS[options.chosen_method]
    scorer, probes = method.fixed(training, options), method.probes.fit(training, reserve, options)
    probes = probes.to(training.observer.model.device)
    return Judge(
        probes,
        scorer,
        list(_checks(training, reserve, probes, options)),
        torch.ones_like(counts, dtype=torch.bool) if options.allow_unseen else counts > 0,
        (*probes.names(training.observer), "output"),
        0.0 if options.threshold is None else scorer.bar(float(options.threshold)),
    )


def _checks(
    training: Recording, reserve: Sequence[Batch], probes: Probes, options: FitOptions
) -> Iterator[Check]:
    budget, seed = options.budget, options.seed
    if budget and not _without_unfamiliar(training, options):
        calibrated = options.calibration is not None
        yield Unfamiliar.fit(training, probes, budget, seed, weakness=calibrated)
    if options.attack_check:
        step = options.attack_step or STEP
        yield Attacked.fit(training.observer, reserve, step, budget, seed, options.progress)


def _without_unfamiliar(training: Recording, options: FitOptions) -> str:
    """Why there can be no check for unfamiliar inputs, if there cannot."""
    if training.rows < MIN_ROWS:
        return f"needs {MIN_ROWS} training rows"
    if options.allow_unseen and options.calibration is None and not training.class_counts().all():
        return "would reject the classes that --allow-unseen allows, unless it is calibrated"
    return ""


def _notes(training: Recording, judge: Judge, options: FitOptions) -> Iterator[str]:
    if training.skipped:
        yield f"{training.skipped} training rows were unreadable or not finite, and were left out."
    if options.budget and (cause := _without_unfamiliar(training, options)):
        yield f"There is no check for unfamiliar inputs, which {cause}."
    if unseen := int((~judge.vouched).sum()):
        yield (
            f"{unseen} of the {len(judge.vouched)} classes have no training rows, so predictions "
            "of them are rejected. --allow-unseen judges those by their score instead."
        )
