"""`layerproof verify`, after the command line of the VNN-LIB 2.0 standard."""

import json
import re
import sys
import time
from collections import Counter
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand

from layerproof.cli import _arguments as arguments
from layerproof.cli._terminal import plain, say
from layerproof.cli._workers_arguments import Ray
from layerproof.errors import LayerproofError, describe

if TYPE_CHECKING:
    from layerproof.verify import Outcome, Query, Result, Witness


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Keep a query such as `-1 <= x <= 1` from being read as an option."""
        spaced = [f" {word}" if re.match(r"-[^-o].*[<>=≤≥≠]", word) else word for word in args]
        return super().parse_args(ctx, spaced)


def verify(
    query: Annotated[
        str | None,
        Argument(metavar="[QUERY]", help="A VNN-LIB file, or an expression: 'x[0] <= 1 and ...'"),
    ] = None,
    networks: Annotated[
        list[str] | None, Option("--network", metavar="[NAME=]NET", help="A .onnx or .nnet file.")
    ] = None,
    timeout: Annotated[
        float | None,
        Option(metavar="S", help="Seconds: 60 by default, or a cap on each row's limit."),
    ] = None,
    schema: Annotated[
        Path | None, Option(metavar="FILE", help="Names, units, ranges and scaling, in TOML.")
    ] = None,
    argmin: Annotated[
        bool, Option("--argmin", help="The predicted class is the lowest output.")
    ] = False,
    around: Annotated[
        str | None,
        Option(metavar="A,B|FILE.npy", help="Instead of QUERY: can the class change near here?"),
    ] = None,
    epsilon: Annotated[
        str | None, Option(metavar="E|A,B", help="How far each input may move from --around.")
    ] = None,
    clip: Annotated[
        str | None, Option(metavar="LOW,HIGH", help="The valid range of inputs, for --around.")
    ] = None,
    label: Annotated[
        str | None, Option(metavar="CLASS", help="The class to keep; by default the predicted one.")
    ] = None,
    instances: Annotated[
        Path | None, Option(metavar="FILE", help="Instead of QUERY: rows of network,query,seconds.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="The CSV file for --instances.")
    ] = None,
    workers: Annotated[
        int | None, Option(min=1, metavar="N", help="Processes for --instances; one for each core.")
    ] = None,
    ray: Ray = None,
    strategy: Annotated[
        str, Option(metavar="NAME", help="What to split: auto, inputs or neurons.")
    ] = "auto",
    attack: Annotated[bool, Option(help="Look for a witness by gradient steps first.")] = True,
    device: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="cpu, cuda or cuda:N. By default CUDA, for large networks.",
        ),
    ] = None,
    seed: Annotated[int, Option(min=0, metavar="N", help="For the attack.")] = 0,
    as_json: arguments.Json = False,
) -> None:
    """Is there an input that satisfies a query? Prints sat, unsat, unknown or timed-out."""
    if [query, around, instances].count(None) != 2:
        raise LayerproofError("give one of QUERY, --around and --instances")
    if around is None:
        _refuse("goes with --around", epsilon=epsilon, clip=clip, label=label)
    settings: dict[str, Any] = {"seed": seed, "attack": attack, "strategy": strategy}
    if device is not None:
        settings["device"] = device
    if instances is not None:
        _refuse("does not go with --instances", network=networks, schema=schema, argmin=argmin)
        if output is None:
            raise LayerproofError("--instances needs -o, the file for the results")
        _run_instances(instances, output, timeout, workers, ray, settings, as_json)
        return
    _refuse("goes with --instances", output=output, workers=workers, ray=ray)
    if len(networks or ()) != 1 or not networks:
        raise LayerproofError("give --network once; a query is about one network")
    import layerproof as lp
    from layerproof.verify import DEFAULT_TIMEOUT, as_query

    start = time.monotonic()
    name, equals, path = networks[0].partition("=")
    if not (equals and name.isidentifier()) or Path(networks[0]).is_file():
        name, path = "", networks[0]
    network = lp.Network.load(path)
    if around is None:
        asked = as_query(query or "", network, schema, argmin)
    else:
        ball = _ball(around, epsilon, clip, label)
        asked = lp.Query.robustness(network, **ball, argmin=argmin, schema=schema)
    if name and asked.network_name not in (None, name):
        raise LayerproofError(f"{query} calls its network {asked.network_name}, not {name}")
    limit = DEFAULT_TIMEOUT if timeout is None else timeout
    left = max(limit - (time.monotonic() - start), 0) if limit > 0 else limit
    _show(lp.verify(network, asked, left, **settings), asked, as_json)


def _refuse(why: str, **options: object) -> None:
    for option, value in options.items():
        if value:
            raise LayerproofError(f"--{option} {why}")


def _ball(around: str, epsilon: str | None, clip: str | None, label: str | None) -> dict[str, Any]:
    """The arguments of `Query.robustness`."""
    import numpy as np

    if epsilon is None:
        raise LayerproofError("--around needs --epsilon")
    ends = None if clip is None else arguments.numbers("--clip", clip, float)
    if ends is not None and len(ends) != 2:
        raise LayerproofError(f"--clip takes LOW,HIGH; not {clip!r}")
    try:
        is_file = around.lower().endswith(".npy")
        x = (
            np.load(around).astype(float)
            if is_file
            else arguments.numbers("--around", around, float)
        )
    except (ValueError, TypeError, EOFError, AttributeError) as error:
        raise LayerproofError(f"{around}: not an array of numbers ({describe(error)})") from error
    return {
        "x": x,
        "epsilon": arguments.numbers("--epsilon", epsilon, float),
        "clip": ends,
        "label": int(label) if label and label.isdecimal() else label,
    }


def _show(result: "Result", query: "Query", as_json: bool) -> None:
    witness = result.witness
    if as_json:
        found = witness and {
            "inputs": witness.inputs.tolist(),
            "outputs": witness.outputs.tolist(),
            "values": witness.values,
        }
        record = {"status": result.status, "witness": found, "stats": asdict(result.stats)}
        print(json.dumps({**record, "reason": result.reason, "notes": result.notes}, indent=2))
        return
    say(result.status)
    if witness is not None:
        say(*(_assignment(witness, query) if query.network_name else str(witness).splitlines()))
    # The standard keeps stdout for the verdict and the assignment.
    for line in filter(None, (result.reason, *result.notes)):
        print(plain(line), file=sys.stderr)


def _assignment(witness: "Witness", query: "Query") -> list[str]:
    """The standard's form: each declared tensor, and then its elements, without exponents."""
    import numpy as np

    lines = []
    for tensor in query.declarations:
        ends = {"input": witness.inputs, "output": witness.outputs}
        values = witness.hidden[tensor.node] if tensor.node else ends[tensor.kind]
        lines.append(f"{tensor.name} real [{','.join(map(str, tensor.shape))}]")
        lines += [np.format_float_positional(x, trim="0") for x in values.ravel().tolist()]
    return lines


