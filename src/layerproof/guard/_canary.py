"""Notice a change that weights do not show: in a model's code, a transform, a view or a processor.

Fitting runs the whole path on a made-up input and stores the results; loading runs it again.
No user's data is stored.
"""

import math
from typing import Literal, Self

import torch
from pydantic import BaseModel
from torch import Tensor

from layerproof.data import Inputs, Raw, is_images, to_pil
from layerproof.errors import LayerproofError
from layerproof.guard._observer import Observer

TOLERANCE = 0.01
"""Relative. Other hardware and other releases of torch or Pillow stay within it."""


class Part(BaseModel, frozen=True):
    name: str
    shape: tuple[int, ...]
    """Of one input."""
    dtype: Literal["float32", "int64", "bool", "uint8"]

    @classmethod
    def like(cls, name: object, tensor: Tensor, integers: bool = False) -> Self:
        floats = tensor.is_floating_point() and not integers
        return cls(
            name=str(name),
            shape=tuple(tensor.shape[1:]),
            dtype="float32" if floats else "bool" if tensor.dtype == torch.bool else "int64",
        )

    def made_up(self) -> Tensor:
        shape = (2, *self.shape)
        ramp = (torch.arange(math.prod(shape), dtype=torch.float64) * 0.6180339887 % 1).view(shape)
        if self.dtype == "uint8":
            # Noise on a slope: noise alone would turn flat grey when resized.
            down, across = (torch.linspace(0, 1, size) for size in shape[1:3])
            return (ramp * 128 + torch.outer(down, across)[..., None] * 127).byte()
        return (ramp if self.dtype == "float32" else ramp < 0.7).to(getattr(torch, self.dtype))


class Canary(BaseModel, frozen=True):
    """The form of the raw inputs, which is enough to make some up."""

    form: Literal["text", "tensor", "tuple", "dict"]
    parts: tuple[Part, ...] = ()

    @classmethod
    def like(cls, example: Raw, integers: bool) -> Self:
        if isinstance(example, dict):
            return cls(form="dict", parts=tuple(Part.like(*item) for item in example.items()))
        if isinstance(example, tuple):
            return cls(form="tuple", parts=tuple(Part.like(*item) for item in enumerate(example)))
        if is_images(example):
            image = to_pil(example[:1])[0]
            shape = image.height, image.width, len(image.getbands())
            return cls(form="tensor", parts=(Part(name="", shape=shape, dtype="uint8"),))
        if isinstance(example, list):
            return cls(form="text")
        return cls(form="tensor", parts=(Part.like("", example, integers),))

    def stable_behaviour(self, observer: Observer) -> dict[str, Tensor]:
        """The results that repeat: none for a random view, or if the model refuses the input."""
        try:
            first, second = (self._behaviour(observer) for _ in range(2))
        except LayerproofError:
            return {}
        return {n: x for n, x in first.items() if _close(x, second[n], TOLERANCE / 100)}

    def changed_part(self, observer: Observer, stored: dict[str, Tensor]) -> str | None:
        """The first part of the path that no longer gives its stored result."""
        now = self._behaviour(observer) if stored else {}
        changed = (n for n in now if n in stored and not _close(stored[n], now[n], TOLERANCE))
        return next(changed, None)

    def _behaviour(self, observer: Observer) -> dict[str, Tensor]:
        inputs, taint = observer.feeder(self._made_up())
        logits, _ = observer.observe(inputs, taint, views=False)
        views = {f"view {at + 1}": _digest(view(inputs)) for at, view in enumerate(observer.views)}
        return {"preprocessing": _digest(inputs), "model": _digest(logits), **views}

    def _made_up(self) -> Raw:
        tensors = {part.name: part.made_up() for part in self.parts}
        if self.form == "text":
            return ["A Short example, in 2 parts.", "It is not what we had hoped for!"]
        if self.form == "tensor":
            return tensors[""]
        return tensors if self.form == "dict" else tuple(tensors.values())


def _digest(inputs: Inputs) -> Tensor:
    """At most about 4,000 values, spread over the batch."""
    parts = [inputs] if isinstance(inputs, Tensor) else inputs
    values = parts.values() if isinstance(parts, dict) else parts
    flat = torch.cat([part.flatten().float().cpu() for part in values])
    return flat[:: len(flat) // 4000 | 1].nan_to_num(0, 0, 0)


def _close(stored: Tensor, now: Tensor, tolerance: float) -> bool:
    """As a whole and value by value, since one large feature can dominate the whole."""
    if stored.shape != now.shape:
        return False
    typical = stored[stored != 0].abs().nanmedian().nan_to_num(0).item()
    each = torch.allclose(now, stored, tolerance, 5 * tolerance * typical + 1e-6)
    return each and bool(
        (stored - now).double().norm() <= tolerance * stored.double().norm() + 1e-6
    )
