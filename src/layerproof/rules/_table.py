"""A data set as a table of one layer's values, with the model's outputs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerproof.data import (
    Batch,
    Classes,
    Columns,
    Dataset,
    Progress,
    Schema,
    Stream,
    blaming,
    open_data,
    readable_labels,
)
from layerproof.errors import DataError
from layerproof.rules._rule import Array
from layerproof.rules._subject import Subject

MAX_WIDTH = 1024
"""Of a wider layer, only the neurons that vary most are kept."""
MAX_VALUES = 1 << 27
"""Past this many, a random share of the rows is kept."""
KEPT_INPUTS = 1 << 22
"""How many numbers of the inputs themselves."""


@dataclass(frozen=True)
class Table:
    neurons: NDArray[np.intp]
    """Which neuron each column of `values` is."""
    values: Array
    y: Array
    labels: NDArray[np.int64] | None
    x: Array | None
    """Flat and in the user's units. Where there are many, some rows' only."""

    def __len__(self) -> int:
        return len(self.values)

    def rows(self, chosen: Any) -> "Table":
        parts = {f.name: getattr(self, f.name) for f in fields(self)[1:]}
        whole = {k: v[chosen] for k, v in parts.items() if v is not None and len(v) == len(self)}
        return replace(self, **whole)


def open_rows(
    data: Any, columns: Columns | None, schema: Schema, stored: Columns | None = None
) -> Dataset:
    """A table's inputs are the columns that the user, the rules' file or the schema names."""
    columns = columns or Columns()
    if stored and stored.features and not columns.features:
        named = {role: name for role, name in columns if name}
        return open_data(data, stored.model_copy(update=named), stored=True)
    if columns.features or not schema.inputs:
        return open_data(data, columns)
    names = tuple(feature.name for feature in schema.inputs)
    try:
        return open_data(data, columns.model_copy(update={"features": names}))
    except DataError:
        dataset = open_data(data, columns)
        found = dataset.columns.features if dataset.columns else None
        # Read by position, some of the right names in the wrong places would go unnoticed.
        if {name.casefold() for name in names} & {name.casefold() for name in found or ()}:
            raise
        return dataset


def batch_size(subject: Subject | None) -> int:
    if subject is None or subject.by_model:
        return 128
    return max(1, (1 << 20) // max(subject.setup.width, subject.network.input_size))


def batches(dataset: Dataset, subject: Subject, stage: str, progress: Progress) -> Iterator[Batch]:
    return iter(Stream(dataset, batch_size(subject), stage, progress))


def tabulate(
    subject: Subject,
    stream: Stream,
    classes: Classes | None,
    keep: Any,
    random: np.random.Generator,
) -> tuple[Table, Array | None, int]:
    """The usable rows that `keep(x)` accepts, their range (2, inputs), and how many were not."""
    neurons = _liveliest(subject, stream)
    parts: list[Table] = []
    ends, dropped, share, numbers, held = None, 0, 1.0, 0, 0
    for batch in stream:
        dropped += len(batch.ids)
        if len(batch.faults) == len(batch.ids):
            continue
        with blaming(stream.dataset.name):
            reading = subject.read(batch.inputs, neurons)
        labels = readable_labels(batch, classes, stream.dataset.name).numpy() if classes else None
        x, usable = reading.x, reading.finite
        usable = usable if x is None else usable & keep(x)
        dropped -= int(usable.sum())
        if x is not None and usable.any():
            seen = np.vstack([x[usable], *([] if ends is None else [ends])], dtype=np.float64)
            ends = np.stack([seen.min(0), seen.max(0)])
        assert reading.y is not None
        columns = np.arange(subject.setup.width) if neurons is None else neurons
        part = Table(columns, reading.values, reading.y, labels, x)
        parts.append(part.rows(usable & (random.random(len(part)) < share)))
        numbers += 0 if x is None else x.size
        if numbers > KEPT_INPUTS and len(parts) > 1:
            parts[-1] = replace(parts[-1], x=None)
        if (held := held + parts[-1].values.size) > MAX_VALUES:
            parts = [part.rows(random.random(len(part)) < 0.5) for part in parts]
            share, held = share / 2, held // 2
    if not sum(map(len, parts)):
        raise DataError(
            f"{stream.dataset.name}: no row is readable, finite and within the region; "
            "check that the data is in the units of the schema or the network's header"
        )
    return _joined(parts), ends, dropped


def _liveliest(subject: Subject, stream: Stream) -> NDArray[np.intp] | None:
    if subject.setup.width <= MAX_WIDTH:
        return None
    with blaming(stream.dataset.name):
        reading = subject.read(stream.example(), outputs=False)
    spread = np.nan_to_num(reading.values[reading.finite].std(0), nan=-math.inf)
    return np.sort(np.argsort(-spread, kind="stable")[:MAX_WIDTH])


def _joined(parts: list[Table]) -> Table:
    def column(name: str) -> Any:
        found = [array for part in parts if (array := getattr(part, name)) is not None]
        return np.concatenate(found) if found else None

    return Table(parts[0].neurons, *(column(f.name) for f in fields(Table)[1:]))
