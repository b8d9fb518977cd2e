"""Inputs as pictures inside the page."""

import base64
import io
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image


def embedded(image: Image.Image) -> str:
    """As a data URL, with the pixels only: a file's metadata is not for whoever gets the page."""
    mode = "L" if image.mode in ("1", "L") else "RGB"
    file = io.BytesIO()
    Image.fromarray(np.asarray(image.convert(mode))).save(file, "png")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def picture(shares: NDArray[Any], shape: tuple[int, ...]) -> str:
    """Flat values from 0, black, to 1. What is not shaped like an image fills a square by rows."""
    image = shares.reshape(shape).squeeze()
    if image.ndim == 3 and 3 in (image.shape[0], image.shape[2]):
        image = image if image.shape[2] == 3 else np.moveaxis(image, 0, 2)
    elif image.ndim != 2:
        side = math.ceil(math.sqrt(len(shares)))
        image = np.pad(shares, (0, -len(shares) % side)).reshape(-1, side)
    return embedded(Image.fromarray((image.clip(0, 1) * 255).round().astype(np.uint8)))
