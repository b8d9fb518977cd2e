"""`layerproof guard export`"""

import sys
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from layerproof.cli import _arguments as arguments
from layerproof.cli._guard_arguments import Given, GuardFile
from layerproof.cli._show import promise
from layerproof.cli._terminal import plain, say, working

Output = Annotated[Path, Option("--output", "-o", help="The ONNX file to write.")]
Check = Annotated[
    str | None,
    Option(metavar="DATA", help="Compare the file's decisions with Python's on this data."),
]


def export(
    given: Given,
    model: arguments.Model,
    guard_file: GuardFile,
    output: Output,
    check: Check = None,
    weights: arguments.Weights = None,
    as_json: arguments.Json = False,
) -> None:
    """Write one ONNX file that gives logits, prediction, score and accepted.

    Exits with status 1, and writes nothing, if --check finds other decisions than Python's.
    """
    arguments.check_output(output, model, check, guard_file, weights, *given.files)
    from layerproof.guard._export import DisagreementError

    try:
        with working() as progress:
            guard = given.load(guard_file, model, weights)
            exported = guard.export(output, check, **given.reading(progress))
    except DisagreementError as error:
        if as_json:
            print(f'{{"agreement": {error.agreement.model_dump_json()}}}')
        print(f"error: {plain(error)}", file=sys.stderr)
        raise Exit(1) from error
    if as_json:
        print(exported.model_dump_json(indent=2))
        return
    for port in exported.inputs:
        say(f"Input {port.name}: {port.dtype} ({', '.join(map(str, port.shape))})")
    say(exported.expects)
    if exported.row_by_row:
        say("The file takes any batch, but runs the model on one input at a time.")
    if found := exported.agreement:
        others = f", but for {found.borderline} within rounding of a limit" * bool(found.borderline)
        say(
            f"The same decisions as Python on {found.rows} rows{others}. "
            f"Scores differ by at most {found.score_difference:.1e}."
        )
    say(promise(guard), f"Saved {output}")
