"""From the record of one forward pass to a model's structure, for torch and ONNX alike."""

import math
import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import torch
from torch import Tensor

from layerproof.errors import ModelError
from layerproof.models._layers import Head, Layer, Structure

Value: TypeAlias = Hashable

CONVOLUTION = re.compile(r"(^|linear|fused)conv(\dd|_?transpose|olution|integer|$)")
DENSE = re.compile(
    r"(^|_|q)(linear|matmul|gemm|mm|addmm|bmm|einsum|lstm|gru|rnn|embed|multi_?head)"
)
TRANSPOSE = {"transpose", "permute", "movedim", "moveaxis", "swapaxes", "swapdims"}
CARRY = {
    "cast", "clone", "contiguous", "cpu", "detach", "double", "dropout", "flatten", "float",
    "identity", "reshape", "squeeze", "to", "unsqueeze", "view",
    "quantizelinear", "dequantizelinear",
}  # fmt: skip
"""These keep each input's values, and their order."""
SELECT = {"gather", "getitem", "select", "slice"}
SIGMOID = {"sigmoid", "special_expit", "log_sigmoid", "qlinearsigmoid"}
SOFTMAX = {"softmax", "special_softmax", "qlinearsoftmax"}


@dataclass(frozen=True)
class Step:
    """One operation on values that depend on the model's input."""

    operation: str
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    weighted: bool
    """It also reads a constant matrix."""

    @property
    def role(self) -> Literal["convolution", "dense"] | None:
        if self.weighted and CONVOLUTION.search(self.operation):
            return "convolution"
        lookup = self.operation == "gather"
        return "dense" if self.weighted and (lookup or DENSE.search(self.operation)) else None


@dataclass
class Dataflow:
    """The operations of one forward pass. Where a value has several names, the first is best."""

    steps: list[Step] = field(default_factory=list)
    shapes: dict[Value, tuple[int, ...]] = field(default_factory=dict)
    """Of the floating-point values only."""
    names: dict[str, tuple[Value, str]] = field(default_factory=dict)
    """For each readable name, its value and its kind."""
    lasting: set[str] = field(default_factory=set)
    """The names whose tensor nothing overwrote."""
    output: Value = None
    scores: Tensor = field(default_factory=lambda: torch.empty(0))


@dataclass(frozen=True)
class _Origin:
    """What the last weighted step says about the values that follow from it."""

    depth: int
    width: int
    channels_last: bool
    tokens: bool


def analyse(flow: Dataflow, rows: int, other: Dataflow) -> Structure:
    """The structure seen on a batch of `rows`. A second batch size reveals each batch axis."""
    steps = _leading_to(flow.steps, flow.output)
    origins = _origins(steps, flow.shapes)
    order = {value: at for at, step in enumerate(steps) for value in step.outputs}
    found: list[tuple[Value, Layer]] = []
    for name, (value, kind) in flow.names.items():
        shape = flow.shapes.get(value, ())
        if value in origins and len(shape) > 1 and name in other.names:
            axis = _batch_axis(shape, rows, other.shapes.get(other.names[name][0], ()))
            if axis is not None:
                layer = _layer(name, kind, shape, axis, origins[value])
                found.append((value, layer.model_copy(update={"lasting": name in flow.lasting})))
    found.sort(key=lambda pair: order[pair[0]])
    best = dict(reversed(found))
    last = origins[flow.output].depth if flow.output in origins else 0
    hidden = [value for value, _ in found if origins[value].depth < last]
    narrow = _bottlenecks(steps, origins, flow.shapes)
    # Parallel towers have no bottleneck to speak of: there, any hidden layer serves.
    stages = _stages([value for value in hidden if value in narrow], best, origins)
    stages = stages if len(stages) > 1 else _stages(hidden, best, origins)
    return Structure(tuple(layer for _, layer in found), stages, _head(flow, steps, best))


def _leading_to(steps: Sequence[Step], output: Value) -> list[Step]:
    needed, kept = {output}, []
    for step in reversed(steps):
        if needed.intersection(step.outputs):
            needed.update(step.inputs)
            kept.append(step)
    return kept[::-1]


def _origins(steps: Sequence[Step], shapes: dict[Value, tuple[int, ...]]) -> dict[Value, _Origin]:
    """An origin for each value that weights have shaped, which leaves out masks and sizes."""
    origins: dict[Value, _Origin] = {}
    for step in steps:
        before = [origins[value] for value in step.inputs if value in origins]
        origin = max(before, key=lambda origin: origin.depth, default=None)
        shape = shapes.get(step.outputs[0], ())
        if role := step.role:
            dense = role == "dense"
            width = shape[-1 if dense else 1] if len(shape) > 1 else 0
            # Text stays a sequence under a convolution; a signal that starts with one does not.
            tokens = dense or (origin is not None and origin.tokens)
            origin = _Origin(1 + (origin.depth if origin else 0), width, dense, tokens)
        elif origin and step.operation in TRANSPOSE:
            origin = _Origin(origin.depth, origin.width, not origin.channels_last, origin.tokens)
        if origin and step.operation not in ("shape", "size"):
            origins.update(dict.fromkeys(step.outputs, origin))
    return origins


