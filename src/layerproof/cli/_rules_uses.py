"""`layerproof rules explain`, `attack`, `distill` and `decompose`."""

import json
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from layerproof.cli import _arguments as arguments
from layerproof.cli._rules_arguments import (
    Argmin,
    Net,
    RegionText,
    RulesFile,
    SchemaFile,
    Seed,
    Workers,
    load,
    region_of,
)
from layerproof.cli._terminal import percent, say, table, working
from layerproof.errors import LayerproofError

Timeout = Annotated[float, Option(metavar="S", help="Seconds.")]
SHOWN = 10


def explain(
    model: Net,
    data: Annotated[
        str | None, Argument(metavar="[DATA]", help=f"Holds the input: {arguments.DATA_FORMS}.")
    ] = None,
    row: Annotated[int, Option(min=0, metavar="N", help="Which row of DATA, from 0.")] = 0,
    values: Annotated[
        str | None, Option("--input", metavar="A,B", help="Or the input itself.")
    ] = None,
    post: Annotated[
        str | None, Option(metavar="P", help="What to explain; by default the class.")
    ] = None,
    region: RegionText = None,
    argmin: Argmin = False,
    schema: SchemaFile = None,
    picture: Annotated[
        Path | None, Option(metavar="FILE.png", help="Draw the input and its box.")
    ] = None,
    timeout: Timeout = 60,
    weights: arguments.Weights = None,
    label: arguments.Label = None,
    id_column: arguments.Id = None,
    features: arguments.Features = None,
    resize: arguments.Resize = None,
    crop: arguments.Crop = None,
    mean: arguments.Mean = None,
    std: arguments.Std = None,
    workers: Workers = None,
    seed: Seed = 0,
    report: arguments.Report = None,
    as_json: arguments.Json = False,
) -> None:
    """Why this prediction: a minimal pattern that implies it, and a box around the input."""
    if (data is None) == (values is None):
        raise LayerproofError("give either DATA or --input")
    arguments.check_outputs((picture, report), model, data, schema, weights, *(region or ()))
    import layerproof as lp

    with working():
        found = lp.explain(
            model,
            data or arguments.numbers("--input", values or "", float),
            row=row if data else None,
            columns=arguments.columns(features, label, id_column),
            post=post,
            region=region_of(region),
            schema=schema,
            argmin=argmin,
            timeout=timeout,
            workers=workers,
            seed=seed,
            preprocessing=lp.Preprocessing(**arguments.image_options(resize, crop, mean, std)),
            weights=weights,
        )
    if as_json:
        names = (
            "conclusion",
            "status",
            "minimal",
            "fallback",
            "critical_layer",
            "clearance",
            "seconds",
        )
        record: dict[str, Any] = {name: getattr(found, name) for name in names}
        record["pattern"] = [neuron._asdict() for neuron in found.pattern]
        record |= {"region": asdict(found.region), "box": found.box and asdict(found.box)}
        system = found.inequalities
        record["inequalities"] = system and {
            "matrix": system[0].tolist(),
            "ceiling": system[1].tolist(),
        }
        print(json.dumps(record))
    else:
        say(*str(found).splitlines())
    if report is not None:
        from layerproof.report import explanation_page, write_page

        title = f"{found.subject.setup.name} on " + (f"row {row}" if data else "one input")
        write_page(report, explanation_page(found, title))
        say(*[f"Saved {report}"] * (not as_json))
    if picture is not None:
        found.save_picture(picture)


def attack(
    model: Net,
    rules: RulesFile,
    data: Annotated[
        str | None,
        Argument(metavar="[DATA]", help="Inputs to start from; by default a sample of the region."),
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A .npz file for the examples.")
    ] = None,
    epsilon: Annotated[
        float, Option(metavar="E", help="How far each input may move, as a share of its range.")
    ] = 0.02,
    limit: Annotated[int, Option(metavar="N", help="How many inputs to start from.")] = 1000,
    weights: arguments.Weights = None,
    label: arguments.Label = None,
    id_column: arguments.Id = None,
    features: arguments.Features = None,
    seed: Seed = 0,
    as_json: arguments.Json = False,
) -> None:
    """Seek adversarial examples from the rules' counterexamples and beyond their edges."""
    if output is not None:
        arguments.check_output(output, model, data, rules, weights)
    from layerproof.rules import save_adversarial

    with working():
        loaded = load(rules, model, weights)
        found = loaded.attack(
            data,
            epsilon,
            limit=limit,
            seed=seed,
            columns=arguments.columns(features, label, id_column),
        )
    if output is not None:
        save_adversarial(output, found, loaded)
    if as_json:
        rows = [
            {k: v.tolist() if hasattr(v, "tolist") else v for k, v in asdict(each).items()}
            for each in found
        ]
        print(json.dumps({"examples": rows}))
        return
    sources = ", ".join(
        f"{count} {source}" for source, count in Counter(each.source for each in found).items()
    )
    say(
        f"Found {len(found)} adversarial examples within {epsilon:.2%} of each input's range, "
        "and replayed them on the model" + (f": {sources}." if found else ".")
    )
    if found:
        shown = (
            [
                each.id,
                loaded.conclusion_text(each.conclusion),
                "fails" if each.prediction is None else loaded.conclusion_text(each.prediction),
                each.source,
                "" if each.rule is None else each.rule,
                f"{each.distance:.4%}",
            ]
            for each in found[:SHOWN]
        )
        table(["id", "was", "now", "source", "rule", "distance"], shown, left=4)
    say(*[f"Saved {output}"] * bool(output))


