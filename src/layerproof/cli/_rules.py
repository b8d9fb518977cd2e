"""`layerproof rules infer`, `match`, `show`, `prove` and `export`."""

import json
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Exit, Option, Typer

from layerproof.cli import _arguments as arguments
from layerproof.cli import _rules_uses as uses
from layerproof.cli._rules_arguments import (
    Argmin,
    Command,
    Net,
    RegionText,
    RulesFile,
    SchemaFile,
    Seed,
    Workers,
    load,
    region_of,
)
from layerproof.cli._rules_show import report_rules, show_rules
from layerproof.cli._terminal import say, working
from layerproof.cli._workers_arguments import Ray

app = Typer(no_args_is_help=True, help="Infer the rules that a network follows, and prove them.")

Full = Annotated[bool, Option("--full", help="Show every rule, with all of its conditions.")]


@app.command(cls=Command)
def infer(
    model: Net,
    output: Annotated[Path, Option("--output", "-o", help="The JSON file to write.")],
    data: Annotated[
        str | None, Option(metavar="DATA", help=f"Inputs to cover: {arguments.DATA_FORMS}.")
    ] = None,
    sample: Annotated[
        int | None, Option(metavar="N", help="Or this many, drawn from the region.")
    ] = None,
    region: RegionText = None,
    layer: Annotated[
        str | None,
        Option(
            metavar="K", help="A ReLU layer from 1, a layer's name, or input (the default for few)."
        ),
    ] = None,
    argmin: Argmin = False,
    post: Annotated[
        list[str] | None,
        Option(
            metavar="P",
            help="A condition on the outputs, a class, or correct. By default every class.",
        ),
    ] = None,
    max_rules: Annotated[int, Option(metavar="N", help="The length of the list.")] = 20,
    budget: Annotated[float, Option(metavar="S", help="Seconds.")] = 60,
    prove: Annotated[bool, Option(help="Without, only mine likely rules.")] = True,
    precision: Annotated[
        float | None,
        Option(metavar="SHARE", help="What a likely rule must reach; 0.99 by default."),
    ] = None,
    tree: Annotated[
        str | None, Option(metavar="KIND", help="Mine only patterns, or values.")
    ] = None,
    schema: SchemaFile = None,
    classes: Annotated[
        list[str] | None, Option(metavar="A,B", help="The classes' names, in the model's order.")
    ] = None,
    weights: arguments.Weights = None,
    label: arguments.Label = None,
    id_column: arguments.Id = None,
    features: arguments.Features = None,
    resize: arguments.Resize = None,
    crop: arguments.Crop = None,
    mean: arguments.Mean = None,
    std: arguments.Std = None,
    transform: arguments.Transform = None,
    workers: Workers = None,
    ray: Ray = None,
    seed: Seed = 0,
    full: Full = False,
    report: arguments.Report = None,
    as_json: arguments.Json = False,
) -> None:
    """Find a short list of rules that the model follows, and prove them."""
    inputs = model, data, schema, weights, transform, *(region or ())
    arguments.check_outputs((output, report), *inputs)
    import layerproof as lp

    with _interruptible() as hold:
        with working() as progress:
            rules = lp.infer_rules(
                model,
                data,
                sample=sample,
                region=region_of(region),
                layer=layer,
                argmin=argmin,
                post=post or None,
                max_rules=max_rules,
                budget=budget,
                prove=prove,
                precision=precision,
                tree=tree,
                schema=schema,
                classes=arguments.items(classes) or None,
                weights=weights,
                columns=arguments.columns(features, label, id_column),
                preprocessing=lp.Preprocessing(**arguments.image_options(resize, crop, mean, std)),
                transform=transform,
                workers=workers,
                ray=ray,
                seed=seed,
                progress=progress,
            )
            hold()
        rules.save(output)
    show_rules(rules, full, as_json, output)
    report_rules(rules, report, as_json)


