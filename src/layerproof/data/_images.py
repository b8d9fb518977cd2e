"""Images to the float tensors that a model takes."""

import math
from typing import Literal, Self, TypeAlias, cast

import numpy as np
import torch
from PIL import Image
from pydantic import BaseModel, model_validator
from torch import Tensor
from torch.nn import functional

from layerproof.data._decode import eight_bit
from layerproof.data._raw import Raw
from layerproof.errors import DataError

Size: TypeAlias = int | tuple[int, int]

MAX_SIDE = 16_384
LUMA = (0.299, 0.587, 0.114)


class Preprocessing(BaseModel, frozen=True):
    """What is done to images, in the order of the fields."""

    channels: int | None = None
    """1 or 3 converts to grey or RGB. None keeps grey as 1 and colour as 3."""
    resize: Size | None = None
    """The shorter side, or (height, width). Bilinear with antialiasing."""
    crop: Size | None = None
    """A centre crop: a square's side, or (height, width). A smaller image is padded with black."""
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    layout: Literal["channels_first", "channels_last", "flat", "plane"] = "channels_first"
    """(N, C, H, W), (N, H, W, C), (N, C * H * W) or (N, H, W)."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.channels not in (None, 1, 3):
            raise DataError(f"images have 1 or 3 channels, not {self.channels}")
        for option, size in (("--resize", self.resize), ("--crop", self.crop)):
            if size is not None and not all(0 < side <= MAX_SIDE for side in _pair(size)):
                raise DataError(f"{option} takes sizes from 1 to {MAX_SIDE}, not {size}")
        for option, values in (("--mean", self.mean), ("--std", self.std)):
            if values is not None and len(values) not in (1, 3):
                raise DataError(f"{option} takes 1 or 3 numbers, not {len(values)}")
            if not all(map(math.isfinite, values or ())):
                raise DataError(f"{option} takes finite numbers, not {values}")
        if self.std and min(self.std) <= 0:
            raise DataError(f"--std takes numbers above 0, not {self.std}")
        return self


def is_images(raw: Raw) -> bool:
    """Whether a batch is a list of PIL images, or a uint8 tensor of 3 or 4 dimensions."""
    if isinstance(raw, Tensor):
        return raw.dtype == torch.uint8 and raw.ndim in (3, 4)
    return isinstance(raw, list) and bool(raw) and isinstance(raw[0], Image.Image)


def to_pil(raw: Raw) -> list[Image.Image]:
    """A batch of images as PIL images in mode L or RGB."""
    if isinstance(raw, list) and not raw:
        return []
    if not is_images(raw):
        raise DataError("expected images: files, PIL images or a uint8 array of 3 or 4 dimensions")
    if isinstance(raw, Tensor):
        pixels = _channels_first(raw).permute(0, 2, 3, 1).squeeze(3)
        return [Image.fromarray(image) for image in pixels.contiguous().cpu().numpy()]
    return [eight_bit(image) for image in cast(list[Image.Image], raw)]


def prepare_images(raw: Raw, preprocessing: Preprocessing) -> Tensor:
    """A batch of images as contiguous float32. 8-bit values are divided by 255; floats are not."""
    if isinstance(raw, Tensor) and raw.is_floating_point() and raw.ndim in (3, 4):
        x = _shape_floats(_channels_first(raw), preprocessing)
    else:
        x = _shape_bytes(raw, preprocessing)
    if preprocessing.channels == 3:
        x = x.expand(-1, 3, -1, -1)
    scaled = x.dtype == torch.uint8
    x = x.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
    if scaled:
        x.div_(255)
    if preprocessing.mean:
        x.sub_(_per_channel("--mean", preprocessing.mean, x))
    if preprocessing.std:
        x.div_(_per_channel("--std", preprocessing.std, x))
    match preprocessing.layout:
        case "channels_last":
            return x.permute(0, 2, 3, 1).contiguous()
        case "flat":
            return x.flatten(1)
        case "plane" if x.shape[1] > 1:
            raise DataError("the model takes grey images, but these are in colour")
        case "plane":
            return x.squeeze(1)
    return x


def _shape_floats(x: Tensor, options: Preprocessing) -> Tensor:
    """Float images (N, C, H, W) at their final size."""
    x = x.float()
    if options.channels == 1 and x.shape[1] == 3:
        x = (x * x.new_tensor(LUMA).view(3, 1, 1)).sum(1, keepdim=True)
    if options.resize:
        size = _resized(x.shape[2], x.shape[3], options.resize)
        x = functional.interpolate(x, size, mode="bilinear", antialias=True)
    if options.crop:
        height, width = x.shape[2:]
        left, top, right, bottom = _crop_box(height, width, options.crop)
        x = functional.pad(x, (-left, right - width, -top, bottom - height))
    return x


def _shape_bytes(raw: Raw, options: Preprocessing) -> Tensor:
    """8-bit images as uint8 (N, C, H, W) at their final size. Arrays and files give equal bytes."""
    if isinstance(raw, Tensor) and is_images(raw) and not (options.resize or options.crop):
        x = _channels_first(raw)
        if options.channels != 1 or x.shape[1] == 1:
            return x
    images = to_pil(raw)
    if not images:
        return torch.empty(0, options.channels or 3, 0, 0, dtype=torch.uint8)
    grey = options.channels == 1 or all(image.mode == "L" for image in images)
    images = [_shape_image(image, "L" if grey else "RGB", options) for image in images]
    (width, height), *others = sorted({image.size for image in images})
    if others:
        remedy = "add --crop, or give --resize two sides" if options.resize else "use --resize"
        raise DataError(
            f"the images differ in size ({width} x {height} and {others[-1][0]} x {others[-1][1]});"
            f" {remedy}"
        )
    pixels = np.frombuffer(bytearray().join([image.tobytes() for image in images]), np.uint8)
    return torch.from_numpy(pixels).view(len(images), height, width, -1).permute(0, 3, 1, 2)


def _shape_image(image: Image.Image, mode: str, options: Preprocessing) -> Image.Image:
    if image.mode != mode:
        image = image.convert(mode)
    if options.resize:
        height, width = _resized(image.height, image.width, options.resize)
        image = image.resize((width, height), Image.Resampling.BILINEAR)
    if options.crop:
        image = image.crop(_crop_box(image.height, image.width, options.crop))
    return image


def _channels_first(x: Tensor) -> Tensor:
    """A view (N, 1 or 3, H, W) of a batch of images, without any alpha channel."""
    if x.ndim == 3:
        return x.unsqueeze(1)
    for channels in ((1, 3), (4,)):
        if x.shape[1] in channels:
            return x[:, :3]
        if x.shape[3] in channels:
            return x.permute(0, 3, 1, 2)[:, :3]
    raise DataError(f"images of shape {tuple(x.shape[1:])} have no axis of 1, 3 or 4 channels")


def _resized(height: int, width: int, size: Size) -> tuple[int, int]:
    if not isinstance(size, int):
        return size
    shorter = min(height, width)
    return size * height // shorter, size * width // shorter


def _crop_box(height: int, width: int, size: Size) -> tuple[int, int, int, int]:
    """(left, top, right, bottom), rounded as torchvision rounds them."""
    rows, columns = _pair(size)
    top, left = (
        round(spare / 2) if spare > 0 else int(spare / 2)
        for spare in (height - rows, width - columns)
    )
    return left, top, left + columns, top + rows


def _pair(size: Size) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size


def _per_channel(option: str, values: tuple[float, ...], x: Tensor) -> Tensor:
    if len(values) > x.shape[1]:
        raise DataError(f"{option} has {len(values)} numbers, but the images have one channel")
    return x.new_tensor(values).view(-1, 1, 1)
