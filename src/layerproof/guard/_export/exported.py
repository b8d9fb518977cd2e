"""What an export reports."""

from pydantic import BaseModel

from layerproof.errors import LayerproofError


class Agreement(BaseModel, frozen=True):
    """The file against Python, on the same rows."""

    rows: int = 0
    score_difference: float = 0.0
    """The largest."""
    borderline: int = 0
    """Rows decided otherwise, but within rounding of the threshold, a limit or a tie."""
    disagreements: int = 0
    """Rows with another prediction or decision, away from all of those."""
    examples: tuple[str, ...] = ()
    """The ids of the first few."""


class DisagreementError(LayerproofError):
    """On real data the exported graph decides otherwise than Python, so no file was written."""

    def __init__(self, agreement: Agreement) -> None:
        super().__init__(agreement)
        self.agreement = agreement

    def __str__(self) -> str:
        found = self.agreement
        return (
            f"onnxruntime decides {found.disagreements} of {found.rows} rows otherwise than "
            f"Python, away from the threshold and limits (ids {', '.join(found.examples)}). "
            "The guarantee would not carry over, so nothing was written. Export the model "
            "alone, and fit a guard on that ONNX file"
        )


class Port(BaseModel, frozen=True):
    """One of the file's inputs."""

    name: str
    dtype: str
    shape: tuple[int | str, ...]
    """A name stands for any size."""


class Exported(BaseModel, frozen=True):
    inputs: tuple[Port, ...]
    expects: str
    """In words: what to feed the file, and which steps stay outside it."""
    row_by_row: bool
    """The file loops over its batch, so a batch is no quicker than its inputs one by one."""
    size: int
    """In bytes."""
    agreement: Agreement | None
    """On the data that was given to check."""
