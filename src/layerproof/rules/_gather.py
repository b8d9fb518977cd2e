"""From a model and data, or a region to sample, to the table that rules are inferred from."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from layerproof.data import Classes, Columns, Stream, blaming, open_data
from layerproof.errors import DataError, QueryError
from layerproof.rules._goal import JUDGED, stand_in
from layerproof.rules._open import open_subject
from layerproof.rules._options import InferOptions
from layerproof.rules._region import Region, complete, known_ends, sample, within
from layerproof.rules._rule import Array
from layerproof.rules._subject import Source, Subject
from layerproof.rules._table import Table, batch_size, open_rows, tabulate

BATCH = 256


@dataclass(frozen=True)
class Gathered:
    subject: Subject
    region: Region | None
    table: Table
    columns: Columns
    classes: tuple[str, ...] | None
    obstacle: str
    """Why nothing can be proved, if so."""
    notes: list[str]


def gather(model: Any, data: Any, options: InferOptions, random: np.random.Generator) -> Gathered:
    if (data is None) == (options.sample is None):
        raise DataError("give either --data or --sample")
    source = Source.of(model, options.weights)
    stream = example = None
    if data is not None:
        dataset = open_rows(data, options.columns, options.names())
        options = options.named_by(dataset)
        stream = Stream(dataset, BATCH, "Reading", options.progress)
        example = stream.example()
    subject, obstacle = open_subject(source, options.layer, example, options)
    schema, known = subject.schema, _known(subject, options.region)
    if example is not None:
        subject.check_bytes(example, known)
    if stream is None:
        if known is None:
            raise DataError(f"--sample needs a --region for {source.name}, or give --data")
        drawn = _drawn(complete(known, None, schema), subject, options.sample or 0, random)
        stream = Stream(open_data(drawn, name="the sample"), 1, "Sampling", options.progress)
    classes = None
    if not set(JUDGED).isdisjoint(subject.outputs.conclusions(options.post)):
        names = options.classes or (source.model and source.model.class_names)
        names = names or [feature.name for feature in schema.outputs if len(schema.outputs) > 1]
        classes = Classes.resolve(subject.outputs.classes, names or None, [stream.dataset])

    def keep(x: Array) -> Any:
        return True if known is None else within(x, known, schema)

    with blaming(stream.dataset.name):
        table, seen, dropped = tabulate(subject, stream, classes, keep, random)
    if seen is not None and subject.is_picture:
        seen = np.tile([[seen.min()], [seen.max()]], seen.shape[1])
    region = None if known is None else complete(known, seen, schema)
    notes = [f"{dropped:,} rows were unreadable, not finite or outside the region."] * bool(dropped)
    names = (
        (classes and classes.names)
        or options.classes
        or (source.model and source.model.class_names)
    )
    if options.classes and len(options.classes) != subject.outputs.classes:
        raise DataError(
            f"--classes lists {len(options.classes)} names, and {source.name} has "
            f"{subject.outputs.classes} classes"
        )
    columns = stream.dataset.columns or Columns()
    return Gathered(
        subject, region, table, columns, tuple(names) if names else None, obstacle, notes
    )


def _known(subject: Subject, region: Any) -> Array | None:
    """Rules that can only be likely need no region."""
    setup = subject.setup
    if setup.provable:
        return known_ends(region, subject.network, subject.schema)
    if region is None and setup.layer != "input":
        return None
    if setup.input_shape is None:
        raise QueryError("a region needs inputs that are arrays of real numbers")
    return known_ends(region, stand_in(math.prod(setup.input_shape), setup.outputs), subject.schema)


def _drawn(
    region: Region, subject: Subject, count: int, random: np.random.Generator
) -> Iterator[Array]:
    size, shape = batch_size(subject), subject.setup.input_shape or ()
    for start in range(0, count, size):
        yield sample(region.ends, subject.schema, min(size, count - start), random).reshape(
            -1, *shape
        )
