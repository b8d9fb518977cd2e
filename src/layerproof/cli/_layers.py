"""`layerproof layers`"""

import json
from typing import Annotated

from typer import Option

from layerproof.cli import _arguments as arguments
from layerproof.cli._terminal import say, table, working


def layers(
    model: arguments.Model,
    data: Annotated[
        str | None, Option(metavar="DATA", help="Example inputs, where they cannot be guessed.")
    ] = None,
    input_shape: Annotated[
        str | None, Option(metavar="C,H,W", help="Or the shape of one input.")
    ] = None,
    weights: arguments.Weights = None,
    transform: arguments.Transform = None,
    everything: Annotated[
        bool, Option("--all", help="Also list the inputs of modules, such as fc:input.")
    ] = False,
    as_json: arguments.Json = False,
) -> None:
    """List a model's layers, and mark those that each method of the guard would tap."""
    from layerproof.guard import survey_layers
    from layerproof.models import load_model

    shape = arguments.numbers("--input-shape", input_shape, int) if input_shape else None
    with working():
        found = survey_layers(load_model(model, weights), data, shape, transform)
    found = {
        layer: methods
        for layer, methods in found.items()
        if everything or methods or not layer.name.endswith(":input")
    }
    if as_json:
        rows = [
            {"name": layer.name, "kind": layer.kind, "shape": layer.shape, "tapped_by": methods}
            for layer, methods in found.items()
        ]
        print(json.dumps({"layers": rows}, indent=2))
        return
    table(
        ["layer", "kind", "shape", "tapped by"],
        [
            [layer.name, layer.kind, " x ".join(map(str, layer.shape)), ", ".join(methods)]
            for layer, methods in found.items()
        ],
        left=4,
    )
    say("", "Shapes are of one input, channels first. To choose others: guard fit --layers A,B")
