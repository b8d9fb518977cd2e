"""Turn what a file or a caller holds into what a model takes, the same way every time."""

import math
from collections.abc import Callable, Iterator
from typing import Any, Self, TypeGuard, cast

import numpy as np
import torch
from PIL.Image import Image
from pydantic import BaseModel
from torch import Tensor

from layerproof.data import (
    Inputs,
    Preprocessing,
    Raw,
    as_raw,
    is_images,
    prepare_images,
    take,
    to_pil,
)
from layerproof.errors import DataError, LayerproofError, describe
from layerproof.models._layers import Structure
from layerproof.models._model import Model
from layerproof.models._tracing import tracing

LAYOUTS = ("channels_first", "channels_last", "plane", "flat")
SLACK, MAX_OUTSIDE = 0.5, 0.1
"""Images with more than this share of values this far outside [0, 1] are in other units."""
NOT_IMAGES = "--resize, --crop, --mean and --std apply to images; these are none"


class InputForm(BaseModel, frozen=True):
    """The way from raw rows to the model's inputs that was found to work."""

    images: Preprocessing | None = None
    """How images become floats. None where the model's own processor does it, or nothing does."""
    transform_each: bool = False
    """The user's transform takes one PIL image, rather than a batch."""
    integers: bool = False
    """The model takes integers, such as token ids or, with `images`, pixels from 0 to 255."""
    unit_range: bool = False
    """Raw images were 8-bit or floats in [0, 1], so either can stand for the other."""
    shape: tuple[int, ...] | None = None
    """Of one input, where the model takes a single tensor."""
    interleaved: bool = False
    """On a CPU, images go in torch's channels-last memory format, in which the model is faster."""


