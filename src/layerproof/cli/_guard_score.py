"""`layerproof guard score` and `beyond`"""

import json
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from layerproof.cli import _arguments as arguments
from layerproof.cli._guard_arguments import Given, GuardFile
from layerproof.cli._show import promise, show_reasons
from layerproof.cli._terminal import say, working
from layerproof.cli._workers_arguments import Ray, Workers

Output = Annotated[Path, Option("--output", "-o", help="The CSV file to write.")]


def score(
    given: Given,
    model: arguments.Model,
    data: Annotated[
        list[str], Argument(metavar="DATA...", help=f"The inputs, each {arguments.DATA_FORMS}.")
    ],
    guard_file: GuardFile,
    output: Output,
    weights: arguments.Weights = None,
    workers: Workers = None,
    ray: Ray = None,
    as_json: arguments.Json = False,
) -> None:
    """Write id,prediction,score,accepted,reason for each input, in input order.

    With several DATA, the first column is the file. An interrupted run carries on when repeated.
    """
    arguments.check_output(output, model, *data, guard_file, weights, *given.files)
    from layerproof.guard import score_files

    with working() as progress:
        guard, reading = given.load(guard_file, model, weights), given.reading(progress)
        counts = score_files(guard, data, output, workers=workers, ray=ray, **reading)
    total, accepted, reasons = counts.rows, counts.accepted, Counter(counts.rejected)
    if counts.resumed:
        print(f"Resumed after {counts.resumed} rows.", file=sys.stderr)
    if as_json:
        print(json.dumps({"rows": total, "accepted": accepted, "rejected": reasons}, indent=2))
    else:
        say(f"Accepted {accepted} of {total} inputs ({accepted / total:.1%}).")
        show_reasons(reasons)
        say(promise(guard), f"Saved {output}")


def beyond(
    given: Given,
    model: arguments.Model,
    data: arguments.Data,
    guard_file: GuardFile,
    output: Output,
    limit: Annotated[int | None, Option(min=1, metavar="N", help="Only the N worst.")] = None,
    weights: arguments.Weights = None,
    as_json: arguments.Json = False,
) -> None:
    """List the rejected inputs, worst first: the ones to label, or to train on."""
    arguments.check_output(output, model, data, guard_file, weights, *given.files)
    from layerproof.guard import write_scores

    with working() as progress:
        rows = given.load(guard_file, model, weights).beyond(data, **given.reading(progress))
        reasons = write_scores(rows[:limit], output)
    if as_json:
        counts = {"rejected": len(rows), "listed": reasons.total(), "reasons": reasons}
        print(json.dumps(counts, indent=2))
    else:
        say(f"Listed {reasons.total()} of the {len(rows)} rejected inputs, worst first.")
        show_reasons(reasons)
        say(f"Saved {output}")
