"""Decide how to read a model at the layer that the user names."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, Self

from torch import Tensor

from layerproof.data import Dataset, Feature, Preprocessing, Raw, Schema, is_images, take
from layerproof.errors import DataError, LayerproofError, ModelError
from layerproof.models import Feeder, InputForm, Layer, Structure, TorchModel
from layerproof.network import Network
from layerproof.rules._region import FEW_FEATURES
from layerproof.rules._subject import Setup, Source, Subject
from layerproof.usercode import Function, function_name, resolve_function
from layerproof.verify import as_schema

MAX_NEURONS = 50_000
"""A model with more is not imported, since no proof about a whole region would end."""
QUICK = 4000
"""Neurons, up to which a `Network` computes its values about as fast as the model does."""
RELUS = ("relu", "leakyrelu", "leaky_relu", "prelu")


@dataclass(frozen=True)
class Feeding:
    """How the user's rows become the model's inputs."""

    schema: Any = None
    argmin: bool = False
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    transform: Function | None = None

    def named_by(self, dataset: Dataset) -> Self:
        """Where no schema names the inputs, a table's header does."""
        schema, found = self.names(), dataset.columns.features if dataset.columns else None
        if schema.inputs or not found or len(found) < 2 or found[0].startswith("column"):
            return self
        return replace(self, schema=replace(schema, inputs=tuple(map(Feature, found))))

    def names(self) -> Schema:
        schema = as_schema(self.schema) or Schema()
        return replace(schema, prediction="lowest") if self.argmin else schema


@dataclass(frozen=True)
class _Run:
    """What running a `Model` on an example showed."""

    form: InputForm
    structure: Structure
    outputs: int
    relus: list[str | None]
    """The name of each ReLU's result, where it can be read."""
    neurons: int


def open_subject(
    source: Source, layer: int | str | None, example: Raw | None, feeding: Feeding
) -> tuple[Subject, str]:
    """The subject, and why nothing can be proved about it, if that is so."""
    if isinstance(layer, Integral) or (isinstance(layer, str) and layer.strip().isdecimal()):
        layer = int(layer)
    if not isinstance(layer, int | str | None):
        raise ModelError(f"a layer is a whole number, a name or input, not {layer!r}")
    transform = None if feeding.transform is None else resolve_function(feeding.transform)
    run = _run(source, example, feeding.preprocessing, transform)
    network, obstacle = _import(source, run)
    if network is None and run is None:
        raise ModelError(obstacle)
    shape = run.form.shape if run else network.input_shape if network else None
    if run and (run.form.integers or (source.model and source.model.takes_text)):
        shape = None
    if layer is None and shape is not None and math.prod(shape) <= FEW_FEATURES:
        layer = "input"
    if layer == "input" and shape is None:
        raise DataError("rules over the inputs need inputs that are arrays of real numbers")
    number = _number(network, layer, run) if network else None
    fields: dict[str, Any] = {"provable": number is not None, "layer": number or "input"}
    if network is not None and number is not None:
        relu = network.layers[network.source_of(number) - 1] if number else None
        fields["width"] = relu.pre.size if relu else network.input_size
        if run and relu and run.neurons > QUICK:
            taps = (t for t in run.structure.layers if t.name == relu.name and not t.tokens)
            fields["tap"] = next((tap for tap in taps if tap.kind.lower() == "relu"), None)
    elif layer == "input":
        fields["width"] = math.prod(shape or ())
    else:
        assert run is not None
        tap = _tap(run, layer, source.name)
        width = tap.shape[0] if tap.tokens else math.prod(tap.shape)
        fields |= {"layer": tap.name, "tap": tap, "width": width}
        obstacle = obstacle or f"{tap.name!r} is not one of its ReLU layers"
    head = run and run.structure.head
    setup = Setup(
        name=source.name,
        fingerprint=source.fingerprint(),
        input_shape=shape,
        outputs=run.outputs if run else network.output.size if network else 0,
        squashed=network.ending == "sigmoid"
        if network
        else bool(head and (head.undo or head.layer)),
        names=feeding.names(),
        form=run.form if run else _form(shape or (), example, feeding.preprocessing),
        fed=run is not None,
        transform=feeding.transform and function_name(feeding.transform),
        **fields,
    )
    _check_schema(setup)
    subject = Subject(replace(source, network=network), setup, transform)
    return subject, obstacle


