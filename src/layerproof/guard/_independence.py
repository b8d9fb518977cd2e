"""A promise is about single inputs, so an input's result must not depend on its batch.

A few rows run alone and in a batch. If their results differ, a random model, transform or view may
be the cause. That is harmless if each input gets a draw of its own, from a distribution that its
batch does not change, and three more tests ask whether it does.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from layerproof.data import Raw, count_rows, take
from layerproof.errors import CertificationError, DataError, ModelError
from layerproof.guard._generators import Generators
from layerproof.guard._observer import Observer
from layerproof.guard._sample import Sample

MAX_CHANGE = 0.05
"""As a share of the largest logit or feature. Half precision and quantisation stay below it."""
MASKED = -1e4
"""A log-probability this low rules a class out."""
MAX_BATCH = 256
DRAWS = (32, 64, 128, 256)
"""How many results of each row to compare, until they settle the question."""
SIGNIFICANT = 6
"""Standard errors. Chance does not reach this, even among thousands of logits."""
MAX_VARIANCE_RATIO = 5
"""Between batches over within them. Independent draws give 1, with a deviation of about 0.3."""


def batch_noise(observer: Observer, sample: Sample) -> float:
    """How far logits move with the batch. More than rounding can explain is refused."""
    rows = sample.rows()
    if count_rows(rows) < 2:
        raise CertificationError(
            "all usable calibration rows are equal, so they cannot show whether an input's result "
            "depends on the others in its batch; calibrate on rows drawn like the real inputs"
        )
    trial = _Trial.of(observer, sample, rows)
    together, apart = trial.run([trial.batch]), trial.run(trial.apart)
    if together.matches(apart):
        return together.distance(apart)
    if not trial.is_random():
        raise _dependent(together.distance(apart))
    replayed = trial.noise_among_other_companions()
    if sample.largest_batch > 1 and trial.shares_draws():
        raise CertificationError(
            "a random transform, view or layer makes one draw for a whole batch, so the "
            "calibration rows are not independent and no error rate can be promised. Draw for "
            "each input separately, or calibrate in batches of one row"
        )
    shown, possible = trial.shift_in_distribution(together.tolerance)
    if replayed is not None:
        return max(replayed, shown)
    if possible > together.tolerance:
        raise CertificationError(
            "a transform, view or layer is too random to tell whether an input's result depends on "
            "the others in its batch, so no error rate can be promised. Make it deterministic, or "
            "draw from the global generator of torch, NumPy or Python, whose draws can be repeated"
        )
    return possible


def _dependent(change: float) -> CertificationError:
    return CertificationError(
        f"an input's result depends on the others in its batch (its logits moved by {change:.2g}), "
        "so no error rate can be promised. Look for a transform, view or layer that normalises "
        "by the batch's own statistics, such as BatchNorm with track_running_stats=False, or "
        "that does not mask padding"
    )


@dataclass(frozen=True)
class _Results:
    """What the guard sees of some rows. Row i is the same input in any two that are compared."""

    logits: Tensor
    """(rows, views * classes), as log-probabilities."""
    features: Tensor
    """(rows, layers, views * width)."""

    @property
    def tolerance(self) -> float:
        return MAX_CHANGE * float(torch.where(self.logits > MASKED, -self.logits, 0).max())

    def distance(self, other: "_Results") -> float:
        return float(_gaps(self.logits, other.logits).max())

    def matches(self, other: "_Results") -> bool:
        """The probes read the features, so those count even where the logits agree."""
        if self.distance(other) > self.tolerance:
            return False
        if not self.features.numel():
            return True
        largest = self.features.nan_to_num(0, 0, 0).abs().amax((0, 2))
        gaps = _gaps(self.features, other.features).amax((0, 2))
        return bool((gaps <= MAX_CHANGE * largest).all())


def _gaps(a: Tensor, b: Tensor) -> Tensor:
    """`a` may hold the rows of `b` several times. A result that is not finite is never accepted."""
    return (torch.unflatten(a, 0, (-1, len(b))) - b).abs().nan_to_num(0, 0, 0).flatten(0, 1)


@dataclass(frozen=True)
class _Trial:
    observer: Observer
    rows: int
    batch: Raw
    """The rows, over and over, to about the size of the calibration batches."""
    apart: list[Raw]
    """The rows, in the smallest batches that give results."""

    @staticmethod
    def of(observer: Observer, sample: Sample, rows: Raw) -> "_Trial":
        count = count_rows(rows)
        trial = _Trial(observer, count, rows, [])
        alone = [take(rows, [at]) for at in range(count)]
        pairs = [take(rows, range(count)[at : at + 2]) for at in range(0, count - 3, 2)]
        pairs.append(take(rows, range(2 * len(pairs), count)))
        ways = [[sample.unpadded(row) for row in alone], alone, *[pairs] * (count > 3)]
        apart = next(filter(trial.works, ways), None)
        batches = [batch for batch in sample.paddings(rows) if trial.works([batch])]
        batches = batches or [rows] * trial.works([rows])
        if apart is None or not batches:
            raise CertificationError(
                "the model or transform fails on calibration rows in batches of another size, so "
                "it is unknown whether an input's result depends on the others in its batch. "
                "Calibrate on batches of several rows"
            )
        if len(batches) > 1:  # A model may need its padding on one side.
            expected = trial.run(apart)
            batches.sort(key=lambda batch: trial.run([batch]).distance(expected))
        copies = max(1, min(sample.largest_batch, MAX_BATCH) // count)
        return _Trial(observer, count, take(batches[0], [*range(count)] * copies), apart)

    def run(self, batches: Sequence[Raw]) -> _Results:
        logits, features = [], []
        for batch in batches:
            found, pooled = self.observer.observe(*self.observer.feeder(batch))
            shape = 1 + len(self.observer.views), count_rows(batch)
            found = found.cpu().double().log_softmax(1).clamp(min=MASKED)
            logits.append(found.unflatten(0, shape).transpose(0, 1).flatten(1))
            features.append(pooled.cpu().unflatten(1, shape).permute(2, 0, 1, 3).flatten(2))
        return _Results(torch.cat(logits), torch.cat(features))

    def works(self, batches: Sequence[Raw]) -> bool:
        """A transform may fail on a lone input, or divide by its deviation from itself."""
        try:
            return bool(self.run(batches).logits.isfinite().all(1).sum() > 1)
        except (DataError, ModelError):
            return False

    def is_random(self) -> bool:
        state, first = Generators.now(), self.run([self.batch])
        if not state.same_as(Generators.now()):
            return True
        return any(self.run([self.batch]).distance(first) > first.tolerance / 100 for _ in range(4))

    def noise_among_other_companions(self) -> float | None:
        """With the same draws, swap a row's companions for copies of it. None if draws differ."""
        size, noise = count_rows(self.batch), 0.0
        for row in range(self.rows):
            mixed = take(self.batch, [(row + at) % size for at in range(size)])
            start, results, ends = Generators.now(), [], []
            for batch in (mixed, mixed, take(self.batch, [row] * size)):
                start.restore()
                results.append(self.run([batch]))
                ends.append(Generators.now())
            first, again, among_copies = results
            if not ends[0].same_as(ends[2]) or first.distance(again) > first.tolerance / 100:
                return None
            # The other rows only set the scale.
            swapped = _Results(
                torch.cat([among_copies.logits[:1], first.logits[1:]]),
                torch.cat([among_copies.features[:1], first.features[1:]]),
            )
            noise = max(noise, first.distance(swapped))
            if not first.matches(swapped):
                raise _dependent(noise)
        return noise

    def shares_draws(self) -> bool:
        """Whether copies of a row vary more from batch to batch than within one: an F-test."""
        copies = take(self.batch, [0, 1] * 8)
        draws = torch.stack([self.run([copies]).logits for _ in range(DRAWS[0])]).nan_to_num(0)
        draws = draws.view(DRAWS[0], 8, 2, 1 + len(self.observer.views), -1)
        between, within = 8 * draws.mean(1).var(0), draws.var(1).mean(0)
        rounding = 1e-6 * draws.clamp(min=-100).square().mean((0, 1))
        excess = between - MAX_VARIANCE_RATIO * within - rounding
        return bool((excess.sum((0, 2)) > 0).any())

    def shift_in_distribution(self, tolerance: float) -> tuple[float, float]:
        """How far the logits' means or spreads are shown to move with the batch, and may move."""
        together: list[Tensor] = []
        apart: list[Tensor] = []
        for draws in DRAWS:
            while len(together) < draws:
                together += self.run([self.batch]).logits.nan_to_num(0).split(self.rows)
            while len(apart) < draws:
                apart.append(self.run(self.apart).logits.nan_to_num(0))
            a, b = torch.stack(together), torch.stack(apart)
            centre = torch.cat([a, b]).mean(0)
            a, b = (torch.cat([x, (x - centre).abs()], 2) for x in (a, b))
            gap = (a.mean(0) - b.mean(0)).abs()
            error = (a.var(0) / len(a) + b.var(0) / len(b)).sqrt()
            shown = float(torch.where(gap > SIGNIFICANT * error, gap, 0).max())
            if shown > tolerance:
                raise _dependent(shown)
            if (possible := float((gap + 3 * error).max())) <= tolerance:
                break
        return shown, possible