def _bottlenecks(
    steps: Sequence[Step], origins: dict[Value, _Origin], shapes: dict[Value, tuple[int, ...]]
) -> set[Value]:
    """The values that nothing bypasses: a residual block's output, but nothing inside it."""
    last_use = {value: at for at, step in enumerate(steps) for value in step.inputs}
    live: set[Value] = set()
    narrow: set[Value] = set()
    for at, step in enumerate(steps):
        live.update(value for value in step.outputs if value in origins and value in shapes)
        live = {value for value in live if last_use.get(value, 0) > at}
        if len(live) == 1:
            narrow |= live
    return narrow


def _stages(
    values: Sequence[Value], layers: dict[Value, Layer], origins: dict[Value, _Origin]
) -> tuple[Layer, ...]:
    """At each depth the last value, after its activation, but before positions are lost."""
    chosen: dict[int, Layer] = {}
    for value in values:
        depth, layer = origins[value].depth, layers[value]
        held = chosen.get(depth)
        if held is None or held.tokens or _grid_axes(layer) >= _grid_axes(held):
            chosen[depth] = layer
    return tuple(chosen[depth] for depth in sorted(chosen))


def _grid_axes(layer: Layer) -> int:
    return sum(size > 1 for size in layer.shape[1:])


def _batch_axis(shape: tuple[int, ...], rows: int, other: tuple[int, ...]) -> int | None:
    if len(shape) != len(other):
        return None
    axes = [axis for axis, size in enumerate(shape) if size == rows]
    changed = [axis for axis in axes if other[axis] != rows]
    return next(iter(axes if shape == other else changed), None)


def _layer(name: str, kind: str, shape: tuple[int, ...], batch: int, origin: _Origin) -> Layer:
    axes = [axis for axis in range(len(shape)) if axis != batch]
    likely, unlikely = (axes[-1], axes[0]) if origin.channels_last else (axes[0], axes[-1])
    channel = unlikely if shape[likely] != origin.width == shape[unlikely] else likely
    positions = [shape[axis] for axis in axes if axis != channel]
    return Layer(
        name=name,
        kind=kind,
        shape=(shape[channel], *positions),
        batch_axis=batch,
        channel_axis=channel,
        tokens=len(positions) == 1 and origin.tokens,
    )


def _back_from(value: Value, makers: dict[Value, Step], through: set[str]) -> Iterator[Value]:
    """A value, and each one that it came from by these operations alone."""
    yield value
    while (step := makers.get(value)) and step.operation in through:
        yield (value := step.inputs[0])


def _head(flow: Dataflow, steps: Sequence[Step], layers: dict[Value, Layer]) -> Head:
    scores = flow.scores
    if not scores.is_floating_point() or sum(size > 1 for size in scores.shape[1:]) > 1:
        raise ModelError(
            f"the model returns {str(scores.dtype).removeprefix('torch.')} of shape "
            f"{tuple(scores.shape)}, but a classifier returns a row of class scores for each input"
        )
    scores = scores.reshape(len(scores), -1).float()
    width, classes = scores.shape[1], max(2, scores.shape[1])
    makers = {value: step for step in steps for value in step.outputs}
    after = list(_back_from(flow.output, makers, CARRY | SELECT | {"log"}))
    squash, passed = makers.get(after[-1]), {makers[value].operation for value in after[:-1]}
    if squash and squash.operation in SIGMOID | SOFTMAX:
        # A selection among several columns may have changed their order, or their sum.
        lone = width == 1 and squash.operation in SIGMOID
        if lone or passed.isdisjoint(SELECT):
            for value in _back_from(squash.inputs[0], makers, CARRY | SELECT if lone else CARRY):
                if value in layers and math.prod(layers[value].shape) == width:
                    return Head(classes=classes, layer=layers[value])
        if "log" not in passed and squash.operation != "log_sigmoid":
            several = squash.operation in SOFTMAX and width > 1
            return Head(classes=classes, undo="softmax" if several else "sigmoid")
    summing = bool((scores >= 0).all() and ((scores.sum(1) - 1).abs() < 1e-4).all())
    return Head(classes=classes, undo="softmax" if summing and width > 1 else None)