class Feeder:
    """Applies an `InputForm`, and the user's transform if there is one."""

    def __init__(self, model: Model, form: InputForm, transform: Callable[..., Any] | None) -> None:
        self.form, self._model, self.transform = form, model, transform
        self.transforms = transform is not None
        self._alters = form.images is not None and _alters(form.images)
        shaped = form.images and (form.images.resize or form.images.crop)
        self.uses_pillow = bool(shaped or form.transform_each or model.processor)
        """On 8-bit images."""
        self._scales = form.unit_range and model.processor is None

    @classmethod
    def find(
        cls, model: Model, raw: Raw, options: Preprocessing, transform: Callable[..., Any] | None
    ) -> tuple[Self, Structure]:
        """The first form in which the model runs on these rows, and the structure that it shows."""
        failures = []
        unit_range = is_images(raw) or (_float_images(raw) and _share_outside_unit(raw, 0) == 0)
        for form in _forms(model, raw, options, transform is not None):
            form = form.model_copy(update={"unit_range": unit_range})
            try:
                inputs, _ = cls(model, form, transform)(take(raw, slice(3)))
                structure = model.inspect(inputs)
            except LayerproofError as error:
                failures.append(error)
                continue
            if isinstance(inputs, Tensor):
                faster = _float_images(inputs) and inputs.ndim == 4
                faster = faster and model.suits_channels_last(inputs[[0, -1]])
                found = {"shape": tuple(inputs.shape[1:]), "interleaved": faster}
                form = form.model_copy(update=found)
                if unit_range and not (
                    form.images or form.integers or transform or model.processor
                ):
                    form = form.model_copy(update={"images": _arrangement_of(inputs)})
            return cls(model, form, transform), structure
        if is_images(raw) and not (options.resize or transform or model.processor):
            raise type(failures[0])(f"{failures[0]}. For another image size, use --resize")
        raise failures[0]

    def __call__(self, raw: Raw) -> tuple[Inputs, Tensor | None]:
        """The inputs with NaN and infinity zeroed, and (N, 1): NaN for such rows, else 0; or None.

        Zeroing them keeps such a row from spoiling its neighbours, or an embedding's index.
        """
        inputs, taint = _cleaned(self.prepare(raw))
        if isinstance(inputs, Tensor):
            if self.form.integers:
                inputs = self._integers(inputs) if inputs.is_floating_point() else inputs.long()
            elif not inputs.is_floating_point():
                inputs = inputs.float()
            if self.form.interleaved and inputs.ndim == 4 and self._model.on_cpu:
                inputs = inputs.contiguous(memory_format=torch.channels_last)
        return inputs, taint

    def recognisable(self, raw: Raw, inputs: Inputs) -> Raw:
        """Rows that are equal whether they came as files, 8-bit arrays or floats.

        `inputs` is what a call made of them. A transform may be random, so it is left out.
        """
        images = self.form.images
        if images and not self.form.transform_each:
            plain = Feeder(self._model, self.form, None).prepare
            inputs = plain(raw) if self.transforms else inputs
            if not (images.resize and self.form.unit_range and _float_images(raw)):
                return inputs
            # Pillow rounds the 8-bit images that it resizes, and floats are not rounded.
            pixels = (255 * raw).round().clamp(0, 255).nan_to_num().to(torch.uint8)
            whole = (255 * raw - pixels).abs().flatten(1).amax(1) < 1e-3
            rounded, exact = cast(Tensor, plain(pixels)), cast(Tensor, inputs)
            return torch.where(
                whole.view(-1, *[1] * (exact.ndim - 1)).to(exact.device), rounded.to(exact), exact
            )
        if not self.transforms:
            return inputs
        if is_images(raw):
            return to_pil(raw)
        return raw.float() if isinstance(raw, Tensor) and not self.form.integers else raw

    def check_scale(self, raw: Raw) -> None:
        """Refuse float images that are plainly not in the [0, 1] that fitting saw."""
        if self._scales and _float_images(raw) and _share_outside_unit(raw, SLACK) > MAX_OUTSIDE:
            raise DataError(
                "these float images are far outside [0, 1], unlike those at fit time; pass them "
                "as uint8 or in [0, 1], before any normalisation that is stored or in the model"
            )

    def _in_scale(self, images: Tensor) -> Tensor:
        """A graph cannot refuse its batch, so there each image in other units becomes NaN."""
        if not (self._scales and tracing()):
            self.check_scale(images)
            return images
        share = _outside_unit(images, SLACK).float().mean(tuple(range(1, images.ndim)), True)
        return images + torch.where(share > MAX_OUTSIDE, math.nan, 0.0)

    def _integers(self, inputs: Tensor) -> Tensor:
        if self.form.images:
            return (inputs * 255).round().long()
        if not torch.equal(inputs, inputs.round()):
            raise DataError("the model takes integers, but these inputs have fractions")
        return inputs.long()

    def prepare(self, raw: Raw) -> Inputs:
        """The rows as tensors, after all preprocessing."""
        form, processor = self.form, self._model.processor
        transform = self.transform
        if transform and form.transform_each:
            raw = _stacked([_call(transform, image) for image in to_pil(raw)])
            transform = None
        if is_images(raw):
            if form.images and form.unit_range:
                raw = prepare_images(raw, form.images)
            elif processor and not self._model.takes_text:
                raw = processor(raw)
            elif isinstance(raw, list) or form.shape is not None:
                raise DataError(
                    "these are 8-bit images, but fitting saw no images in [0, 1], so their scaling "
                    "is unknown; pass data in the same form as at fit time"
                )
        elif form.images and _float_images(raw):
            if self._alters or raw.shape[1:] != form.shape:
                raw = prepare_images(self._in_scale(raw), form.images)
        elif self._alters:
            raise DataError(NOT_IMAGES)
        if transform:
            raw = as_raw(_call(transform, raw))
        if not isinstance(raw, list):
            return raw
        if processor and self._model.takes_text and not is_images(raw):
            return processor(raw)
        raise DataError(
            f"this is text, which {self._model.name} does not take; "
            "name numeric columns with --features, or a tokeniser with --transform"
        )


