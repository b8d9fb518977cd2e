"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import logging
import sys
from typing import Annotated

import typer

from layerproof import __version__
from layerproof.cli import _demo, _graphs, _guard, _layers, _rules, _supports, _verify
from layerproof.errors import LayerproofError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(_demo.demo)
app.command()(_layers.layers)
app.add_typer(_guard.app, name="guard")
app.add_typer(_rules.app, name="rules")
app.add_typer(_graphs.app, name="graphs")
app.command(cls=_verify.Command)(_verify.verify)
app.command(
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
    epilog=_supports.EPILOG,
)(_supports.supports)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


def _show_name(wanted: bool) -> None:
    if wanted:
        print("layerproof")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version)
    ] = False,
    name: Annotated[
        bool, typer.Option("--name", help="Show the name.", callback=_show_name)
    ] = False,
) -> None:
    """Tells you when a trained neural network can be trusted."""


def main(arguments: list[str] | None = None) -> None:
    """Run a command and exit: with status 2, and one message, on bad input."""
    # What the library would log, the commands show as part of their results.
    logging.getLogger("layerproof").addHandler(logging.NullHandler())
    try:
        app(arguments, prog_name="layerproof")
    except (LayerproofError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
