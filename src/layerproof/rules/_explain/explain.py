"""`explain`, and the `Explanation` that it returns."""

import math
import os
import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from layerproof.data import Columns, Dataset, Preprocessing, Raw, as_raw, take
from layerproof.errors import DataError, ModelError, QueryError
from layerproof.parallel import one_blas_thread
from layerproof.rules._explain.geometry import Neuron, inequalities, largest_box
from layerproof.rules._explain.relax import Relaxer
from layerproof.rules._margin import rounding_margin
from layerproof.rules._open import Feeding, open_subject
from layerproof.rules._options import check_search, open_workers
from layerproof.rules._prover import Prover
from layerproof.rules._region import FEW_FEATURES, Region, complete, known_ends, within
from layerproof.rules._rule import Array, Conclusion, Status, shortest, to_step
from layerproof.rules._subject import Source, Subject
from layerproof.rules._table import open_rows
from layerproof.verify import inputs, verify

CLEARANCES = (4, 100, 10_000)
"""Multiples of the margin."""
CLOSING_SECONDS = 5.0


@dataclass(frozen=True, eq=False)
class Explanation:
    """If `status` is proved, every input in the region that has the pattern has the conclusion."""

    conclusion: Conclusion
    status: Status
    pattern: tuple[Neuron, ...]
    minimal: bool
    """It was shown that no neuron of its last layer, the critical one, can be dropped."""
    fallback: bool
    """Even the input's whole signature does not imply the conclusion, so no pattern explains it."""
    clearance: float
    """A neuron is on if it exceeds this. It is above 0 only where the pattern borders on a tie."""
    region: Region
    inequalities: tuple[Array, Array] | None = field(repr=False)
    """The pattern as matrix @ x <= ceiling. After a fallback, with rows for the conclusion."""
    box: Region | None
    """Around the input, and proved to have the conclusion."""
    x: Array = field(repr=False)
    seconds: float
    subject: Subject = field(repr=False)

    @property
    def critical_layer(self) -> int:
        return max((neuron.layer for neuron in self.pattern), default=0)

    def match(self, x: Any) -> NDArray[np.bool_]:
        """Which of a batch of inputs are in the region and have the pattern."""
        network, schema = self.subject.network, self.subject.schema
        self.subject.check_bytes(raw := as_raw(x), self.region.ends)
        _, flat, finite = self.subject.prepare(raw)
        assert flat is not None
        found = within(flat, self.region.ends, schema) & finite
        sources = network.sources(schema.to_network(np.where(found[:, None], flat, 0)))
        for layer, position, on in self.pattern:
            values = sources[network.source_of(layer)][:, position]
            found &= values > self.clearance if on else values <= 0
        return found

    def save_picture(self, path: str | os.PathLike[str]) -> None:
        """The input and its box, as a PNG or, by the path's suffix, an SVG or PDF file."""
        from layerproof.rules._explain.picture import save_picture

        if self.box is None:
            raise QueryError("no box was proved around this input, so there is nothing to draw")
        save_picture(
            path,
            self.x,
            self.box,
            self.region,
            self.subject,
            self.subject.outputs.show(self.conclusion),
        )

    def __str__(self) -> str:
        schema, conclusion = self.subject.schema, self.subject.outputs.show(self.conclusion)
        lines = [
            f"{conclusion}: {self._verdict()}",
            "Region:",
            *(f"  {line}" for line in self.region.describe(schema)),
        ]
        if self.status == "proved":
            above = f" (on: above {shortest(self.clearance)})" if self.clearance else ""
            lines.append(f"Pattern{above}:" if self.pattern else "No neuron matters.")
        for layer in range(1, self.critical_layer + 1) if self.status == "proved" else ():
            own = [neuron for neuron in self.pattern if neuron.layer == layer]
            states = {
                "on": [n.position for n in own if n.on],
                "off": [n.position for n in own if not n.on],
            }
            listed = (
                f"{state} {', '.join(map(str, found))}" for state, found in states.items() if found
            )
            lines.append(f"  layer {layer}: {'; '.join(listed)}")
        if self.box is None:
            return "\n".join([*lines, "No box around the input was proved."])
        ranges = self.box.describe(schema)
        if len(ranges) > 2 * FEW_FEATURES:
            shares = np.ptp(self.box.ends, axis=0) / np.ptp(self.region.ends, axis=0).clip(1e-300)
            ranges = [
                f"the {len(shares)} inputs may vary over a median "
                f"{np.median(shares):.2%} of their ranges"
            ]
        return "\n".join([*lines, "Proved for this box:", *(f"  {line}" for line in ranges)])

    def _verdict(self) -> str:
        if self.fallback:
            return "no pattern explains it, since other inputs with the same signature differ"
        if self.status != "proved":
            return "unknown, since no pattern was proved in time, or by more than rounding error"
        return (
            "proved for a minimal pattern"
            if self.minimal
            else "proved for a pattern that is valid, but not known to be minimal"
        )


