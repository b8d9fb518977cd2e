"""The options with which the guard's commands open a saved guard, and read data for it."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from layerproof.cli import _arguments as arguments
from layerproof.errors import LayerproofError

if TYPE_CHECKING:
    from layerproof.data import Progress
    from layerproof.guard import Guard

GuardFile = Annotated[Path, Option("--guard", help="A file that `guard fit` wrote.")]
MaxError = Annotated[
    float | None, Option(metavar="RATE", help="Certify this error among accepted inputs.")
]
MaxMiss = Annotated[
    list[str] | None,
    Option(metavar="CLASS=RATE", help="Cap the share of a class accepted as another class."),
]
Threshold = Annotated[
    float | None,
    Option(help="Accept from this score up, promising nothing: a PVscore, or else log-odds."),
]
FalseAlarms = Annotated[
    float | None,
    Option(metavar="RATE", help="The share of ordinary inputs that each check may reject [0.005]."),
]
AllowRepeats = Annotated[
    bool, Option("--allow-repeats", help="Equal rows are chance repeats, and not copies.")
]


@dataclass(frozen=True)
class Given:
    """How to read the data, and to run the model on it."""

    label: arguments.Label = None
    id_column: arguments.Id = None
    features: arguments.Features = None
    resize: arguments.Resize = None
    crop: arguments.Crop = None
    mean: arguments.Mean = None
    std: arguments.Std = None
    transform: arguments.Transform = None
    views: arguments.Views = None
    batch_size: arguments.BatchSize = 64
    device: arguments.Device = None

    @property
    def files(self) -> list[str | None]:
        """That no output may overwrite."""
        return [self.transform, *(self.views or ())]

    def images(self) -> dict[str, Any]:
        return arguments.image_options(self.resize, self.crop, self.mean, self.std)

    def reading(self, progress: "Progress") -> dict[str, Any]:
        """The keywords of `Guard.score`."""
        columns = arguments.columns(self.features, self.label, self.id_column)
        return {"columns": columns, "batch_size": self.batch_size, "progress": progress}

    def load(self, path: Path, model: str, weights: Path | None) -> "Guard":
        """A saved guard. It knows its image options, so any given again must be the same."""
        from layerproof import Guard
        from layerproof.models import load_on

        images, loaded = self.images(), load_on(self.device, model, weights)
        views = arguments.items(self.views)
        guard = Guard.load(path, loaded, transform=self.transform, views=views)
        for name, value in images.items():
            if (stored := getattr(guard.preprocessing, name, None)) != value:
                was = f"with --{name} {stored}" if stored else f"without --{name}"
                raise LayerproofError(
                    f"{path}: was fitted {was}, and applies that itself; drop --{name}"
                )
        return guard


def with_given(command: Callable[..., None]) -> Callable[..., None]:
    """Show a command's parameter `given` to typer as the fields of `Given`."""

    @functools.wraps(command)
    def spread(**options: Any) -> None:
        given = Given(**{field.name: options.pop(field.name) for field in fields(Given)})
        command(given=given, **options)

    own = inspect.signature(command).parameters
    parameters = [p for p in own.values() if p.name != "given"]
    parameters += inspect.signature(Given).parameters.values()
    spread.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    spread.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return spread
