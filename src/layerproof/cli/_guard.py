"""`layerproof guard ...`"""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option, Typer

from layerproof.cli import _arguments as arguments
from layerproof.cli._show import promise, show_evaluation, show_fit
from layerproof.cli._terminal import say, working
from layerproof.errors import LayerproofError

if TYPE_CHECKING:
    from layerproof.guard import Guard

app = Typer(no_args_is_help=True, help="Reject the inputs that are beyond a classifier's ability.")

GuardFile = Annotated[Path, Option("--guard", help="A file that `guard fit` wrote.")]


@app.command()
def fit(
    model: arguments.Model,
    train: Annotated[
        str, Option(metavar="DATA", help=f"Training data, labels optional: {arguments.DATA_FORMS}.")
    ],
    output: Annotated[Path, Option("--output", "-o", help="The guard file to write.")],
    calibration: Annotated[
        str | None, Option(metavar="DATA", help="Labelled data that the model was not trained on.")
    ] = None,
    max_error: Annotated[
        float | None, Option(metavar="RATE", help="Certify this error among accepted inputs.")
    ] = None,
    max_miss: Annotated[
        list[str] | None,
        Option(metavar="CLASS=RATE", help="Cap the share of a class accepted as another class."),
    ] = None,
    threshold: Annotated[
        float | None,
        Option(help="Accept from this score up, promising nothing: a PVscore, or else log-odds."),
    ] = None,
    method: Annotated[
        str | None,
        Option(metavar="NAME", help="learned (the default with --calibration), dissector or msp."),
    ] = None,
    views: arguments.Views = None,
    layers: Annotated[
        list[str] | None, Option(metavar="A,B", help="Names from `layerproof layers`.")
    ] = None,
    growth: Annotated[
        str | None, Option(metavar="KIND", help="dissector's weights: linear, log or exp.")
    ] = None,
    alpha: Annotated[float | None, Option(help="The paper's alpha, for --growth.")] = None,
    beta: Annotated[float | None, Option(help="The paper's beta, for --growth.")] = None,
    classes: Annotated[
        list[str] | None, Option(metavar="A,B", help="The classes' names, in the model's order.")
    ] = None,
    allow_unseen: Annotated[
        bool, Option("--allow-unseen", help="Do not reject classes that lack training rows.")
    ] = False,
    allow_repeats: Annotated[
        bool, Option("--allow-repeats", help="Equal rows are chance repeats, and not copies.")
    ] = False,
    weights: arguments.Weights = None,
    label: arguments.Label = None,
    id_column: arguments.Id = None,
    features: arguments.Features = None,
    resize: arguments.Resize = None,
    crop: arguments.Crop = None,
    mean: arguments.Mean = None,
    std: arguments.Std = None,
    transform: arguments.Transform = None,
    batch_size: arguments.BatchSize = 64,
    seed: Annotated[int, Option(help="For the probes, and the split of calibration rows.")] = 0,
    as_json: arguments.Json = False,
) -> None:
    """Fit a guard to a trained classifier."""
    arguments.check_output(output, model, train, calibration, weights, transform, *(views or ()))
    from layerproof import Guard, Preprocessing, load_model

    with working() as progress:
        guard = Guard.fit(
            load_model(model, weights),
            train,
            calibration,
            max_error=max_error,
            max_miss=arguments.caps(max_miss),
            threshold=threshold,
            method=method,
            layers=arguments.items(layers),
            views=arguments.items(views),
            growth=growth,
            alpha=alpha,
            beta=beta,
            classes=arguments.items(classes) or None,
            allow_unseen=allow_unseen,
            allow_repeats=allow_repeats,
            preprocessing=Preprocessing(**arguments.image_options(resize, crop, mean, std)),
            transform=transform,
            columns=arguments.columns(features, label, id_column),
            batch_size=batch_size,
            seed=seed,
            progress=progress,
        )
        guard.save(output)
    if as_json:
        print(guard.summary.model_dump_json(indent=2))
    else:
        show_fit(guard)
        say("", f"Saved {output}")


@app.command()
def score(
    model: arguments.Model,
    data: arguments.Data,
    guard_file: GuardFile,
    output: Annotated[Path, Option("--output", "-o", help="The CSV file to write.")],
    weights: arguments.Weights = None,
    label: arguments.Label = None,
    id_column: arguments.Id = None,
    features: arguments.Features = None,
    resize: arguments.Resize = None,
    crop: arguments.Crop = None,
    mean: arguments.Mean = None,
    std: arguments.Std = None,
    transform: arguments.Transform = None,
    views: arguments.Views = None,
    batch_size: arguments.BatchSize = 64,
    as_json: arguments.Json = False,
) -> None:
    """Write id,prediction,score,accepted,reason for each input, in input order."""
    arguments.check_output(output, model, data, guard_file, weights, transform, *(views or ()))
    from layerproof.guard import write_scores

    images, columns = (resize, crop, mean, std), arguments.columns(features, label, id_column)
    with working() as progress:
        guard = _load(
            guard_file, model, weights, transform, views, arguments.image_options(*images)
        )
        rows = guard.score(data, columns=columns, batch_size=batch_size, progress=progress)
        reasons = write_scores(rows, output)
    total, accepted = reasons.total(), reasons.pop("", 0)
    if as_json:
        print(json.dumps({"rows": total, "accepted": accepted, "rejected": reasons}, indent=2))
    else:
        say(f"Accepted {accepted} of {total} inputs ({accepted / total:.1%}).")
        say(*(f"Rejected {count}: {reason}." for reason, count in reasons.most_common()))
        say(promise(guard), f"Saved {output}")


@app.command()
def evaluate(
    model: arguments.Model,
    data: arguments.Data,
    guard_file: GuardFile,
    weights: arguments.Weights = None,
    label: arguments.Label = None,
    id_column: arguments.Id = None,
    features: arguments.Features = None,
    resize: arguments.Resize = None,
    crop: arguments.Crop = None,
    mean: arguments.Mean = None,
    std: arguments.Std = None,
    transform: arguments.Transform = None,
    views: arguments.Views = None,
    batch_size: arguments.BatchSize = 64,
    as_json: arguments.Json = False,
) -> None:
    """Measure a guard on labelled data, beside the top softmax value (MSP)."""
    images, columns = (resize, crop, mean, std), arguments.columns(features, label, id_column)
    with working() as progress:
        guard = _load(
            guard_file, model, weights, transform, views, arguments.image_options(*images)
        )
        evaluation = guard.evaluate(data, columns=columns, batch_size=batch_size, progress=progress)
    if as_json:
        print(evaluation.model_dump_json(indent=2))
    else:
        say(*(f"WARNING: {warning}" for warning in evaluation.warnings))
        show_evaluation(evaluation, data)
        say("", promise(guard))


def _load(
    path: Path,
    model: str,
    weights: Path | None,
    transform: str | None,
    views: list[str] | None,
    image_options: dict[str, Any],
) -> "Guard":
    """A saved guard. It knows its image options, so any that are given again must be the same."""
    from layerproof import Guard, load_model

    loaded = load_model(model, weights)
    guard = Guard.load(path, loaded, transform=transform, views=arguments.items(views))
    for name, value in image_options.items():
        if (stored := getattr(guard.preprocessing, name, None)) != value:
            was = f"with --{name} {stored}" if stored else f"without --{name}"
            raise LayerproofError(
                f"{path}: was fitted {was}, and applies that itself; drop --{name}"
            )
    return guard
