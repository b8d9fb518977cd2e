"""`layerproof demo`"""

import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from layerproof.cli import _arguments as arguments
from layerproof.cli._rules_show import wrapped
from layerproof.cli._show import promise, show_evaluation
from layerproof.cli._terminal import say, working

if TYPE_CHECKING:
    from layerproof.demo import Demo

SHADES = " .:-=+*#%@"
SHOWN = 4


def demo(
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="DIR", help="Keep the report and the other files here."),
    ] = None,
    as_json: arguments.Json = False,
) -> None:
    """Train a small network on handwritten digits, guard it, and prove rules about it."""
    from layerproof.demo import run_demo

    with working() as progress:
        result = run_demo(output, progress)
    if as_json:
        records = {
            "fit": result.guard.summary,
            "test": result.evaluation,
            "rules": result.rules.record,
        }
        fields = {name: record.model_dump(mode="json") for name, record in records.items()}
        print(json.dumps({**fields, "report": str(result.report)}, indent=2))
        return
    say("Trained a small network on scikit-learn's digits, and guarded it.", promise(result.guard))
    accepted, wrong = result.verdict.accepted, result.verdict.prediction != result.labels
    order = result.verdict.score.argsort()
    say(
        "",
        f"Accepted {int(accepted.sum())} test inputs, {int(wrong[accepted].sum())} wrongly read.",
    )
    _draw(result, order[accepted[order]].flip(0).tolist())
    say("", f"Rejected {int((~accepted).sum())}, {int(wrong[~accepted].sum())} wrongly read.")
    _draw(result, order[~accepted[order]].tolist())
    say("")
    show_evaluation(result.evaluation, "Test")
    proved = result.rules.only("proved")
    say(
        "",
        f"Proved {len(proved)} rules on its last hidden layer, for all pixels in [0, 1].",
        f"They match {(result.matches >= 0).mean():.0%} of the test inputs. The shortest:",
    )
    for rule in sorted(proved, key=lambda rule: len(rule.conditions))[:1]:
        say(*wrapped(proved, rule, "  "))
    if output is not None:
        say("", f"The files are in {output}. Try:", f"  cd {shlex.quote(str(output))}")
        say(
            "  layerproof guard evaluate digits_model.py:network digits.npz:test \\",
            "      --weights digits_weights.safetensors --guard digits_guard.safetensors",
            "  layerproof rules prove digits_model.py:network \\",
            "      --weights digits_weights.safetensors --rules digits_rules.json",
        )
    say("", f"Open the report in a browser: {result.report}")


def _draw(result: "Demo", rows: list[int]) -> None:
    """The first few of these test images, side by side."""
    pictures = []
    for row in rows[:SHOWN]:
        shades = (result.images[row, 0] * (len(SHADES) - 1)).round().long().tolist()
        pictures.append(
            [
                *("".join(SHADES[shade] * 2 for shade in line) for line in shades),
                f"is {result.labels[row]}, read as {result.verdict.prediction[row]}",
                f"score {result.verdict.score[row]:.1f}",
            ]
        )
    say(*("   ".join(f"{part:^16}" for part in line) for line in zip(*pictures, strict=True)))
