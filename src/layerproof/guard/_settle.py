"""From recorded calibration rows to a guard's final judge. Fitting and recalibrating share this."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from layerproof.data import Classes, Stream, blaming
from layerproof.errors import CertificationError, DataError, LayerproofError
from layerproof.guard._calibrate import Calibrated, Calibration
from layerproof.guard._certify import Request
from layerproof.guard._independence import batch_noise
from layerproof.guard._judge import Judge
from layerproof.guard._options import FitOptions
from layerproof.guard._recording import Recording
from layerproof.guard._repeats import Repeats
from layerproof.guard._sanity import measured_accuracy


class Index(int):
    """A class by its place, even among classes whose names are numbers."""


def request_of(options: FitOptions, classes: Classes) -> Request:
    caps = {
        int(label) if isinstance(label, Index) else classes.index(label): rate
        for label, rate in options.max_miss.items()
    }
    if len(caps) < len(options.max_miss):
        raise LayerproofError("--max-miss names one class twice")
    return Request(options.max_error, caps)


def require_labels(stream: Stream) -> None:
    if stream.first.labels is None:
        raise DataError(
            f"{stream.dataset.name}: calibration needs labels, and there are none; "
            "in a table, name their column with --label"
        )


@dataclass(frozen=True)
class HeldOut:
    """The recorded calibration rows."""

    recording: Recording
    repeats: Repeats
    request: Request
    noise: float
    """For a request, how far a logit moves with its batch."""

    @classmethod
    def record(
        cls, recording: Recording, stream: Stream, repeats: Repeats, asked: Request
    ) -> "HeldOut":
        plain = recording.observer.plain
        with blaming(recording.name):
            plain.feeder.check_scale(stream.example())
            recording.record(stream, repeats.note_calibration)
            noise = batch_noise(plain, recording.sample) if asked else 0.0
        measured_accuracy(recording, recording.classes)
        return cls(recording, repeats, asked, noise)

    def refuse_overlap(self, options: FitOptions) -> None:
        if self.request:
            self.repeats.refuse_overlap(self.recording.name, by_chance=options.allow_repeats)

    def settle(
        self, judge: Judge, class_shares: NDArray[np.float64], options: FitOptions
    ) -> tuple[Calibrated, list[str]]:
        """The calibrated judge, and what to tell about the rows."""
        stale, notes = self.repeats.stale()
        if options.allow_repeats:
            stale, notes = np.zeros_like(stale), []
        rows = Calibration(judge, self.recording, stale, class_shares, options.seed, self.noise)
        try:
            result = rows.screened(options.budget).run(self.request)
        except CertificationError as error:
            raise CertificationError(" ".join([str(error), *notes])) from None
        notes += [
            f"The check for {reason} inputs rejects {rate:.1%} of the calibration rows, more than "
            "--false-alarms, since many are nearly equal and the training data lacks them."
            for reason, rate in result.judge.false_alarms.items()
            if rate > 2 * max(options.budget, 1 / len(stale))
        ]
        return result, notes
