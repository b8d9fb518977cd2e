"""The model that rules are about, read at one layer."""

import hashlib
import math
import os
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel
from scipy import sparse
from torch import Tensor

from layerproof.data import Preprocessing, Raw, Schema, is_images, prepare_images
from layerproof.errors import DataError, ModelError
from layerproof.models import Feeder, InputForm, Layer, Model, TorchModel, Watch, load_model
from layerproof.network import Network
from layerproof.parallel import one_torch_thread
from layerproof.rules._goal import Outputs
from layerproof.rules._rule import Array

NETWORK_FILES = (".nnet", ".onnx.gz")
BLOCK = 1 << 17
"""Values of one layer that are computed at once, few enough to stay in a CPU's cache."""


class Setup(BaseModel, frozen=True):
    """All that is needed to read the same values from the same model again."""

    name: str
    fingerprint: str
    layer: int | Literal["input"] | str
    """A ReLU layer's number where there is a `Network`, and otherwise a `Model`'s name for it."""
    width: int
    input_shape: tuple[int, ...] | None
    """None where inputs are not one array of numbers."""
    outputs: int
    squashed: bool
    provable: bool
    """The model can be imported as a `Network`, which has this layer."""
    names: Schema = Schema()
    form: InputForm = InputForm()
    fed: bool = False
    """The form was found by running a `Model`."""
    tap: Layer | None = None
    """Where the values come from a `Model`, since it is quicker or the only way."""
    transform: str | None = None


@dataclass(frozen=True)
class Source:
    """A model as the user gave it."""

    model: Model | None
    network: Network | None
    path: str | None = None

    @staticmethod
    def of(given: Any, weights: str | os.PathLike[str] | None = None) -> "Source":
        path = os.fspath(given) if isinstance(given, str | os.PathLike) else None
        if isinstance(given, Source):
            return given
        if not isinstance(given, Network) and not (path or "").lower().endswith(NETWORK_FILES):
            return Source(load_model(given, weights), None, path)
        if weights is not None:
            raise ModelError("--weights goes with file.py:factory or package.module:factory")
        return Source(None, Network.load(path) if path else given, path)

    @property
    def name(self) -> str:
        if self.network is not None:
            return self.network.name
        return os.path.basename(self.model.name if self.model else "")  # noqa: PTH119

    def fingerprint(self) -> str:
        if self.model is not None:
            return self.model.fingerprint()
        assert self.network is not None
        return self.network.fingerprint or _digest(self.network)

    def imported(self, shape: tuple[int, ...] | None) -> Network:
        if self.network is not None:
            return self.network
        if isinstance(self.model, TorchModel):
            if shape is None or self.model.processor:
                raise ModelError(f"{self.name} does not take one array of real numbers")
            return Network.from_torch(self.model.module, torch.full((1, *shape), 0.5))
        assert self.model is not None
        return Network.load(self.path or self.model.name)


@dataclass(frozen=True)
class Reading:
    """One row for each input."""

    x: Array | None
    """Flat, in the user's units."""
    values: Array
    y: Array | None
    finite: NDArray[np.bool_]


