"""Everything that can be said about a fit, checked before any work is done."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from layerproof.data import Columns, Preprocessing, Progress, no_progress
from layerproof.errors import LayerproofError
from layerproof.guard._scorers import SCORERS, Growth
from layerproof.usercode import Function

BATCH_SIZE = 64


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """The keyword arguments of `Guard.fit`."""

    calibration: Any = None
    """Labelled data that the model was not trained on, like the data that it will meet."""
    max_error: float | None = None
    """With 95% confidence, at most this share of accepted inputs is wrong."""
    max_miss: Mapping[Any, float] = field(default_factory=dict)
    """For a class's name or index, a cap on the share of it that is accepted as another class."""
    threshold: float | None = None
    """In the score's units, instead of a promise. By default, the score of even odds."""
    method: str | None = None
    """learned, dissector or msp. By default learned, and dissector without calibration data."""
    layers: Sequence[str] = ()
    """Names from `layerproof layers`. By default they are chosen by depth."""
    views: Function | Sequence[Function] = ()
    """Built-in names, or label-preserving functions of a batch of the model's inputs."""
    growth: str | None = None
    """For dissector: linear, log or exp weights, with `alpha` and `beta` as in the paper."""
    alpha: float | None = None
    beta: float | None = None
    classes: Sequence[str] | None = None
    """The classes' names, in the model's order."""
    allow_unseen: bool = False
    """Judge a prediction of a class with no training rows by its score, rather than reject it."""
    allow_repeats: bool = False
    """Equal rows are independent draws, as with a few discrete features, and not copies."""
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    transform: Function | None = None
    """A function of one PIL image, or of a batch. `Guard.load` needs it again."""
    columns: Columns = field(default_factory=Columns)
    batch_size: int = BATCH_SIZE
    seed: int = 0
    progress: Progress = no_progress

    @classmethod
    def of(cls, **options: Any) -> Self:
        """From a caller's keywords, where None stands for the default."""
        try:
            return cls(**{name: value for name, value in options.items() if value is not None})
        except (AttributeError, TypeError) as error:
            raise LayerproofError(f"an option is unknown or of the wrong type ({error})") from error

    @property
    def chosen_method(self) -> str:
        paper = self.calibration is None or self._has_growth
        return self.method or ("dissector" if paper else "learned")

    @property
    def _has_growth(self) -> bool:
        return any(value is not None for value in (self.growth, self.alpha, self.beta))

    def __post_init__(self) -> None:
        method, promised = self.chosen_method, self.max_error is not None or bool(self.max_miss)
        if method not in SCORERS:
            raise LayerproofError(f"--method is one of {', '.join(SCORERS)}, not {method!r}")
        rates = [
            ("--max-error", self.max_error),
            *(("--max-miss", r) for r in self.max_miss.values()),
        ]
        for option, rate in rates:
            if rate is not None and not 1e-9 <= rate < 1:
                raise LayerproofError(
                    f"{option} is a share between 0 and 1, as in 0.02, not {rate}"
                )
        Growth(self.growth or "linear", self.alpha, self.beta)
        threshold = 0.0 if self.threshold is None else self.threshold
        faults = {
            "--max-error and --max-miss need labelled data that the model was not trained on; "
            "give --calibration": promised and self.calibration is None,
            "--threshold cannot go with --max-error or --max-miss, which choose the threshold": (
                promised and self.threshold is not None
            ),
            "--threshold must be a finite number": not math.isfinite(threshold),
            "PVscore lies between 0 and 1, and so must --threshold": (
                method == "dissector" and not 0 <= threshold <= 1
            ),
            "--views need --calibration and the default method": (
                bool(self.views) and (method != "learned" or self.calibration is None)
            ),
            "--growth, --alpha and --beta belong to --method dissector": (
                self._has_growth and method != "dissector"
            ),
            "--method msp reads no layers; drop --layers": method == "msp" and bool(self.layers),
            "--seed must be from 0 to 2^32": not 0 <= self.seed <= 2**32,
        }
        for message, fault in faults.items():
            if fault:
                raise LayerproofError(message)
