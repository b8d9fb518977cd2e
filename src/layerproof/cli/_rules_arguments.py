"""Arguments that the `rules` commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from layerproof.cli._verify import Command

if TYPE_CHECKING:
    from layerproof.rules import Rules

__all__ = [
    "Argmin",
    "Command",
    "Net",
    "RegionText",
    "RulesFile",
    "SchemaFile",
    "Seed",
    "Workers",
    "load",
    "region_of",
]

Net = Annotated[
    str, Argument(metavar="NET", help="FILE.nnet, FILE.onnx, file.py:factory or hf:NAME")
]
RulesFile = Annotated[Path, Option("--rules", help="A file that `rules infer` wrote.")]
RegionText = Annotated[
    list[str] | None,
    Option("--region", metavar="R", help="Ranges such as '0 <= range <= 9000', or a VNN-LIB file."),
]
SchemaFile = Annotated[
    Path | None,
    Option("--schema", metavar="FILE", help="Names, units, ranges and scaling, in TOML."),
]
Argmin = Annotated[bool, Option("--argmin", help="The predicted class is the lowest output.")]
Workers = Annotated[int | None, Option(min=1, metavar="N", help="Processes; one for each core.")]
Seed = Annotated[int, Option(min=0, metavar="N", help="For sampling and attacks.")]


def region_of(parts: list[str] | None) -> str | None:
    if not parts:
        return None
    return parts[0].strip() if len(parts) == 1 else " and ".join(f"({part})" for part in parts)


def load(path: Path, model: str, weights: Path | None, transform: str | None = None) -> "Rules":
    from layerproof.rules import Rules

    return Rules.load(path, model, weights=weights, transform=transform)
