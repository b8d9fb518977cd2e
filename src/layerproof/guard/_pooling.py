"""Reduce a layer's activations to a short vector, however wide the layer."""

import math
from functools import lru_cache, reduce
from typing import Self

import torch
from pydantic import BaseModel
from torch import Tensor
from torch.nn import functional

from layerproof.errors import ModelError
from layerproof.models import Layer, tracing

MAX_WIDTH = 1024


class Pool(BaseModel, frozen=True):
    """Averages each channel over a grid of cells, or over a sequence's real tokens."""

    layer: Layer
    grid: tuple[int, ...]

    @classmethod
    def of(cls, layer: Layer, *, coarse: bool = False) -> Self:
        """The finest grid within `MAX_WIDTH`, and one cell only if `coarse`: position matters."""
        channels, *positions = layer.shape
        if layer.tokens or not positions:
            return cls(layer=layer, grid=())
        side = max(2, int((MAX_WIDTH / channels) ** (1 / len(positions)) + 1e-9))
        side = 1 if coarse else side
        return cls(layer=layer, grid=tuple(min(side, size) for size in positions))

    @property
    def width(self) -> int:
        return min(MAX_WIDTH, self.layer.shape[0] * math.prod(self.grid))

    def reduce(self, width: int, activations: Tensor, mask: Tensor | None) -> Tensor:
        """(N, width). Fewer features are padded with zeros; more are wrapped around and summed."""
        expected = self.layer.shape
        if activations.ndim != 1 + len(expected) or activations.shape[1] != expected[0]:
            raise ModelError(
                f"the layer {self.layer.name!r} has shape {tuple(activations.shape[1:])} here, but "
                f"had {expected} at first; name layers whose width does not vary"
            )
        x = activations if activations.dtype == torch.float32 else activations.float()
        if self.grid and tracing():
            x = _traced_cells(x, self.grid)
        elif x.ndim == 4 and x.stride(1) == 1:  # Channels last, where torch's own pooling is quick.
            x = functional.adaptive_avg_pool2d(x, (self.grid[0], self.grid[1])).flatten(1)
        elif self.grid:
            x = _cells(x, _cached_averaging(x.shape[2:], self.grid, x.device))
        else:
            x = _token_mean(x, mask) if x.ndim == 3 else x.clone()
        if spare := -x.shape[1] % width:
            x = torch.constant_pad_nd(x, (0, spare))
        return x if x.shape[1] == width else x.unflatten(1, (-1, width)).sum(1)


def _cells(x: Tensor, averaging: Tensor) -> Tensor:
    cells = x.reshape(-1, averaging.shape[0]).mm(averaging)
    return cells.view(x.shape[0], x.shape[1] * averaging.shape[1])


def _traced_cells(x: Tensor, grid: tuple[int, ...]) -> Tensor:
    """ONNX has no adaptive pooling, but pools evenly spaced windows without reordering a layer."""
    windows = [_window(size, cells) for size, cells in zip(x.shape[2:], grid, strict=True)]
    if x.ndim == 4 and (down := windows[0]) and (across := windows[1]):
        return functional.avg_pool2d(x, (down[0], across[0]), (down[1], across[1])).flatten(1)
    return _cells(x, _averaging(x.shape[2:], grid, x.device))


def _window(size: int, cells: int) -> tuple[int, int] | None:
    """The length and stride of adaptive pooling's windows, if those do not vary."""
    stride, spare = size // cells, size % cells
    return (stride + spare, stride) if spare <= 1 <= stride else None


def _averaging(positions: tuple[int, ...], grid: tuple[int, ...], device: torch.device) -> Tensor:
    """Adaptive average pooling as a matrix (positions, cells), which multiplies much faster."""
    axes = []
    for size, cells in zip(positions, grid, strict=True):
        place, cell = torch.arange(size)[:, None], torch.arange(cells)
        inside = (place >= cell * size // cells) & (place * cells < (cell + 1) * size)
        axes.append(inside.float() / inside.sum(0))
    return reduce(torch.kron, axes).to(device)


_cached_averaging = lru_cache(maxsize=64)(_averaging)


def _token_mean(x: Tensor, mask: Tensor | None) -> Tensor:
    if mask is None or mask.shape[1] > x.shape[2]:
        return x.mean(2)
    # Tokens beyond the mask's length are the model's own, put in front: a class token, say.
    real = functional.pad(mask, (x.shape[2] - mask.shape[1], 0), value=True).unsqueeze(1)
    return torch.where(real, x, 0).sum(2) / real.sum(2).clamp(min=1)
