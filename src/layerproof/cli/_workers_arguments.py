"""The options that say where a command's jobs run."""

from typing import Annotated

from typer import Option

Workers = Annotated[
    int | None,
    Option(min=1, metavar="N", help="Run the model in this many single-threaded processes."),
]
Ray = Annotated[
    str | None,
    Option(
        metavar="ADDRESS",
        help="Run the jobs on the Ray cluster at HOST:PORT, or auto: a worker for each CPU.",
    ),
]
