"""Image files to upright 8-bit grey or RGB images."""

import io
import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import TypeAlias

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from layerproof.errors import DataError, describe

Source: TypeAlias = str | bytes | OSError | None
"""A path, a file's contents, or why those could not be read."""

# Pillow hands some other formats, such as EPS, to external programs.
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
MAX_PIXELS = 80_000_000
BATCH_PIXELS = 32_000_000

PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
PNG_HEAD = struct.Struct(">16sII5sII4s")
PNG_MODES = {b"\x08\0\0\0\0": "L", b"\x08\x02\0\0\0": "RGB"}


def decode_rows(sources: Iterable[Source]) -> Iterator[tuple[list[Image.Image], dict[int, str]]]:
    """A batch's images and faults, in parts if it is too large to hold at once."""
    images: list[Image.Image] = []
    faults: dict[int, str] = {}
    start = pixels = 0
    for row, source in enumerate(sources):
        if pixels > BATCH_PIXELS:
            yield images, faults
            images, faults, start, pixels = [], {}, row, 0
        try:
            if isinstance(content := fetched(source), OSError):
                raise content
            image = _decode(content)
        except DataError as error:
            faults[row - start] = f"unreadable image ({error})"
        except Exception as error:  # Pillow's decoders raise many kinds.
            faults[row - start] = f"unreadable image ({describe(error)})"
        else:
            images.append(image)
            pixels += image.width * image.height
    yield images, faults


def eight_bit(image: Image.Image) -> Image.Image:
    """The image in mode L or RGB. Transparency is dropped, as torchvision's loader drops it."""
    if image.mode in ("L", "RGB"):
        return image
    if image.mode[0] in "IF":  # Pillow's own conversion clips these at 255 and does not scale.
        white = 1 if image.mode == "F" else 65535
        levels = np.asarray(image, dtype=np.float32) * (255 / white)
        return Image.fromarray(levels.round().clip(0, 255).astype(np.uint8))
    if image.mode == "P":  # Straight to RGB, Pillow warns about a palette with transparency.
        image = image.convert("RGBA")
    return image.convert("L" if image.mode in ("1", "LA") else "RGB")


def fetched(source: Source) -> bytes | OSError | None:
    if not isinstance(source, str):
        return source
    try:
        with io.FileIO(source) as file:
            return file.readall()
    except OSError as error:
        return error


def _decode(data: bytes | None) -> Image.Image:
    if not data:
        raise DataError("it is empty")
    if (plain := _plain_png(data)) is not None:
        return plain
    try:
        image = Image.open(io.BytesIO(data), formats=FORMATS)
    except (UnidentifiedImageError, KeyError):  # KeyError: this Pillow lacks the last format.
        raise DataError("not a known image format") from None
    if image.width * image.height > MAX_PIXELS:
        raise DataError(f"{image.width} x {image.height} is over {MAX_PIXELS:,} pixels")
    ImageOps.exif_transpose(image, in_place=True)
    return eight_bit(image)


def _plain_png(data: bytes) -> Image.Image | None:
    """An 8-bit PNG that has one chunk of pixels and no metadata; None for any other file.

    For a 32 x 32 image, `Image.open` costs nearly as much as the decoding that it leads to.
    """
    if len(data) < PNG_HEAD.size:
        return None
    start, width, height, form, checksum, length, chunk = PNG_HEAD.unpack_from(data)
    end = PNG_HEAD.size + length
    if (
        (start, chunk, data[end + 8 : end + 12]) != (PNG_START, b"IDAT", b"IEND")
        or form not in PNG_MODES
        or not 0 < width * height <= MAX_PIXELS
        or zlib.crc32(data[12:29]) != checksum
    ):
        return None
    mode = PNG_MODES[form]
    return Image.frombytes(mode, (width, height), data[PNG_HEAD.size : end], "zip", mode)
