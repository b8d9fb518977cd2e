"""Carry a test on from one run to the next."""

import hashlib
import os

import torch
from pydantic import BaseModel

from layerproof.errors import StoreError
from layerproof.guard._monitor.bets import Bets
from layerproof.guard._reference import Reference
from layerproof.store import load_tensors, save_tensors

FORMAT, VERSION = "monitor", 1
"""The tensors follow the order of the ladders and the bets: a change there needs a new version."""


class Checkpoint(BaseModel, frozen=True):
    fingerprint: str
    """Of the model."""
    reference: str
    """A digest of the guard's reference."""
    false_alarm_rate: float
    rows: int
    settled: int
    alarm_at: int | None
    cause: str | None

    def save(self, path: str | os.PathLike[str], bets: Bets) -> None:
        tensors = {"wealth": torch.tensor(bets.wealth), "pending": torch.tensor(bets.pending)}
        save_tensors(path, FORMAT, VERSION, self, tensors)


class Saved:
    """A file that `Checkpoint.save` wrote for this model and reference."""

    def __init__(self, path: str | os.PathLike[str], fingerprint: str, reference: str) -> None:
        self._path = path
        self.checkpoint, self._tensors = load_tensors(path, FORMAT, VERSION, Checkpoint)
        if (self.checkpoint.fingerprint, self.checkpoint.reference) != (fingerprint, reference):
            raise StoreError(
                f"{path}: belongs to another guard, or to an earlier calibration of this one; "
                "remove it, or name another file, to start a new test"
            )

    def restore(self, bets: Bets) -> None:
        shapes = {name: tuple(tensor.shape) for name, tensor in self._tensors.items()}
        if shapes != {"wealth": bets.wealth.shape, "pending": bets.pending.shape}:
            raise StoreError(f"{self._path}: holds another test than this guard's; remove it")
        bets.wealth, bets.pending = (self._tensors[name].numpy() for name in ("wealth", "pending"))
        bets.settled, bets.cause = self.checkpoint.settled, self.checkpoint.cause


def digest(reference: Reference) -> str:
    columns = sorted(reference.tensors().items())
    return hashlib.sha256(b"".join(column.numpy().tobytes() for _, column in columns)).hexdigest()
