"""The preprocessing that a timm model's `pretrained_cfg` describes."""

from collections.abc import Callable, Mapping
from typing import Any

from PIL import Image

from layerproof.data import Inputs, Preprocessing, Raw, prepare_images, to_pil


def timm_processor(settings: Mapping[str, Any]) -> Callable[[Raw], Inputs]:
    """Resize so that the input is `crop_pct` of the image, crop the centre, and normalise."""
    channels, height, width = settings["input_size"]
    share = settings.get("crop_pct") or 0.875
    rows, columns = int(height / share), int(width / share)
    method = Image.Resampling[settings.get("interpolation", "bicubic").upper()]
    finish = Preprocessing(
        channels=channels, crop=(height, width), mean=settings["mean"], std=settings["std"]
    )

    def resize(image: Image.Image) -> Image.Image:
        if settings.get("crop_mode") == "squash":
            return image.resize((columns, rows), method)
        if rows * image.width >= columns * image.height:
            return image.resize((rows * image.width // image.height, rows), method)
        return image.resize((columns, columns * image.height // image.width), method)

    return lambda raw: prepare_images([resize(image) for image in to_pil(raw)], finish)