@contextmanager
def _interruptible() -> Iterator[Callable[[], None]]:
    """SIGTERM acts as Ctrl-C does, but once only: `timeout` sends it twice, and to workers too.

    After the function that this gives is called, neither interrupts.
    """
    parent, signals = os.getpid(), (signal.SIGTERM, signal.SIGINT)
    before = list(map(signal.getsignal, signals))

    def interrupt(number: int, _: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if os.getpid() == parent:  # It stops its workers.
            raise KeyboardInterrupt

    def hold() -> None:
        for number in signals:
            signal.signal(number, signal.SIG_IGN)

    signal.signal(signal.SIGTERM, interrupt)
    try:
        yield hold
    finally:
        for number, handler in zip(signals, before, strict=True):
            signal.signal(number, handler)


@app.command()
def match(
    model: Net,
    data: arguments.Data,
    rules: RulesFile,
    output: Annotated[Path, Option("--output", "-o", help="The CSV file to write.")],
    weights: arguments.Weights = None,
    label: arguments.Label = None,
    id_column: arguments.Id = None,
    features: arguments.Features = None,
    transform: arguments.Transform = None,
    as_json: arguments.Json = False,
) -> None:
    """Write the first rule that each input meets: id,rule,status,conclusion."""
    arguments.check_output(output, model, data, rules, weights, transform)
    with working() as progress:
        loaded = load(rules, model, weights, transform)
        counts = loaded.write_matches(
            data, output, arguments.columns(features, label, id_column), progress
        )
    total, unmatched = counts.total(), counts.pop("", 0)
    if as_json:
        print(
            json.dumps(
                {"rows": total, "matched": counts, "unmatched": unmatched, "notes": loaded.notes},
                indent=2,
            )
        )
        return
    shares = [
        f"{count:,} ({count / total:.1%}) by a {status} rule" for status, count in counts.items()
    ]
    say(
        f"Of {total:,} inputs, matched {', '.join(shares) or 'none'}.",
        *loaded.notes,
        f"Saved {output}",
    )


@app.command()
def show(
    model: Net,
    rules: RulesFile,
    weights: arguments.Weights = None,
    transform: arguments.Transform = None,
    full: Full = False,
    report: arguments.Report = None,
    as_json: arguments.Json = False,
) -> None:
    """Print stored rules."""
    arguments.check_outputs([report], model, rules, weights, transform)
    stored = load(rules, model, weights, transform)
    show_rules(stored, full, as_json)
    report_rules(stored, report, as_json)


@app.command()
def prove(
    model: Net,
    rules: RulesFile,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Save the rules with their new statuses.")
    ] = None,
    timeout: Annotated[float, Option(metavar="S", help="Seconds for each rule.")] = 120,
    weights: arguments.Weights = None,
    transform: arguments.Transform = None,
    workers: Workers = None,
    ray: Ray = None,
    full: Full = False,
    report: arguments.Report = None,
    as_json: arguments.Json = False,
) -> None:
    """Decide stored rules again from scratch. Exits with 1 if one is refuted or loses its proof."""
    arguments.check_outputs((output, report), model, weights, transform)
    arguments.check_outputs([report], rules)  # Only -o may replace the rules.
    with working() as progress:
        stored = load(rules, model, weights, transform)
        checked = stored.prove(timeout, workers, progress, ray=ray)
    if output is not None:
        checked.save(output)
    show_rules(checked, full, as_json, output)
    report_rules(checked, report, as_json)
    changed = (
        (old.status, new.status)
        for old, new in zip(stored, checked, strict=True)
        if old.status != new.status
    )
    if any(old == "proved" or new == "refuted" for old, new in changed):
        raise Exit(1)


@app.command()
def export(
    model: Net,
    rules: RulesFile,
    output: Annotated[
        Path, Option("--output", "-o", metavar="DIR", help="The folder to write to.")
    ],
    tail: Annotated[
        bool, Option("--tail", help="On the layers after the rules' own: quicker to check.")
    ] = False,
    weights: arguments.Weights = None,
    transform: arguments.Transform = None,
) -> None:
    """Write each rule as a VNN-LIB 2.0 query, which another solver should find unsat."""
    for name in ("rules.onnx", "rules.csv") if output.is_dir() else ():
        arguments.check_output(output / name, model, rules)
    loaded = load(rules, model, weights, transform)
    loaded.save_vnnlib(output, tail)
    say(f"Saved {len(loaded)} queries, their network and the list {output / 'rules.csv'}")


for command in (uses.explain, uses.attack, uses.distill, uses.decompose):
    app.command(cls=Command)(command)
