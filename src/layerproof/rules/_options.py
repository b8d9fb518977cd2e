"""Everything that can be said about an inference, checked before any work is done."""

from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, Self

from layerproof.data import Columns, Preprocessing, Progress, no_progress
from layerproof.errors import LayerproofError, QueryError
from layerproof.parallel import Workers, cores
from layerproof.rules._open import Feeding

TREES = ("patterns", "values")
MAX_SAMPLE, MAX_SECONDS = 1 << 24, 1e9


@dataclass(frozen=True, kw_only=True)
class InferOptions(Feeding):
    """The keyword arguments of `infer_rules`."""

    layer: int | str | None = None
    """A ReLU layer's number, a layer's name or "input". By default the inputs, if they are few."""
    post: Any = None
    """A class, an expression over the outputs, "correct", or a list. By default every class."""
    region: Any = None
    sample: int | None = None
    """Instead of data, this many inputs drawn uniformly from the region."""
    max_rules: int = 20
    budget: float = 60.0
    """Seconds. Reading the data counts, up to half of them."""
    prove: bool = True
    precision: float | None = None
    """What a rule that is not proved must reach on the rows that select it."""
    tree: str | None = None
    """patterns or values. By default both."""
    classes: Any = None
    """The classes' names in the model's order, where labels are names."""
    columns: Columns = field(default_factory=Columns)
    weights: Any = None
    workers: int | None = None
    ray: str | None = None
    """The address of a Ray cluster for the proofs."""
    seed: int = 0
    progress: Progress = no_progress

    @classmethod
    def of(cls, **options: Any) -> Self:
        """From a caller's keywords, where None stands for the default."""
        try:
            return cls(**{name: value for name, value in options.items() if value is not None})
        except TypeError as error:
            raise LayerproofError(f"an option is unknown or of the wrong type ({error})") from error

    def __post_init__(self) -> None:
        check_search(self.budget, self.workers, self.seed)
        if self.classes is not None:
            object.__setattr__(self, "classes", [str(name) for name in self.classes])
        faults = {
            "max_rules and sample are whole numbers": not all(
                isinstance(count, Integral) for count in (self.max_rules, self.sample or 0)
            ),
            "columns takes a layerproof.Columns": not isinstance(self.columns, Columns),
            "preprocessing takes a layerproof.Preprocessing": (
                not isinstance(self.preprocessing, Preprocessing)
            ),
            "--max-rules must be at least 1": self.max_rules < 1,
            f"--sample takes from 1 to {MAX_SAMPLE:,} inputs": (
                self.sample is not None and not 1 <= self.sample <= MAX_SAMPLE
            ),
            "--precision is a share above 0 and at most 1, as in 0.99": (
                self.precision is not None and not 0 < self.precision <= 1
            ),
            f"--tree is {' or '.join(TREES)}": self.tree not in (None, *TREES),
        }
        for message, fault in faults.items():
            if fault:
                raise QueryError(message)


def open_workers(count: int | None, ray: str | None = None) -> Workers:
    """By default one for each core, of this machine or of the cluster."""
    return Workers(count or (cores() if ray is None else None), ray)


def check_search(seconds: Any = 0, workers: Any = None, seed: Any = 0) -> None:
    """The options that every search has."""
    if not (isinstance(seconds, Real) and 0 <= float(seconds) < MAX_SECONDS):
        raise QueryError(
            f"--budget and --timeout must be a finite number of seconds, not {seconds}"
        )
    if workers is not None and not (isinstance(workers, Integral) and int(workers) >= 1):
        raise QueryError("--workers must be at least 1, and whole")
    if not (isinstance(seed, Integral) and 0 <= int(seed) <= 2**32):
        raise QueryError("--seed must be from 0 to 2^32, and whole")
