"""What a guard says about itself. With its tensors, this is the stored format."""

from pydantic import BaseModel

from layerproof.data import Columns
from layerproof.guard._canary import Canary
from layerproof.guard._evaluation import Evaluation
from layerproof.guard._pooling import Pool
from layerproof.models import Head, InputForm

FORMAT, VERSION = "guard", 2


class Guarantee(BaseModel, frozen=True):
    """Promises that all hold together, with this confidence, on data like the calibration set."""

    max_error: float | None
    max_miss: dict[int, float]
    confidence: float
    rows: int
    """The calibration rows that back it."""


class Summary(BaseModel, frozen=True):
    """What fitting did and measured."""

    method: str
    layers: tuple[str, ...]
    views: tuple[str, ...]
    threshold: float
    guarantee: Guarantee | None
    checks: dict[str, float] = {}
    """Each check by its reason, with the share of ordinary inputs that it is expected to reject."""
    training_rows: int
    training_accuracy: float | None
    """None where the training data had no labels."""
    calibration_rows: int
    learning_rows: int
    """The calibration rows that were set aside to learn the score."""
    evaluation: Evaluation
    """On the calibration rows or, where there were none, on the training rows."""
    notes: tuple[str, ...]


class Record(BaseModel, frozen=True):
    fingerprint: str
    form: InputForm
    transform: str | None
    """The name of the user's function. A file never holds, or causes us to run, any code."""
    head: Head
    pools: tuple[Pool, ...]
    class_names: tuple[str, ...] | None
    class_counts: tuple[int, ...] | None = None
    """In the training data."""
    training_notes: tuple[str, ...] = ()
    """Those of the summary's notes that another calibration does not outdate."""
    columns: Columns | None
    canary: Canary
    false_alarms: float = 0.0
    """Each check's budget."""
    bar: float
    """The threshold, in log-odds."""
    summary: Summary
