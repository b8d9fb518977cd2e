"""Which of a model's layers each method would tap."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from layerproof.data import Preprocessing, Stream, no_progress, open_data
from layerproof.errors import LayerproofError, ModelError
from layerproof.guard._scorers import SCORERS
from layerproof.models import Feeder, Layer, Model
from layerproof.usercode import Function, resolve_function

MAX_VALUES = 2**26


def survey_layers(
    model: Model,
    data: Any = None,
    shape: Sequence[int] | None = None,
    transform: Function | None = None,
) -> dict[Layer, list[str]]:
    """Each layer with its methods, as seen on `data`, on an input of `shape`, or on a guess."""
    if data is not None:
        examples = [Stream(open_data(data), 3, "", no_progress).example()]
    elif shape and (min(shape) < 1 or math.prod(shape) > MAX_VALUES):
        raise LayerproofError(f"--input-shape takes positive sizes, {MAX_VALUES} values at most")
    else:
        examples = [torch.ones(2, *shape)] if shape else model.examples()
    function = None if transform is None else resolve_function(transform)
    for example in examples:
        try:
            _, structure = Feeder.find(model, example, Preprocessing(), function)
        except LayerproofError:
            if data is None and not shape:
                continue
            raise
        tapped = {name: structure.at_depths(method.depths) for name, method in SCORERS.items()}
        return {
            layer: [name for name, layers in tapped.items() if layer in layers]
            for layer in structure.layers
        }
    raise ModelError(f"cannot guess what {model.name} takes; give --data or --input-shape")