def _forms(model: Model, raw: Raw, options: Preprocessing, transform: bool) -> Iterator[InputForm]:
    """The forms worth trying, likeliest first."""
    eight_bit, altered = is_images(raw), _alters(options)
    if altered and not (eight_bit or _float_images(raw)):
        raise DataError(NOT_IMAGES)
    takes_bytes = model.input_type == torch.uint8
    if takes_bytes and (options.mean or options.std):
        raise DataError(f"{model.name} takes 8-bit pixels; drop --mean and --std")
    if altered and model.processor:
        raise DataError(
            f"{model.name} brings its own preprocessing; drop --resize, --crop, --mean and --std"
        )
    if not eight_bit and not altered:
        whole = isinstance(raw, Tensor) and not raw.is_floating_point()
        if model.input_type is not None:
            whole = not model.input_type.is_floating_point
        if not (takes_bytes and _float_images(raw) and _share_outside_unit(raw, 0) == 0):
            yield from (InputForm(integers=integers) for integers in (whole, not whole))
    if eight_bit or _float_images(raw):
        for each in (True, False) if transform and eight_bit and not altered else (False,):
            if model.processor:
                yield InputForm(transform_each=each)
                continue
            grey = prepare_images(take(raw, slice(1)), Preprocessing()).shape[1] == 1
            for channels in [options.channels] if options.channels else (1, 3) if grey else (3, 1):
                for layout in [options.layout] if "layout" in options.model_fields_set else LAYOUTS:
                    images = options.model_copy(update={"channels": channels, "layout": layout})
                    yield InputForm(images=images, transform_each=each, integers=takes_bytes)


def _arrangement_of(images: Tensor) -> Preprocessing | None:
    """The preprocessing that puts image files in the same arrangement as these floats."""
    if images.ndim == 3:
        return Preprocessing(channels=1, layout="plane")
    if images.ndim == 4 and images.shape[1] in (1, 3):
        return Preprocessing(channels=images.shape[1])
    if images.ndim == 4 and images.shape[3] in (1, 3):
        return Preprocessing(channels=images.shape[3], layout="channels_last")
    return None


def _alters(options: Preprocessing) -> bool:
    return bool(options.resize or options.crop or options.mean or options.std)


def _float_images(raw: Raw) -> TypeGuard[Tensor]:
    if not isinstance(raw, Tensor) or not raw.is_floating_point():
        return False
    return raw.ndim == 3 or (raw.ndim == 4 and min(raw.shape[1], raw.shape[3]) <= 4)


def _share_outside_unit(images: Tensor, slack: float) -> float:
    return float((_outside_unit(images, slack) & images.isfinite()).float().mean())


def _outside_unit(images: Tensor, slack: float) -> Tensor:
    return (images - 0.5).abs() > 0.5 + slack + 1e-6


def _call(transform: Callable[..., Any], argument: Any) -> Any:
    try:
        # A copy, so that a transform which works in place leaves the caller's data alone.
        return transform(argument.clone() if isinstance(argument, Tensor) else argument)
    except Exception as error:
        raise DataError(f"the transform failed with {describe(error)}") from error


def _stacked(results: list[Any]) -> Raw:
    return as_raw(results if isinstance(results[0], Image | Tensor) else np.array(results))


def _cleaned_floats(x: Tensor) -> tuple[Tensor, Tensor | None]:
    # On a GPU, waiting for this answer would cost more than the work that it saves.
    if not tracing() and x.is_cpu and x.dtype == torch.float32 and math.isfinite(x.sum().item()):
        return x, None
    total = x.flatten(1).sum(1, keepdim=True, dtype=torch.float32)
    # A compiler may take a product with 0 for 0, but leaves this difference alone.
    return torch.where(x.abs() < math.inf, x, 0), total - total


def _cleaned(inputs: Inputs) -> tuple[Inputs, Tensor | None]:
    if isinstance(inputs, Tensor):
        if not inputs.is_floating_point():
            return inputs, None
        if inputs.ndim < 2:
            raise DataError(f"expected a batch of inputs, but the shape is {tuple(inputs.shape)}")
        return _cleaned_floats(inputs)
    parts = dict(inputs) if isinstance(inputs, dict) else {str(i): x for i, x in enumerate(inputs)}
    taints = []
    for name, value in parts.items():
        # An additive attention mask holds infinities by design.
        if value.is_floating_point() and "mask" not in str(name):
            clean, taint = _cleaned_floats(value.reshape(value.shape[0], -1))
            parts[name] = clean.view(value.shape)
            taints += [] if taint is None else [taint]
    total = torch.stack(taints).sum(0) if taints else None
    return parts if isinstance(inputs, dict) else tuple(parts.values()), total
