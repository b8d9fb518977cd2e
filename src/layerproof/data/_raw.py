"""One batch of inputs in memory: its forms, its length and its rows."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

from layerproof.errors import DataError, describe

Inputs: TypeAlias = Tensor | dict[str, Tensor] | tuple[Tensor, ...]
"""What a model takes. The batch axis comes first."""

Raw: TypeAlias = Inputs | list[str] | list[Image]
"""What a file holds."""

LABEL_NAMES = ("label", "labels")


def as_raw(x: Any) -> Raw:
    """One batch as a user passes it, in one of the forms of `Raw`. Labels in a dict are dropped."""
    if isinstance(x, Tensor):
        return x
    if is_frame(x):
        raise DataError("a data frame cannot be one of a loader's batches; pass it whole")
    if isinstance(x, str | Image):
        x = [x]
    if isinstance(x, Mapping):
        fields = {key: as_raw(value) for key, value in x.items() if key not in LABEL_NAMES}
        if len(fields) == 1 and isinstance(only := next(iter(fields.values())), list):
            return only
        return dict(zip(fields, _aligned(fields), strict=True))
    if isinstance(x, list | tuple) and x:
        if all(isinstance(item, str) for item in x) or all(isinstance(item, Image) for item in x):
            return list(x)
        if isinstance(x, tuple) and all(hasattr(item, "__array__") for item in x):
            return _aligned(dict(enumerate(map(as_raw, x))))
    return _from_array(x)


def is_frame(data: Any) -> bool:
    return hasattr(data, "columns") and hasattr(data, "__arrow_c_stream__")


def count_rows(inputs: Raw) -> int:
    """The number of inputs in a batch."""
    if isinstance(inputs, dict):
        inputs = next(iter(inputs.values()))
    elif isinstance(inputs, tuple):
        inputs = inputs[0]
    if isinstance(inputs, list):
        return len(inputs)
    if inputs.ndim == 0:
        raise DataError("expected a batch of inputs, but found a single number")
    return inputs.shape[0]


def take(inputs: Raw, rows: slice | Sequence[int]) -> Raw:
    """The chosen rows of a batch, in the same form."""
    index = rows if isinstance(rows, slice) else list(rows)
    if isinstance(inputs, Tensor):
        return inputs[index]
    if isinstance(inputs, dict):
        return {key: value[index] for key, value in inputs.items()}
    if isinstance(inputs, tuple):
        return tuple(value[index] for value in inputs)
    items: list[Any] = inputs
    return items[index] if isinstance(index, slice) else [items[row] for row in index]


def _aligned(fields: Mapping[Any, Raw]) -> tuple[Tensor, ...]:
    """The inputs of a model that takes several, checked to be tensors of one length."""
    if not fields:
        raise DataError("the batch holds no inputs")
    tensors = []
    for key, value in fields.items():
        if not isinstance(value, Tensor):
            raise DataError(f"input {key!r} is not a tensor; pass only what the model takes")
        tensors.append(value)
    lengths = {key: count_rows(value) for key, value in fields.items()}
    if len(set(lengths.values())) > 1:
        raise DataError(f"the inputs of one batch differ in their number of rows: {lengths}")
    return tuple(tensors)


def _from_array(x: Any) -> Raw:
    try:
        if isinstance(x, list) and x and isinstance(x[0], Tensor):
            return torch.stack(x)
        array = np.asarray(x)
        if array.ndim == 1 and array.dtype.kind in "UOT":
            items = array.tolist()
            if all(isinstance(item, str) for item in items):
                return list(items)
        if array.dtype.kind not in "biuf":
            raise TypeError(f"it holds values of type {array.dtype.name}")
        # torch shares only memory that is writable, in native byte order and strided forwards.
        return torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W"]))
    except (TypeError, ValueError, RuntimeError) as error:
        raise DataError(
            f"cannot use this {type(x).__name__} as a batch of inputs ({describe(error)}); pass "
            "a tensor, an array, a dict or tuple of them, a list of strings or a list of images"
        ) from error
