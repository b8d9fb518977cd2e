"""Calibrate a fitted guard again, on fresh rows. The probes and the checks' networks stay."""

from dataclasses import replace

import numpy as np

from layerproof.data import Classes, Stream
from layerproof.guard._evaluation import evaluate
from layerproof.guard._options import FitOptions
from layerproof.guard._recording import Recording
from layerproof.guard._repeats import Repeats
from layerproof.guard._settle import HeldOut, request_of, require_labels
from layerproof.guard._sketch import Sketch
from layerproof.guard._state import State

NO_SKETCH = (
    "This guard holds no trace of its training rows, so nothing checked that the calibration rows "
    "are new to it. The promise holds only if they are."
)


def recalibrate(state: State, stream: Stream, classes: Classes, options: FitOptions) -> State:
    require_labels(stream)
    record, request, repeats = state.record, request_of(options, classes), Repeats()
    # From before any calibration, so that these rows may include the earlier ones.
    judge = state.judge.but(scorer=state.unrefined)
    judge = judge.but(bar=0 if options.threshold is None else judge.scorer.bar(options.threshold))
    counts = np.array(record.class_counts or judge.vouched.tolist(), float)
    with Recording(state.observer, classes, stream.dataset.name, held_out=True) as rows:
        held_out = HeldOut.record(rows, stream, repeats, request)
        if request and state.sketch is not None:
            sketch, trained = Sketch(state.sketch), record.summary.training_rows
            repeats.refuse_sketched(sketch, trained, rows.name, by_chance=options.allow_repeats)
        result, notes = held_out.settle(judge, counts / counts.sum(), options)
    notes += [NO_SKETCH] * (bool(request) and state.sketch is None)
    summary = {
        "threshold": result.judge.threshold if options.threshold is None else options.threshold,
        "guarantee": result.guarantee,
        "checks": result.judge.false_alarms,
        "calibration_rows": rows.rows,
        "learning_rows": result.learning_rows,
        "evaluation": evaluate(result.outcomes, result.judge, classes, rows.skipped),
        "notes": (*record.training_notes, *notes),
    }
    changes = {"bar": result.judge.bar, "false_alarms": options.budget}
    record = record.model_copy(
        update={**changes, "summary": record.summary.model_copy(update=summary)}
    )
    return replace(state, judge=result.judge, record=record, reference=result.reference)
