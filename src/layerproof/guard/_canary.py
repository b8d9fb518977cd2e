"""Notice a change that weights do not show: in a model's code, a transform, a view or a processor.

Fitting runs the whole path on a made-up input and stores the results; loading runs it again.
No user's data is stored.
"""

import math
from typing import TypeAlias

import torch
from torch import Tensor

from layerproof.data import Inputs, Raw, is_images, to_pil
from layerproof.errors import LayerproofError
from layerproof.guard._observer import Observer

Canary: TypeAlias = tuple[int, ...] | str | None
"""None, "text", or the shape of one input: negative channels stand for an 8-bit image."""

TOLERANCE = 0.01
"""Relative. Other hardware and other releases of torch or Pillow stay well within it."""


def choose_canary(example: Raw) -> Canary:
    if is_images(example):
        image = to_pil(example[:1])[0]  # type: ignore[index]
        return image.height, image.width, -len(image.getbands())
    if isinstance(example, Tensor):
        return tuple(example.shape[1:])
    return "text" if isinstance(example, list) else None


def stable_behaviour(observer: Observer, canary: Canary) -> dict[str, Tensor]:
    """The results that repeat: none for a random view, or if the model refuses the input."""
    try:
        first, second = (behaviour(observer, canary) for _ in range(2))
    except LayerproofError:
        return {}
    return {
        name: value
        for name, value in first.items()
        if value.isfinite().all() and _close(value, second[name], TOLERANCE / 100)
    }


def changed_part(observer: Observer, canary: Canary, stored: dict[str, Tensor]) -> str | None:
    """The first part of the path that no longer gives its stored result."""
    now = behaviour(observer, canary) if stored else {}
    return next((n for n in now if n in stored and not _close(stored[n], now[n], TOLERANCE)), None)


def behaviour(observer: Observer, canary: Canary) -> dict[str, Tensor]:
    if canary is None:
        return {}
    inputs, taint = observer.feeder(_made_up(canary, observer.feeder.form.integers))
    logits, _ = observer.observe(inputs, taint, views=False)
    views = {f"view {at + 1}": _digest(view(inputs)) for at, view in enumerate(observer.views)}
    return {"preprocessing": _digest(inputs), "model": _digest(logits), **views}


def _made_up(canary: tuple[int, ...] | str, integers: bool) -> Raw:
    if isinstance(canary, str):
        return ["A Short example, in 2 parts.", "It is not what we had hoped for!"]
    shape = (2, *map(abs, canary))
    ramp = (torch.arange(math.prod(shape), dtype=torch.float64) * 0.6180339887 % 1).view(shape)
    if min(canary, default=0) < 0:
        # Noise on a slope: noise alone would turn flat grey when resized.
        slope = (
            torch.linspace(0, 1, shape[1])[:, None, None] * torch.linspace(0, 1, shape[2])[:, None]
        )
        return (ramp * 128 + slope * 127).byte()
    return (ramp * 2).long() if integers else ramp.float()


def _digest(inputs: Inputs) -> Tensor:
    """At most about 500 values, spread over the batch."""
    parts = [inputs] if isinstance(inputs, Tensor) else inputs
    values = parts.values() if isinstance(parts, dict) else parts
    flat = torch.cat([part.flatten().float().cpu() for part in values])
    return flat[:: len(flat) // 500 | 1].clone()


def _close(stored: Tensor, now: Tensor, tolerance: float) -> bool:
    return stored.shape == now.shape and bool(
        (stored - now).norm() <= tolerance * stored.norm() + 1e-6
    )
