"""Image files to upright 8-bit grey or RGB images."""

import io
import struct
import zlib
from collections.abc import Iterable, Iterator

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from layerproof.data._dataset import Rows
from layerproof.data._labels import Label
from layerproof.errors import DataError, describe

# Pillow hands some other formats, such as EPS, to external programs.
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
MAX_PIXELS = 80_000_000
BATCH_PIXELS = 32_000_000

PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
PNG_HEAD = struct.Struct(">16sII5sII4s")
PNG_MODES = {b"\x08\0\0\0\0": "L", b"\x08\x02\0\0\0": "RGB"}


def decode_rows(
    sources: Iterable[str | bytes | None], labels: list[Label] | None, ids: list[str] | None
) -> Iterator[Rows]:
    """Decode a batch of paths or file contents, in parts if it is too large to hold at once."""
    images: list[Image.Image] = []
    faults: dict[int, str] = {}
    start = pixels = 0

    def part() -> Rows:
        rows = slice(start, start + len(images) + len(faults))
        return Rows(images, labels and labels[rows], ids and ids[rows], faults)

    for row, source in enumerate(sources):
        if pixels > BATCH_PIXELS:
            yield part()
            images, faults, start, pixels = [], {}, row, 0
        try:
            image = _decode(_read(source) if isinstance(source, str) else source)
        except DataError as error:
            faults[row - start] = f"unreadable image ({error})"
        except Exception as error:  # Pillow's decoders raise many kinds.
            faults[row - start] = f"unreadable image ({describe(error)})"
        else:
            images.append(image)
            pixels += image.width * image.height
    yield part()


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


def _read(path: str) -> bytes:
    with io.FileIO(path) as file:
        return file.readall()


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
