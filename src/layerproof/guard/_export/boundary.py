"""Which preprocessing goes into the file, and which stays with whoever feeds it.

What is left outside changes an input's type or shape, so leaving it out is an error in the runtime
and never another result.
"""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from layerproof.data import (
    Inputs,
    Preprocessing,
    Raw,
    is_images,
    prepare_images,
)
from layerproof.errors import DataError
from layerproof.guard._canary import Part
from layerproof.guard._state import State
from layerproof.models import Feeder, Model

WORDS = ("a", "good", "film", "but", "not", "what", "we", "had", "hoped", "for", "in", "2", "parts")
AXES = {
    "channels_first": "(N, channels, height, width)",
    "channels_last": "(N, height, width, channels)",
    "plane": "(N, height, width)",
    "flat": "(N, channels * height * width)",
}


class Boundary:
    def __init__(self, state: State) -> None:
        self._record, self._model = state.record, state.observer.model
        self._whole = state.observer.feeder
        form, canary = self._record.form, self._record.canary
        self.text = canary.form == "text"
        self._transform_outside = self.text or form.transform_each
        self._outer: Preprocessing | None = None
        """For images: decoding, and resizing where it is outside."""
        self._inner = form
        if form.images and not form.transform_each:
            self._split(form.images)
        self._inner = self._inner.model_copy(update={"transform_each": False, "interleaved": False})

    def inside(self, model: Model) -> Feeder:
        """The part that is traced."""
        return Feeder(
            model, self._inner, None if self._transform_outside else self._whole.transform
        )

    def outside(self, raw: Raw) -> Inputs:
        """The file's inputs, for rows as the guard takes them."""
        if self._transform_outside:
            inputs = self._whole.prepare(raw)
        elif self._outer and (is_images(raw) or cast(Tensor, raw).ndim > 2):
            inputs = prepare_images(raw, self._outer)
        elif self._model.processor and is_images(raw):
            inputs = self._model.processor(raw)
        else:
            inputs = cast(Inputs, raw)
        if not isinstance(inputs, Tensor):
            return inputs
        if self._inner.integers and not self._inner.images and not self._traces_transform:
            if not torch.equal(inputs.long().to(inputs.dtype), inputs):
                raise DataError("the file takes integers, but these inputs are none")
            return inputs.long()
        return inputs if self._traces_transform else inputs.float()

    def made_up(self, rows: int, longer: int = 0) -> Raw:
        """Distinct rows as the guard takes them, with so many more entries along axis 1."""
        random, canary = torch.Generator().manual_seed(rows), self._record.canary
        if self.text:
            words = torch.randint(len(WORDS), (rows, 5 + longer), generator=random).tolist()
            return [" ".join(WORDS[at] for at in row[n % 3 :]) for n, row in enumerate(words)]
        tensors = {part.name: _made_up(part, rows, longer, random) for part in canary.parts}
        if canary.form != "tensor":
            return tensors if canary.form == "dict" else tuple(tensors.values())
        x = tensors[""]
        # As floats, since Pillow rounds what it resizes to 8 bits.
        return x / 255 if self._outer and is_images(x) else x

    @property
    def may_lengthen(self) -> bool:
        """Whether axis 1 of the inputs may be a sequence."""
        record = self._record
        images = record.form.unit_range and any(len(p.shape) > 2 for p in record.canary.parts)
        table = record.columns and not self.text
        return not (images or table or any(pool.grid for pool in record.pools))

    def expects(self) -> str:
        record, outer = self._record, self._outer
        function = f"the transform {record.transform}"
        if self.text:
            maker = function if record.transform else "the model's own tokenizer"
            return f"Text after {maker}, which stays outside the file."
        if self._transform_outside:
            return f"Images after {function}, as floats. That stays outside the file."
        inside = [function] * self._traces_transform
        if self._model.processor and record.canary.parts[0].dtype == "uint8":
            said = "Images after the model's own processor, which stays outside the file."
        elif outer and (inner := self._inner.images):
            said = f"{'Grey' if outer.channels == 1 else 'RGB'} images as floats in [0, 1], "
            said += f"laid out {AXES[outer.layout]}. Outside the file: "
            said += f"{', '.join(['decoding', 'division by 255', *_steps(outer)])}."
            inside[:0] = _steps(inner)
        elif record.columns and record.columns.features:
            said = f"Rows with these columns, in order: {', '.join(record.columns.features)}."
        else:
            said = "The same arrays that the guard was fitted on."
        return f"{said} Inside the file: {', '.join(inside)}." if inside else said

    @property
    def _traces_transform(self) -> bool:
        return self._whole.transforms and not self._transform_outside

    def _split(self, images: Preprocessing) -> None:
        scaling, shaping = dict.fromkeys(("mean", "std")), dict.fromkeys(("resize", "crop"))
        outer, inner = images.model_copy(update=scaling), images.model_copy(update=shaping)
        if images.layout == "flat" and (_steps(images) or self._whole.transforms):
            outer = outer.model_copy(update={"layout": "channels_first"})
        if _steps(outer):
            raw = self.made_up(1)
            unshaped = outer.model_copy(update=shaping)
            before, after = prepare_images(raw, unshaped), prepare_images(raw, outer)
            if before.shape == after.shape and not torch.equal(before, after):
                outer, inner = unshaped, images  # No shape would show that it was left out.
        # Without a shape, a feeder always lays images out, as it does ahead of any transform.
        arranged = outer.layout == images.layout and not _steps(inner)
        shape = self._inner.shape if arranged else None
        self._outer = outer
        self._inner = self._inner.model_copy(update={"images": inner, "shape": shape})


def parts(inputs: Inputs) -> Sequence[Tensor]:
    if isinstance(inputs, dict):
        return list(inputs.values())
    return [inputs] if isinstance(inputs, Tensor) else inputs


def assembled(tensors: Sequence[Tensor], like: Inputs) -> Inputs:
    """The inverse of `parts`."""
    if isinstance(like, dict):
        return dict(zip(like, tensors, strict=True))
    return tensors[0] if isinstance(like, Tensor) else tuple(tensors)


def _steps(images: Preprocessing) -> list[str]:
    names = {"resize": "antialiased bilinear resize", "crop": "centre crop"}
    values = images.model_dump(include={"resize", "crop", "mean", "std"}, exclude_none=True)
    return [f"{names.get(name, name)} {value}" for name, value in values.items()]


def _made_up(part: Part, rows: int, longer: int, random: torch.Generator) -> Tensor:
    shape = (rows, part.shape[0] + longer, *part.shape[1:]) if part.shape else (rows,)
    values = torch.rand(shape, generator=random)
    if "mask" in part.name.lower() and len(shape) == 2:
        real = torch.arange(shape[1]) < (shape[1] - torch.arange(rows)[:, None] % 3).clamp(min=1)
        values = ~real if "pad" in part.name.lower() else real
    elif part.dtype == "uint8":
        values = values * 255
    elif part.dtype != "float32":
        # The only ids that every vocabulary has. The first is no padding.
        values = values < 0.7
        values.view(rows, -1)[:, 0] = True
    return values.to(getattr(torch, part.dtype))
