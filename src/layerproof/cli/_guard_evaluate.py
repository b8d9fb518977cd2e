"""`layerproof guard evaluate` and `compare`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from layerproof.cli import _arguments as arguments
from layerproof.cli._guard_arguments import Given, GuardFile
from layerproof.cli._show import promise, show_comparison, show_curve, show_evaluation
from layerproof.cli._terminal import say, working
from layerproof.errors import LayerproofError


def evaluate(
    given: Given,
    model: arguments.Model,
    data: arguments.Data,
    guard_file: GuardFile,
    attack: Annotated[
        list[str] | None,
        Option(
            metavar="KIND[:STEP]",
            help="Attack the data: fgsm, fgsm-l2, pgd, or adaptive, which knows the guard. "
            "The step is a share of the pixel range [0.016].",
        ),
    ] = None,
    unfamiliar: Annotated[
        list[str] | None,
        Option("--unfamiliar", "--ood", metavar="DATA", help="Inputs of no class that it knows."),
    ] = None,
    evasions: Annotated[
        Path | None, Option(metavar="FILE.npz", help="Save the attacks that the guard accepted.")
    ] = None,
    weights: arguments.Weights = None,
    seed: Annotated[int, Option(help="For the attacks' random starts.")] = 0,
    report: arguments.Report = None,
    as_json: arguments.Json = False,
) -> None:
    """Measure a guard on labelled data, beside the top softmax value (MSP)."""
    others = unfamiliar or []
    inputs = model, data, guard_file, weights, *others, *given.files
    arguments.check_outputs([evasions, report], *inputs)
    if evasions is not None and not attack:
        raise LayerproofError("--evasions goes with --attack")
    from layerproof.guard import EXAMPLES

    with working() as progress:
        guard = given.load(guard_file, model, weights)
        study = guard.study(
            data,
            attacks=arguments.items(attack),
            unfamiliar={name: name for name in others},
            evasions=evasions is not None,
            seed=seed,
            examples=EXAMPLES if report else 0,
            **given.reading(progress),
        )
    evaluation = study.evaluation
    if evasions is not None:
        study.save_evasions(evasions)
    if report is not None:
        from layerproof.report import guard_page, write_page

        write_page(report, guard_page(guard, evaluation, study.examples, arguments.title(model)))
    if as_json:
        print(evaluation.model_dump_json(indent=2))
        return
    say(*(f"WARNING: {warning}" for warning in evaluation.warnings))
    show_evaluation(evaluation, data)
    show_curve(evaluation)
    say("", promise(guard))
    if evasions is not None:
        say(f"Saved {len(study.evasions)} accepted attacks in {evasions}")
    if report is not None:
        say(f"Saved {report}")


def compare(
    given: Given,
    models: Annotated[list[str], Argument(metavar="MODEL...", help="As for `guard fit`.")],
    guard_files: Annotated[
        list[Path], Option("--guard", help="A guard for each model, in order; or several for one.")
    ],
    data: Annotated[
        str | None, Option("--data", metavar="DATA", help="Labelled data, for accuracy in use.")
    ] = None,
    deployment: Annotated[
        str | None, Option(metavar="DATA", help="The inputs of a deployment. No labels are needed.")
    ] = None,
    weights: Annotated[
        list[str] | None, Option(metavar="FILE", help="One for each model, in order; - for none.")
    ] = None,
    report: arguments.Report = None,
    as_json: arguments.Json = False,
) -> None:
    """Compare guarded models by accuracy in use, and by how well they suit a deployment."""
    weights = weights or ["-"]
    inputs = *models, *guard_files, *weights, data, deployment, *given.files
    arguments.check_outputs([report], *inputs)
    count = len(guard_files)
    if {len(models), len(weights)} - {1, count} or len(set(guard_files)) < count:
        raise LayerproofError("give each model a --guard of its own, and --weights if any has them")
    from layerproof import guard as package

    with working() as progress:
        guards = {
            str(path): given.load(path, model, None if file == "-" else Path(file))
            for path, model, file in zip(guard_files, models * count, weights * count, strict=False)
        }
        comparison = package.compare(guards, data, deployment, **given.reading(progress))
    if report is not None:
        from layerproof.report import comparison_page, write_page

        write_page(report, comparison_page(comparison, "Guarded models, compared"))
    if as_json:
        print(comparison.model_dump_json(indent=2))
    else:
        show_comparison(comparison)
        say(*(["", f"Saved {report}"] if report else []))