def _run(
    source: Source, example: Raw | None, images: Preprocessing, transform: Callable[..., Any] | None
) -> _Run | None:
    model = source.model
    if model is None:
        if transform:
            raise DataError("--transform needs a torch or an ONNX model")
        return None
    failure: LayerproofError = ModelError(f"cannot guess what {model.name} takes; give --data")
    for raw in model.examples() if example is None else [example]:
        if example is None and isinstance(raw, dict) and len(raw) == 1:
            (raw,) = raw.values()
        try:
            feeder, structure = Feeder.find(model, raw, images, transform)
        except LayerproofError as error:
            failure = failure if example is None else error
            continue
        flow, rows = model.trace(feeder(take(raw, slice(2)))[0])
        results = [step.outputs[0] for step in flow.steps if step.operation in RELUS]
        best = {value: name for name, (value, _) in reversed(flow.names.items())}
        neurons = sum(math.prod(flow.shapes.get(value, ())) for value in results) // rows
        outputs = flow.scores.numel() // rows
        return _Run(feeder.form, structure, outputs, list(map(best.get, results)), neurons)
    if isinstance(model, TorchModel) or transform:
        raise failure
    try:  # An ONNX network may want axes that rows do not have, or have no batch axis.
        source.imported(None)
    except ModelError:
        raise failure from None
    return None


def _import(source: Source, run: _Run | None) -> tuple[Network | None, str]:
    if run and run.neurons > MAX_NEURONS:
        return None, f"it has {run.neurons:,} ReLUs, and the limit is {MAX_NEURONS:,}"
    if run and run.form.integers:
        return None, "it takes integers"
    try:
        return source.imported(run.form.shape if run else None), ""
    except ModelError as error:
        return None, str(error)


def _number(network: Network, layer: int | str | None, run: _Run | None) -> int | None:
    """The ReLU layer's number, 0 for the input, or None if only a `Model` has this layer."""
    names = [relu.name for relu in network.layers if relu.name is not None]
    if layer is None or layer == "input":
        return len(names) if layer is None else 0
    if isinstance(layer, int):
        network.source_of(layer)
        return layer
    if layer in names:
        return names.index(layer) + 1
    if run is None:
        raise ModelError(f"{network.name} has no layer {layer!r}; give 1 to {len(names)}, or input")
    return None


def _tap(run: _Run, layer: int | str | None, name: str) -> Layer:
    layers = run.structure.layers
    if layer is None:
        if not run.structure.stages:
            raise ModelError(f"{name} has no hidden layer; use --layer input")
        # Of the last stage and what follows it up to the head, the last with the same channels.
        last = run.structure.stages[-1]
        later = [t for t in layers[layers.index(last) :] if t.shape[0] == last.shape[0]]
        return later[-1] if last.shape[0] != run.outputs else last
    if isinstance(layer, int):
        found = run.relus[layer - 1] if 1 <= layer <= len(run.relus) else None
        if found is None:
            raise ModelError(
                f"{name} has {len(run.relus)} ReLU layers, and number {layer} is not one that can "
                "be read; give a name from `layerproof layers --all`"
            )
        layer = found
    return run.structure.named([layer])[0]


def _form(shape: tuple[int, ...], example: Raw | None, options: Preprocessing) -> InputForm:
    """Without a `Model` to try, the layout of images follows from the network's shape."""
    altered = bool(options.resize or options.crop or options.mean or options.std)
    floats = isinstance(example, Tensor) and example.is_floating_point() and example.ndim > 2
    if example is None or not (is_images(example) or (altered and floats)):
        if altered:
            raise DataError("--resize, --crop, --mean and --std apply to images; these are none")
        return InputForm()
    last = len(shape) == 3 and shape[2] <= 3 < shape[0]
    found: dict[str, Any] = {"layout": "channels_last" if last else "channels_first"}
    if len(shape) == 3 and (channels := shape[2 if last else 0]) in (1, 3):
        found["channels"] = channels
    return InputForm(images=options.model_copy(update=found), unit_range=True)


def _check_schema(setup: Setup) -> None:
    sizes = {"input": math.prod(setup.input_shape or (0,)), "output": setup.outputs}
    for kind, size in sizes.items():
        if (listed := len(setup.names.features(kind))) not in (0, size):
            hint = "; name a table's input columns with --features" * (kind == "input")
            raise DataError(f"{listed} {kind}s are named, and {setup.name} has {size}{hint}")