def distill(
    model: Net,
    data: arguments.Data,
    rules: RulesFile,
    likely: Annotated[
        bool, Option("--likely", help="Use likely rules too, which can change predictions.")
    ] = False,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="A CSV file for the distilled model's predictions."),
    ] = None,
    weights: arguments.Weights = None,
    label: arguments.Label = None,
    id_column: arguments.Id = None,
    features: arguments.Features = None,
    transform: arguments.Transform = None,
    batch_size: arguments.BatchSize = 256,
    as_json: arguments.Json = False,
) -> None:
    """Run a model that stops at the rules' layer when one matches, beside the original."""
    if output is not None:
        arguments.check_output(output, model, data, rules, weights, transform)
    with working() as progress:
        loaded = load(rules, model, weights, transform)
        distilled = loaded.distill(likely)
        result = distilled.compare(
            data, arguments.columns(features, label, id_column), batch_size, progress, output
        )
    if as_json:
        print(json.dumps({"rules": len(distilled.rules), **asdict(result)}, indent=2))
        return
    say(
        f"{len(distilled.rules)} rules answered {result.early:.1%} of {result.rows:,} inputs, "
        f"and {result.agreement:.2%} of the predictions are the original's."
    )
    if unused := len(loaded.only("likely")) * (not likely):
        say(f"{unused} rules are only likely, and were not used; see --likely.")
    rows = [
        ["original", percent(result.original_accuracy), f"{result.original_seconds:.3f}"],
        ["distilled", percent(result.accuracy), f"{result.seconds:.3f}"],
    ]
    table(["model", "accuracy", "seconds"], rows)
    say(*[f"Saved {output}"] * bool(output))


def decompose(
    model: Net,
    region: Annotated[
        list[str],
        Option(
            metavar="A",
            help="The premise: an expression over the inputs, or a VNN-LIB file of one.",
        ),
    ],
    post: Annotated[
        str, Option(metavar="B", help="The conclusion: a class, or a condition on the outputs.")
    ],
    layer: Annotated[
        str | None, Option(metavar="K", help="By default the last ReLU layer but one.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Save the rules that were used.")
    ] = None,
    argmin: Argmin = False,
    schema: SchemaFile = None,
    timeout: Timeout = 60,
    weights: arguments.Weights = None,
    workers: Workers = None,
    seed: Seed = 0,
    as_json: arguments.Json = False,
) -> None:
    """Prove A => B by way of rules on a hidden layer. Prints proved, refuted or unknown."""
    if output is not None:
        arguments.check_output(output, model, schema, weights, *region)
    import layerproof as lp

    with working():
        found = lp.decompose(
            model,
            region_of(region),
            post,
            layer=layer,
            schema=schema,
            argmin=argmin,
            timeout=timeout,
            workers=workers,
            seed=seed,
            weights=weights,
        )
    if output is not None:
        found.rules.save(output)
    if as_json:
        record = {"status": found.status, "witness": found.witness and found.witness.values}
        counts = {
            "rules": len(found.rules),
            "pieces": len(found.pieces),
            "by_rules": found.by_rules,
        }
        print(json.dumps({**record, **counts, "seconds": found.seconds}, indent=2))
        return
    say(found.status, *str(found.witness or "").splitlines())
    say(
        f"{len(found.rules)} rules at layer {found.rules.layer} imply the conclusion. "
        f"They cover {found.by_rules:.1%} of the premise, and the rest was put to the "
        f"verifier directly. It took {found.seconds:.1f} s."
    )
    say(*[f"Saved {output}"] * bool(output))