def _run_instances(
    instances: Path,
    output: Path,
    timeout: float | None,
    workers: int | None,
    ray: str | None,
    settings: dict[str, Any],
    as_json: bool,
) -> None:
    arguments.check_output(output, instances)
    from layerproof.verify import verify_instances

    def progress(row: "Outcome", done: int, total: int) -> None:
        line = f"[{done}/{total}] {row.onnx} {row.vnnlib}: {row.verdict} in {row.seconds:.2f} s"
        print(plain(line + (f" ({row.reason})" if row.reason else "")), file=sys.stderr)

    with redirect_stdout(sys.stderr):  # Ray reports the death of a worker there.
        outcomes = verify_instances(
            instances, output, timeout, workers, progress, ray=ray, **settings
        )
    counts = Counter(outcome.verdict for outcome in outcomes)
    if as_json:
        print(json.dumps({"verdicts": counts, "rows": list(map(asdict, outcomes))}, indent=2))
    else:
        say(", ".join(f"{count} {verdict}" for verdict, count in sorted(counts.items())) + ".")
        say(f"Saved {output}")
    for failed in (outcome for outcome in outcomes if outcome.verdict == "error"):
        raise LayerproofError(
            plain(
                f"{counts['error']} of {len(outcomes)} rows could not be run; the first is "
                f"{instances}, line {failed.line}: {failed.reason}"
            )
        )
