"""Consecutive parts of a data set, gathered into jobs for other processes."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from torch import Tensor

from layerproof.data._dataset import Encoded, Part
from layerproof.data._decode import fetched
from layerproof.data._raw import Raw

ROWS, BYTES = 256, 16 << 20
"""A bundle ends with the part that reaches either."""


def bundles(parts: Iterable[Part], *, with_files: bool = False) -> Iterator[list[Part]]:
    """Batches stay as they are, since a result may depend on its batch by rounding.

    `with_files` puts each image file's contents in place of its path, for another machine.
    """
    bundle: list[Part] = []
    rows = size = 0
    for part in parts:
        if not isinstance(part, Encoded):
            part = replace(part, inputs=_own(part.inputs))
        elif with_files:
            part = replace(part, sources=list(map(fetched, part.sources)))
        bundle.append(part)
        rows, size = rows + len(part.ids), size + _bytes(part)
        if rows >= ROWS or size >= BYTES:
            yield bundle
            bundle, rows, size = [], 0, 0
    if bundle:
        yield bundle


def _own(raw: Raw) -> Raw:
    """A copy: a loader may reuse its memory, and a slice is pickled with its whole tensor."""

    def copy(tensor: Tensor) -> Tensor:
        return tensor.detach().to("cpu", copy=True)

    if isinstance(raw, dict):
        return {name: copy(tensor) for name, tensor in raw.items()}
    if isinstance(raw, tuple):
        return tuple(map(copy, raw))
    return copy(raw) if isinstance(raw, Tensor) else raw.copy()


def _bytes(part: Part) -> int:
    if isinstance(part, Encoded):
        return sum(len(source) for source in part.sources if isinstance(source, bytes))
    if isinstance(raw := part.inputs, list):
        return sum(len(x) if isinstance(x, str) else 4 * x.width * x.height for x in raw)
    tensors = [raw] if isinstance(raw, Tensor) else raw.values() if isinstance(raw, dict) else raw
    return sum(tensor.nbytes for tensor in tensors)