def explain(
    model: Any,
    x: Any,
    *,
    row: int | None = None,
    columns: Columns | None = None,
    post: Any = None,
    region: Any = None,
    schema: Any = None,
    argmin: bool = False,
    timeout: float = 60.0,
    workers: int | None = None,
    seed: int = 0,
    preprocessing: Preprocessing | None = None,
    weights: Any = None,
) -> Explanation:
    """Why the model predicts what it does for one input, or why `post` holds there.

    With `row`, x is a data set, whose range is the region unless something else gives one.
    """
    start, source = time.monotonic(), Source.of(model, weights)
    check_search(timeout, workers, seed)
    feeding = Feeding(schema, argmin, preprocessing or Preprocessing())
    dataset = None if row is None else open_rows(x, columns, feeding.names())
    raw = _batch_of_one(x, source) if dataset is None else _row(dataset, row or 0)
    feeding = feeding if dataset is None else feeding.named_by(dataset)
    subject, obstacle = open_subject(source, "input", raw, feeding)
    if not subject.setup.provable:
        raise ModelError(f"nothing can be proved about {subject.setup.name}: {obstacle}")
    reading = subject.read(raw)
    assert reading.x is not None
    assert reading.y is not None
    if len(reading.x) != 1 or not reading.finite[0]:
        raise DataError("explain takes one input, whose numbers are finite")
    point = reading.x[0].astype(np.float64)
    known = known_ends(region, subject.network, subject.schema)
    subject.check_bytes(raw, known)
    seen = _usual_range(point)
    if dataset is not None and np.isinf(known).any() and not subject.is_picture:
        seen = _range(dataset, subject)
    bounds = complete(known, seen, subject.schema)
    if not within(point[None], bounds.ends, subject.schema)[0]:
        raise DataError(
            f"the input is outside the region: {', '.join(bounds.describe(subject.schema))}"
        )
    conclusion = _conclusion(subject, post, reading.y)
    with one_blas_thread(), open_workers(workers) as pool:
        prover = Prover(
            subject, bounds, rounding_margin(subject.network, bounds, subject.schema, reading.x)
        )
        relaxer = Relaxer(prover, conclusion, point, timeout, pool, seed)
        kept, answer, minimal = relaxer.run()
        pattern, fallback = relaxer.pattern(kept), answer == "invalid"
        clearance = (
            _clearance(prover, relaxer, pattern, conclusion, point) if answer == "valid" else None
        )
        proved = clearance is not None
        system = inequalities(
            prover, point, pattern, clearance or 0, None if proved else conclusion
        )
        box = system and largest_box(prover, point, *system)
        if box is not None:
            inside = inputs(prover.bare, subject.schema).between(*box.ends)
            if proved:
                result = verify(
                    prover.bare, inside & ~relaxer.premise(pattern, clearance or 0), CLOSING_SECONDS
                )
            if not proved or result.status != "unsat":
                result = prover.on_network(inside, conclusion, CLOSING_SECONDS)
            box = box if result.status == "unsat" else None
    status: Status = "proved" if proved else "refuted" if fallback else "unknown"
    found = pattern, minimal and proved, fallback, clearance or 0.0, bounds, system, box
    return Explanation(conclusion, status, *found, point, time.monotonic() - start, subject)


def _batch_of_one(x: Any, source: Source) -> Raw:
    raw = as_raw(list(x) if isinstance(x, tuple) else x)
    if not isinstance(raw, Tensor):
        return raw
    # A first axis of 1 may be the batch's, or a grey image's channel.
    batched = raw.ndim in (2, 4) or (raw.ndim == 3 and source.network is not None)
    return raw if batched and len(raw) == 1 else raw.reshape(1, *raw.shape or (1,))


def _row(dataset: Dataset, row: int) -> Raw:
    start = 0
    for batch in dataset.batches(256):
        if 0 <= (at := row - start) < len(batch.ids):
            if at in batch.faults:
                raise DataError(f"{dataset.name}: row {row} is unreadable ({batch.faults[at]})")
            return take(batch.inputs, [at - sum(fault < at for fault in batch.faults)])
        start += len(batch.ids)
    raise DataError(f"{dataset.name}: there is no row {row}; the rows are 0 to {start - 1}")


def _range(dataset: Dataset, subject: Subject) -> Array:
    readable = (batch for batch in dataset.batches(4096) if len(batch.faults) < len(batch.ids))
    readings = (subject.read(batch.inputs, outputs=False) for batch in readable)
    parts = (reading.values[reading.finite] for reading in readings)
    ends = np.vstack([[part.min(0), part.max(0)] for part in parts if len(part)], dtype=np.float64)
    return np.stack([ends.min(0), ends.max(0)])


def _usual_range(x: Array) -> Array:
    """With no data to go by: [0, 1] for what looks like a picture, else a round bound on |x|."""
    if len(x) > FEW_FEATURES and x.min() >= 0 and x.max() <= 1:
        return np.tile([[0.0], [1.0]], len(x))
    size = 10.0 ** math.ceil(math.log10(max(2 * abs(x).max(), 1)))
    return np.tile([[-size], [size]], len(x))


def _conclusion(subject: Subject, post: Any, y: Array) -> Conclusion:
    outputs = subject.outputs
    if post is None and outputs.width == 1 and not outputs.squashed:
        raise QueryError("there is one output, so say what to explain: --post class, or a band")
    for conclusion in outputs.conclusions(post):
        outputs.failure(conclusion)
        if outputs.have(conclusion, y)[0]:
            return conclusion
    values = ", ".join(f"{value:.6g}" for value in subject.schema.from_network("output", y)[0])
    raise QueryError(f"{post} does not hold for this input, whose outputs are {values}")


def _clearance(
    prover: Prover, relaxer: Relaxer, pattern: tuple[Neuron, ...], conclusion: Conclusion, x: Array
) -> float | None:
    """How far above 0 its active neurons must be for a valid pattern to keep the margin too."""
    if not relaxer.touches:
        return 0.0
    sources = prover.bare.sources(prover.subject.schema.to_network(x[None]))
    values = (sources[prover.bare.source_of(n.layer)][0, n.position] for n in pattern if n.on)
    least = min(values, default=0)
    for clearance in (to_step(k * prover.margin, k * prover.margin) for k in CLEARANCES):
        premise = relaxer.premise(pattern, clearance)
        if (
            clearance < least
            and prover.on_network(premise, conclusion, CLOSING_SECONDS).status == "unsat"
        ):
            return clearance
    return None
