"""Tables and progress for a terminal. Users' text is never read as markup."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout


def plain(text: object) -> str:
    """Text without the control characters that a terminal would act on."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def say(*lines: str) -> None:
    for line in lines:
        print(plain(line))


def table(header: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> None:
    """The first `left` columns are aligned to the left, and the others to the right."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=None, pad_edge=False)
    for place, title in enumerate(header):
        grid.add_column(title, justify="left" if place < left else "right", overflow="fold")
    for row in rows:
        grid.add_row(*(Text(plain(cell)) for cell in row))
    print()
    Console(width=None if sys.stdout.isatty() else 1000).print(grid)


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.2%}"


@contextmanager
def working() -> Iterator[Callable[[str, int, int | None], None]]:
    """A progress callback. Meanwhile whatever the user's own code prints goes to stderr."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    bars = progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
    tasks: dict[str, progress.TaskID] = {}

    def advance(stage: str, done: int, total: int | None) -> None:
        if stage not in tasks:
            tasks[stage] = bars.add_task(stage, total=total)
        bars.update(tasks[stage], completed=done)

    with redirect_stdout(sys.stderr), bars:
        yield advance
