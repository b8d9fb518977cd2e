"""`layerproof guard monitor`"""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from layerproof.cli import _arguments as arguments
from layerproof.cli._guard_arguments import Given, GuardFile
from layerproof.cli._terminal import say, working
from layerproof.errors import LayerproofError, describe

if TYPE_CHECKING:
    from layerproof.guard import Guard, Monitor, Window


class Step(StrEnum):
    ROWS = "rows"
    DATA = "data"
    RUN = "run"


def monitor(
    given: Given,
    model: arguments.Model,
    data: Annotated[
        list[str],
        Argument(metavar="DATA...", help=f"The inputs, oldest first: {arguments.DATA_FORMS}."),
    ],
    guard_file: GuardFile,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="The JSON Lines file, added to with --state [stdout]."),
    ] = None,
    state: Annotated[
        Path | None, Option(metavar="FILE", help="Carry the test on from this file, and save it.")
    ] = None,
    window: Annotated[int, Option(min=1, metavar="N", help="Inputs for each line.")] = 500,
    false_alarm_rate: Annotated[
        float | None, Option(metavar="RATE", help="The chance of ever alarming in vain [0.05].")
    ] = None,
    step: Annotated[
        Step,
        Option(
            help="What is tested at once, in any order: each DATA, all of the run, "
            "or every few rows, if they are in the order of their arrival."
        ),
    ] = Step.DATA,
    weights: arguments.Weights = None,
    as_json: arguments.Json = False,
) -> None:
    """Watch for drift from the calibration set. Exit status: 0 none, 1 drift, 2 bad input."""
    arguments.check_outputs([output, state], model, *data, guard_file, weights, *given.files)
    with _never_status_1(), _log(output, append=state is not None) as log, working() as progress:
        watcher = _monitor(given.load(guard_file, model, weights), state, window, false_alarm_rate)
        earlier, reading = watcher.rows, given.reading(progress)
        for sets in [data] if step is Step.RUN else [[one] for one in data]:
            log(watcher.read(*sets, in_order=step is Step.ROWS, **reading))
        log(watcher.flush())
        if state:
            watcher.save(state)
    with _never_status_1(), redirect_stdout(sys.stdout if output else sys.stderr):
        _report(watcher, earlier, as_json)
    raise Exit(int(watcher.drift))


def _monitor(guard: "Guard", state: Path | None, window: int, rate: float | None) -> "Monitor":
    from layerproof.guard import Monitor

    if state is None or not state.exists():
        return Monitor(guard, window=window, **({} if rate is None else {"false_alarm_rate": rate}))
    watcher = Monitor.load(state, guard, window=window)
    if rate not in (None, watcher.false_alarm_rate):
        raise LayerproofError(
            f"{state}: holds a test at the false-alarm rate {watcher.false_alarm_rate:g}; "
            "drop --false-alarm-rate, or remove the file to start a new test"
        )
    return watcher


@contextmanager
def _log(path: Path | None, append: bool) -> Iterator[Callable[[Iterable["Window"]], None]]:
    """Writes a line for each window. The file is not touched until there is one."""
    file = None if path else sys.stdout
    with ExitStack() as stack:

        def write(windows: Iterable["Window"]) -> None:
            nonlocal file
            for window in windows:
                if path and not file:
                    file = stack.enter_context(path.open("a" if append else "w", encoding="utf-8"))
                print(window.model_dump_json(), file=file, flush=True)

        yield write


@contextmanager
def _never_status_1() -> Iterator[None]:
    """Python ends with that status on any exception, which a scheduler would take for drift."""
    try:
        yield
    except LayerproofError:
        raise
    except Exception as error:
        raise LayerproofError(f"the monitor stopped: {describe(error)}") from error


def _report(watcher: "Monitor", earlier: int, as_json: bool) -> None:
    if as_json:
        names = ("drift", "alarm_at", "cause", "rows", "false_alarm_rate", "notes")
        print(json.dumps({name: getattr(watcher, name) for name in names}, indent=2))
    elif watcher.alarm_at is None:
        say(f"No drift found in {watcher.rows} inputs.", *watcher.notes)
    else:
        when = ", in an earlier run" if watcher.alarm_at <= earlier else ""
        say(
            f"Drift after {watcher.alarm_at} of {watcher.rows} inputs{when}: {watcher.cause}.",
            "The guard's calibration no longer applies. Check the inputs, or run "
            "`layerproof guard calibrate` on fresh labelled rows.",
        )
