"""Batches kept from one pass over a data set, for what must run the model on them again."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from torch import Tensor

from layerproof.data import Batch, Raw, count_rows, take

MAX_BYTES = 512 << 20


class Reserve:
    """Evenly spaced batches, since folders arrive sorted by class. Up to about `rows` rows."""

    def __init__(self, rows: int) -> None:
        self.batches: list[Batch] = []
        self._rows, self._stride = rows, 1

    def passing(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """The same batches, of which some are kept on the way."""
        held = size = readable = 0
        for batch in batches:
            if self._rows and (rows := count_rows(batch.inputs)):
                if readable % self._stride == 0:
                    self.batches.append(copied(batch))
                    held, size = held + rows, size + _bytes(batch.inputs)
                readable += 1
                if (held > self._rows or size > MAX_BYTES) and len(self.batches) > 1:
                    self.batches, self._stride = self.batches[::2], 2 * self._stride
                    held = sum(count_rows(kept.inputs) for kept in self.batches)
                    size = sum(_bytes(kept.inputs) for kept in self.batches)
            yield batch


def copied(batch: Batch) -> Batch:
    """One that can be kept, though a loader may reuse its memory."""
    return replace(batch, inputs=take(batch.inputs, range(count_rows(batch.inputs))))


def _bytes(raw: Raw) -> int:
    if isinstance(raw, list):
        return sum(len(x) if isinstance(x, str) else 4 * x.width * x.height for x in raw)
    parts = [raw] if isinstance(raw, Tensor) else raw.values() if isinstance(raw, dict) else raw
    return sum(part.nbytes for part in parts)
