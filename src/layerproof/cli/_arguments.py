"""Arguments that several commands take, and the parsing of their values."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import Argument, Option

from layerproof.errors import LayerproofError

if TYPE_CHECKING:
    from layerproof.data import Columns

Number = TypeVar("Number", int, float)

DATA_FORMS = "an image folder, .npz (or file.npz:split), .npy, Parquet, CSV or TSV"

Model = Annotated[
    str,
    Argument(metavar="MODEL", help="file.py:factory, package.module:factory, FILE.onnx or hf:NAME"),
]
Data = Annotated[str, Argument(metavar="DATA", help=f"The inputs: {DATA_FORMS}.")]
Weights = Annotated[Path | None, Option(help="A safetensors or state-dict file for the factory.")]
Label = Annotated[str | None, Option(metavar="COLUMN", help="A table's label column.")]
Id = Annotated[str | None, Option("--id", metavar="COLUMN", help="A table's id column.")]
Features = Annotated[
    list[str] | None, Option(metavar="A,B", help="A table's input columns, in the model's order.")
]
Resize = Annotated[str | None, Option(metavar="SIDE|H,W", help="Resize images.")]
Crop = Annotated[str | None, Option(metavar="SIDE|H,W", help="Crop images at the centre.")]
Mean = Annotated[str | None, Option(metavar="R,G,B", help="Subtract this from images in [0, 1].")]
Std = Annotated[str | None, Option(metavar="R,G,B", help="Then divide by this.")]
Transform = Annotated[
    str | None, Option(metavar="FILE.py:NAME", help="A function of one PIL image, or of a batch.")
]
Views = Annotated[
    list[str] | None,
    Option(
        metavar="A,B",
        help="Label-preserving transforms, a pass each: flip, shift, flip-shift or FILE.py:NAME.",
    ),
]
BatchSize = Annotated[int, Option(min=1, metavar="N", help="Inputs in a forward pass.")]
Device = Annotated[
    str | None,
    Option(metavar="NAME", help="cpu, cuda or cuda:N. By default CUDA, if there is one."),
]
Report = Annotated[
    Path | None, Option(metavar="PAGE.html", help="Also write the result as a web page.")
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]


def items(values: Iterable[str] | None) -> list[str]:
    """The items of an option that may be repeated, or hold a list with commas."""
    return [item.strip() for value in values or () for item in value.split(",") if item.strip()]


def numbers(option: str, text: str, kind: Callable[[str], Number]) -> tuple[Number, ...]:
    try:
        return tuple(map(kind, text.strip("[]() ").replace(",", " ").split()))
    except ValueError:
        raise LayerproofError(f"{option} takes numbers with commas between, not {text!r}") from None


def size(option: str, text: str | None) -> int | tuple[int, int] | None:
    if text is None:
        return None
    match numbers(option, text.lower().replace("x", ","), int):
        case [side]:
            return side
        case [height, width]:
            return height, width
    raise LayerproofError(f"{option} takes one side, or height,width; not {text!r}")


def image_options(
    resize: str | None, crop: str | None, mean: str | None, std: str | None
) -> dict[str, Any]:
    """The fields of `Preprocessing` that the user gave."""
    given = {
        "resize": size("--resize", resize),
        "crop": size("--crop", crop),
        "mean": mean and numbers("--mean", mean, float),
        "std": std and numbers("--std", std, float),
    }
    return {name: value for name, value in given.items() if value not in (None, "")}


def columns(features: list[str] | None, label: str | None, id_column: str | None) -> "Columns":
    from layerproof import Columns

    return Columns(features=tuple(items(features)) or None, label=label, id=id_column)


def caps(values: Iterable[str] | None) -> dict[str, float]:
    """`--max-miss CLASS=RATE`, repeated."""
    found: dict[str, float] = {}
    for value in values or ():
        name, _, rate = value.rpartition("=")
        if not name or name in found or len(rates := numbers("--max-miss", rate, float)) != 1:
            raise LayerproofError(f"--max-miss takes CLASS=RATE, once for a class; not {value!r}")
        found[name] = rates[0]
    return found


def title(reference: str) -> str:
    """For a page that others will see: a model's name without the folders above it."""
    return reference if reference.startswith("hf:") else Path(reference).name


def check_outputs(outputs: Iterable[Path | None], *inputs: str | Path | None) -> None:
    """As `check_output`, for those that were asked for, which must also differ."""
    seen = set[Path]()
    for output in filter(None, outputs):
        check_output(output, *inputs)
        if output.resolve() in seen:
            raise LayerproofError(f"{output}: is also another output; choose another name")
        seen.add(output.resolve())


def check_output(output: Path, *inputs: str | Path | None) -> None:
    """Refuse, before any work is done, an output that cannot be written or that is an input."""
    if output.is_dir() or not output.parent.is_dir():
        cause = "it is a folder" if output.is_dir() else "its folder does not exist"
        raise LayerproofError(f"{output}: cannot be written, since {cause}")
    for name in map(str, filter(None, inputs)):
        for path in (Path(name), Path(name.rpartition(":")[0])):
            if output.is_file() and path.is_file() and output.samefile(path):
                raise LayerproofError(f"{output}: is one of the inputs; choose another output")
