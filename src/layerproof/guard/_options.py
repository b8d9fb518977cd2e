"""Everything that can be said about a fit, checked before any work is done."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from layerproof.data import Columns, Preprocessing, Progress, no_progress
from layerproof.errors import LayerproofError
from layerproof.guard._checks import FALSE_ALARMS
from layerproof.guard._mutation import OPERATORS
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
    """A name in `SCORERS`. By default learned, and dissector without calibration data."""
    false_alarms: float | None = None
    """The share of ordinary inputs that each check may reject. 0 leaves the checks out."""
    attack_check: bool = False
    attack_step: float | None = None
    """Of the attacks that this check is fitted on, as a share of the input's range."""
    layers: Sequence[str] = ()
    """Names from `layerproof layers`. By default they are chosen by depth."""
    views: Function | Sequence[Function] = ()
    """Built-in names, or label-preserving functions of a batch of the model's inputs."""
    growth: str | None = None
    """For dissector: linear, log or exp weights, with `alpha` and `beta` as in the paper."""
    alpha: float | None = None
    beta: float | None = None
    operator: str | None = None
    """For mutants: gf, nai, ws or ns, on a share `mutation_rate` of the weights or neurons."""
    mutation_rate: float | None = None
    mutants: int | None = None
    perturbation: float | None = None
    """For mahalanobis: the step towards the nearest class, in the units of the model's inputs."""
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
    device: str | None = None
    """For a model that is given by name. By default CUDA, where there is one."""
    workers: int | None = None
    """Single-threaded processes for the passes over the data. By default they run in this one."""
    ray: str | None = None
    """The address of a Ray cluster to run those on."""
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
    def budget(self) -> float:
        """Each check's false alarms. A published method that is asked for by name has no checks."""
        if self.false_alarms is not None:
            return self.false_alarms
        default = self.method in (None, "learned") and not self._has_growth
        return FALSE_ALARMS if default or self.attack_check else 0.0

    @property
    def revisits(self) -> bool:
        """Whether scoring runs the model again, in a way that the training data decides."""
        return self.chosen_method == "mutants" or bool(self.perturbation)

    @property
    def _has_growth(self) -> bool:
        return any(value is not None for value in (self.growth, self.alpha, self.beta))

    def __post_init__(self) -> None:
        method, promised = self.chosen_method, self.max_error is not None or bool(self.max_miss)
        if method not in SCORERS:
            raise LayerproofError(f"--method is one of {', '.join(SCORERS)}, not {method!r}")
        rates = [
            ("--max-error", self.max_error),
            ("--false-alarms", self.false_alarms or None),
            ("--attack-step", self.attack_step),
            ("--mutation-rate", self.mutation_rate),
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
            f"the score of {method} lies between 0 and 1, and so must --threshold": (
                SCORERS[method].bounded and not 0 <= threshold <= 1
            ),
            "the checks go with --method learned or dissector": (
                bool(self.budget) and method not in ("learned", "dissector")
            ),
            "--attack-check needs --calibration, and --false-alarms above 0": (
                self.attack_check and (self.calibration is None or not self.budget)
            ),
            "--attack-step goes with --attack-check": bool(self.attack_step) > self.attack_check,
            "--operator, --mutation-rate and --mutants belong to --method mutants": (
                method != "mutants" and any((self.operator, self.mutation_rate, self.mutants))
            ),
            f"--operator is one of {', '.join(OPERATORS)}": self.operator not in (None, *OPERATORS),
            "--mutants is from 1 to 10,000": self.mutants is not None
            and self.mutants not in range(1, 10_001),
            "--perturbation belongs to --method mahalanobis, and is a finite number from 0 up": (
                self.perturbation is not None
                and not (method == "mahalanobis" and 0 <= self.perturbation < math.inf)
            ),
            "--views need --calibration and the default method": (
                bool(self.views) and (method != "learned" or self.calibration is None)
            ),
            "--growth, --alpha and --beta belong to --method dissector": (
                self._has_growth and method != "dissector"
            ),
            f"--method {method} reads no layers; drop --layers": (
                bool(self.layers) and not SCORERS[method].depths
            ),
            "--seed must be from 0 to 2^32": not 0 <= self.seed <= 2**32,
        }
        for message, fault in faults.items():
            if fault:
                raise LayerproofError(message)