@dataclass
class Subject:
    source: Source
    setup: Setup
    transform: Callable[..., Any] | None = None
    _taps: dict[bytes | None, Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        self._watch = None
        if isinstance(model := self.source.model, TorchModel):
            sample = next(model.module.parameters(), torch.zeros(0))
            self._watch = Watch(model.module, self.setup.name, sample)

    @cached_property
    def network(self) -> Network:
        if not self.setup.provable:
            raise ModelError(
                f"this needs a ReLU layer of a network that can be imported, and layer "
                f"{self.setup.layer!r} of {self.setup.name} is not one"
            )
        return self.source.imported(self.setup.input_shape)

    @property
    def depth(self) -> int:
        """The layer's place among the network's sources."""
        layer = self.setup.layer
        return self.network.source_of(layer) if isinstance(layer, int) else 0

    @property
    def schema(self) -> Schema:
        return self.setup.names

    @cached_property
    def outputs(self) -> Outputs:
        return Outputs(self.setup.outputs, self.schema, self.setup.squashed)

    @property
    def by_model(self) -> bool:
        slow = self.setup.tap is not None or not self.setup.provable
        return slow and self.source.model is not None

    @property
    def is_picture(self) -> bool:
        """Pixels share one range, since a corner that was always black need not stay so."""
        axes = sum(size > 1 for size in self.setup.input_shape or ())
        return axes > 1 or self.setup.form.images is not None

    def prepare(self, raw: Raw) -> tuple[Any, Array | None, NDArray[np.bool_] | bool]:
        """What the model takes, the same flat in the user's units, and which rows are finite."""
        self.check_weights()
        setup, model, taint = self.setup, self.source.model, None
        if model is not None and setup.fed:
            # Once woken, torch's threads spin on the cores that onnxruntime needs next.
            with nullcontext() if isinstance(model, TorchModel) else one_torch_thread():
                raw, taint = Feeder(model, setup.form, self.transform)(raw)
        elif is_images(raw) or (setup.form.images and isinstance(raw, Tensor) and raw.ndim > 2):
            raw = prepare_images(raw, setup.form.images or Preprocessing())
        finite = True if taint is None else taint.isfinite().numpy(force=True)[:, 0]
        if setup.input_shape is None:
            return raw, None, finite
        x = flattened(raw, setup.input_shape, setup.name)
        if any(feature.scaled for feature in self.schema.inputs):
            raw = torch.from_numpy(self.schema.to_network(x))
        assert isinstance(raw, Tensor)
        return raw.reshape(len(x), *setup.input_shape), x, finite

    def read(
        self, raw: Raw, neurons: NDArray[np.intp] | None = None, *, outputs: bool = True
    ) -> Reading:
        """The layer's values, or these of them."""
        inputs, x, finite = self.prepare(raw)
        values: Any = None
        y = None
        if self.setup.layer == "input":
            assert x is not None
            values = x if neurons is None else x[:, neurons]
        if self.by_model and (outputs or values is None):
            scores, readings = self._tap(neurons)(inputs)
            values = readings[0].numpy(force=True) if readings else values
            y = scores.reshape(len(scores), -1).double().numpy(force=True)
        elif outputs or values is None:
            found, y = self._compute(inputs.flatten(1).numpy(force=True), neurons, outputs)
            values = found if values is None else values
        with np.errstate(all="ignore"):
            total = sum(
                part @ np.ones(part.shape[1], part.dtype)
                for part in (x, values, y)
                if part is not None
            )
        return Reading(x, values, y, np.isfinite(total) & finite)

    def run(self, x: Array) -> Array:
        """The outputs for flat inputs in the user's units."""
        x = self.schema.to_network(x)
        if not self.by_model:
            return self.network(x)
        inputs = torch.from_numpy(x).reshape(len(x), *self.setup.input_shape or ())
        return self.scores(inputs).reshape(len(x), -1).double().numpy(force=True)

    def exactly(self, x: Array) -> tuple[Array, Array]:
        """The layer's values and the outputs by the `Network`, for flat inputs in user units."""
        sources = self.network.sources(self.schema.to_network(x))
        y = self.network.ended(self.network.output(sources))
        return sources[self.depth] if self.depth else x, y

    def scores(self, inputs: Any) -> Tensor:
        """A plain pass of the `Model`."""
        return self._plain(inputs)[0]

    def check_weights(self) -> None:
        """The network is a copy, which says nothing about a module that was trained since."""
        try:
            if self._watch is not None:
                self._watch.check()
        except ModelError:
            raise ModelError(
                f"the weights of {self.setup.name} have changed; infer the rules again"
            ) from None

    def check_bytes(self, raw: Raw, ends: Array | None) -> None:
        """Refuse 8-bit images where the region (2, inputs) shows that pixels do not end at 1."""
        images = self.setup.form.images
        if ends is None or self.transform or not is_images(raw):
            return
        if images is None:
            unscaled = not self.setup.fed and ends[1].max() > 1
        else:
            unscaled = not images.std and (ends[1] == 255).any()
        if unscaled:
            raise DataError(
                f"8-bit images are divided by 255, but the region of {self.setup.name} does not "
                "end at 1; pass floats in the region's units"
            )

    def check_width(self, width: int) -> None:
        if width != self.setup.width:
            raise DataError(
                f"layer {self.setup.layer!r} has {width} values for these inputs, and the rules "
                f"expect {self.setup.width}; give inputs of one size, or see --resize"
            )

    @cached_property
    def _plain(self) -> Callable[[Any], tuple[Tensor, list[Tensor]]]:
        assert self.source.model is not None
        return self.source.model.tap([], [])

    def _compute(
        self, x: Array, neurons: NDArray[np.intp] | None, outputs: bool
    ) -> tuple[Array, Array | None]:
        network, depth = self.network, self.depth
        layers = network.layers if outputs else network.layers[:depth]
        rows = max(1, BLOCK // max([1, *(layer.pre.size for layer in layers)]))
        values, y = [], []
        with np.errstate(all="ignore"):
            for start in range(0, max(len(x), 1), rows):
                sources = [x[start : start + rows].astype(np.float64, copy=False)]
                for layer in layers:
                    sources.append(np.maximum(z := layer.pre(sources), 0, out=z))
                values.append(sources[depth] if neurons is None else sources[depth][:, neurons])
                y += [network.ended(network.output(sources))] if outputs else []
        return values[0] if len(values) == 1 else np.vstack(values), np.vstack(y) if y else None

    def _tap(self, neurons: NDArray[np.intp] | None) -> Any:
        key, layer = None if neurons is None else neurons.tobytes(), self.setup.tap
        assert self.source.model is not None

        def reducer(activations: Tensor, mask: Tensor | None) -> Tensor:
            assert layer is not None
            if layer.tokens:
                weights = activations[:, 0] * 0 + 1 if mask is None else mask.to(activations)
                flat = (activations * weights[:, None]).sum(2) / weights.sum(1, keepdim=True)
            else:
                own = activations.movedim((0, 1), (layer.batch_axis, layer.channel_axis))
                flat = own.movedim(layer.batch_axis, 0).flatten(1)
            self.check_width(flat.shape[1])
            chosen = flat.clone() if neurons is None else flat[:, torch.from_numpy(neurons)]
            return chosen.to(torch.promote_types(chosen.dtype, torch.float32))

        if key not in self._taps:
            layers = [] if layer is None else [layer]
            self._taps[key] = self.source.model.tap(layers, [reducer] * len(layers))
        return self._taps[key]


def flattened(raw: Raw, shape: tuple[int, ...], name: str) -> Array:
    """Rows that are flat, or have the model's shape but for axes of length 1."""
    size, axes = math.prod(shape), [n for n in shape if n > 1]
    if not isinstance(raw, Tensor) or raw.ndim == 0:
        raise DataError(f"{name} takes {size} numbers for each input, and these are not numbers")
    own = [n for n in raw.shape[1:] if n != 1]
    if math.prod(own) != size or (own != axes and min(len(own), len(axes)) > 1):
        hint = "; name a table's input columns with --features" if raw.ndim == 2 else ""
        raise DataError(
            f"{name} takes inputs of shape {shape}, but these have {tuple(raw.shape[1:])}{hint}"
        )
    flat = raw.reshape(len(raw), size)
    return (flat if flat.dtype == torch.float32 else flat.double()).numpy(force=True)


def _digest(network: Network) -> str:
    """For a network that was not imported from anything."""
    digest = hashlib.sha256()
    for affine in (*(layer.pre for layer in network.layers), network.output):
        digest.update(affine.bias.tobytes())
        for source, term in sorted(affine.terms.items()):
            entries = sparse.coo_array(term)
            digest.update(np.vstack([entries.row, entries.col + source / 2**20, entries.data]).data)
    return digest.hexdigest()
