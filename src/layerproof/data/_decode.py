"""Image files to upright 8-bit grey or RGB images."""

import io
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from layerproof.data._dataset import Rows
from layerproof.data._labels import Label
from layerproof.errors import DataError, describe

# Pillow hands some other formats, such as EPS, to external programs.
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
MAX_PIXELS = 80_000_000
BATCH_PIXELS = 32_000_000


def decode_rows(
    sources: Iterable[Path | bytes | None], labels: list[Label] | None, ids: list[str] | None
) -> Iterator[Rows]:
    """Decode one batch of images, in several parts if they are too large to hold at once."""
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
            image = _decode(source.read_bytes() if isinstance(source, Path) else source)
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


def _decode(data: bytes | None) -> Image.Image:
    if not data:
        raise DataError("it is empty")
    try:
        image = Image.open(io.BytesIO(data), formats=FORMATS)
    except (UnidentifiedImageError, KeyError):  # KeyError: this Pillow lacks the last format.
        raise DataError("not a known image format") from None
    if image.width * image.height > MAX_PIXELS:
        raise DataError(f"{image.width} x {image.height} is over {MAX_PIXELS:,} pixels")
    ImageOps.exif_transpose(image, in_place=True)
    return eight_bit(image)
