"""`layerproof guard fit` and `calibrate`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from layerproof.cli import _arguments as arguments
from layerproof.cli._guard_arguments import (
    AllowRepeats,
    FalseAlarms,
    Given,
    GuardFile,
    MaxError,
    MaxMiss,
    Threshold,
)
from layerproof.cli._show import show_fit
from layerproof.cli._terminal import say, working
from layerproof.cli._workers_arguments import Ray, Workers

if TYPE_CHECKING:
    from layerproof.guard import Guard

Output = Annotated[Path, Option("--output", "-o", help="The guard file to write.")]
Seed = Annotated[int, Option(help="For the probes, and the split of calibration rows.")]
METHODS = "learned (the default with --calibration), dissector, msp, mahalanobis or mutants."


def fit(
    given: Given,
    model: arguments.Model,
    train: Annotated[
        str, Option(metavar="DATA", help=f"Training data, labels optional: {arguments.DATA_FORMS}.")
    ],
    output: Output,
    calibration: Annotated[
        str | None, Option(metavar="DATA", help="Labelled data that the model was not trained on.")
    ] = None,
    max_error: MaxError = None,
    max_miss: MaxMiss = None,
    threshold: Threshold = None,
    false_alarms: FalseAlarms = None,
    attack_check: Annotated[
        bool, Option("--attack-check", help="Also reject inputs that look attacked.")
    ] = False,
    attack_step: Annotated[
        float | None, Option(metavar="SHARE", help="Fit that check on steps about so big [0.016].")
    ] = None,
    method: Annotated[str | None, Option(metavar="NAME", help=METHODS)] = None,
    layers: Annotated[
        list[str] | None, Option(metavar="A,B", help="Names from `layerproof layers`.")
    ] = None,
    growth: Annotated[
        str | None, Option(metavar="KIND", help="dissector's weights: linear, log or exp.")
    ] = None,
    alpha: Annotated[float | None, Option(help="The paper's alpha, for --growth.")] = None,
    beta: Annotated[float | None, Option(help="The paper's beta, for --growth.")] = None,
    perturbation: Annotated[
        float | None, Option(metavar="STEP", help="mahalanobis: first step towards a class.")
    ] = None,
    operator: Annotated[
        str | None, Option(metavar="NAME", help="mutants: gf, nai (the default), ws or ns.")
    ] = None,
    mutation_rate: Annotated[
        float | None, Option(metavar="RATE", help="mutants: the share that is altered [0.005].")
    ] = None,
    mutants: Annotated[int | None, Option(metavar="N", help="How many to keep [100].")] = None,
    classes: Annotated[
        list[str] | None, Option(metavar="A,B", help="The classes' names, in the model's order.")
    ] = None,
    allow_unseen: Annotated[
        bool, Option("--allow-unseen", help="Do not reject classes that lack training rows.")
    ] = False,
    allow_repeats: AllowRepeats = False,
    weights: arguments.Weights = None,
    workers: Workers = None,
    ray: Ray = None,
    seed: Seed = 0,
    report: arguments.Report = None,
    as_json: arguments.Json = False,
) -> None:
    """Fit a guard to a trained classifier."""
    arguments.check_outputs([output, report], model, train, calibration, weights, *given.files)
    from layerproof import Guard, Preprocessing
    from layerproof.models import load_on

    with working() as progress:
        reading = given.reading(progress)
        guard = Guard.fit(
            load_on(given.device, model, weights),
            train,
            calibration,
            max_error=max_error,
            max_miss=arguments.caps(max_miss),
            threshold=threshold,
            false_alarms=false_alarms,
            attack_check=attack_check,
            attack_step=attack_step,
            method=method,
            layers=arguments.items(layers),
            views=arguments.items(given.views),
            growth=growth,
            alpha=alpha,
            beta=beta,
            perturbation=perturbation,
            operator=operator and operator.lower(),
            mutation_rate=mutation_rate,
            mutants=mutants,
            classes=arguments.items(classes) or None,
            allow_unseen=allow_unseen,
            allow_repeats=allow_repeats,
            preprocessing=Preprocessing(**given.images()),
            transform=given.transform,
            workers=workers,
            ray=ray,
            seed=seed,
            **reading,
        )
        guard.save(output)
        if report is not None:
            _report(guard, calibration, model, report, reading)
    _show(guard, output, report, as_json)


def calibrate(
    given: Given,
    model: arguments.Model,
    data: arguments.Data,
    guard_file: GuardFile,
    output: Output,
    max_error: MaxError = None,
    max_miss: MaxMiss = None,
    threshold: Threshold = None,
    false_alarms: FalseAlarms = None,
    allow_repeats: AllowRepeats = False,
    weights: arguments.Weights = None,
    seed: Seed = 0,
    report: arguments.Report = None,
    as_json: arguments.Json = False,
) -> None:
    """Make a guard's promises again, or others, on fresh labelled rows. Its probes stay."""
    arguments.check_outputs([output, report], model, data, guard_file, weights, *given.files)
    with working() as progress:
        reading = given.reading(progress)
        guard = given.load(guard_file, model, weights).calibrate(
            data,
            max_error=max_error,
            max_miss=arguments.caps(max_miss),
            threshold=threshold,
            false_alarms=false_alarms,
            allow_repeats=allow_repeats,
            seed=seed,
            **reading,
        )
        guard.save(output)
        if report is not None:
            _report(guard, data, model, report, reading)
    _show(guard, output, report, as_json)


def _report(
    guard: "Guard", calibration: str | None, model: str, path: Path, reading: dict[str, Any]
) -> None:
    from layerproof.report import guard_page, write_page

    examples = () if calibration is None else guard.examples(calibration, **reading)
    write_page(path, guard_page(guard, guard.summary.evaluation, examples, arguments.title(model)))


def _show(guard: "Guard", output: Path, report: Path | None, as_json: bool) -> None:
    if as_json:
        print(guard.summary.model_dump_json(indent=2))
    else:
        show_fit(guard)
        say("", *(f"Saved {path}" for path in (output, report) if path))
