"""Label-preserving transforms. Each costs one more pass, and gives the guard a second opinion."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from layerproof.data import Inputs, as_raw, count_rows
from layerproof.errors import DataError, LayerproofError, describe
from layerproof.usercode import Function, function_name, resolve_function


@dataclass(frozen=True)
class View:
    """A function from a batch of the model's inputs to another such batch."""

    name: str
    function: Callable[..., Any]

    def __call__(self, inputs: Inputs) -> Inputs:
        try:
            # A copy, since the user's function may work in place.
            viewed = as_raw(self.function(_copied(inputs)))
        except Exception as error:
            cause = error if isinstance(error, LayerproofError) else describe(error)
            raise DataError(f"the view {self.name} failed: {cause}") from error
        if isinstance(viewed, list) or count_rows(viewed) != count_rows(inputs):
            raise DataError(f"the view {self.name} must return a batch like the one that it gets")
        return viewed


def resolve_views(views: Function | Sequence[Function]) -> tuple[View, ...]:
    """Views from the names in `BUILT_IN`, functions, or references to functions."""
    resolved = []
    for view in [views] if isinstance(views, str) or callable(views) else views:
        if isinstance(view, str) and ":" not in view:
            if view not in BUILT_IN:
                raise LayerproofError(
                    f"there is no view {view!r}; use {', '.join(BUILT_IN)} or file.py:function"
                )
            resolved.append(View(view, BUILT_IN[view]))
        else:
            resolved.append(View(f"user:{function_name(view)}", resolve_function(view)))
    return tuple(resolved)


def _copied(inputs: Inputs) -> Inputs:
    if isinstance(inputs, dict):
        return {name: value.clone() for name, value in inputs.items()}
    return inputs.clone() if isinstance(inputs, Tensor) else tuple(x.clone() for x in inputs)


def _image_axes(images: Inputs) -> tuple[int, int]:
    """The axes of height and width."""
    if not isinstance(images, Tensor) or images.ndim not in (3, 4):
        raise DataError("it needs images, and this model's inputs are none")
    channels_last = images.ndim == 4 and images.shape[3] <= 4 < images.shape[1]
    return (-3, -2) if channels_last else (-2, -1)


def _flip(images: Tensor) -> Tensor:
    return images.flip(_image_axes(images)[1])


def _shift(images: Tensor, direction: int = 1) -> Tensor:
    """Move diagonally by a 32nd of each side, repeating the edge."""
    for axis in _image_axes(images):
        size = images.shape[axis]
        source = torch.arange(size, device=images.device) + direction * max(1, size // 32)
        images = images.index_select(axis, source.clamp(0, size - 1))
    return images


BUILT_IN: dict[str, Callable[[Tensor], Tensor]] = {
    "flip": _flip,
    "shift": _shift,
    "flip-shift": lambda images: _shift(_flip(images), -1),
}
