"""Find calibration rows that are no fresh evidence: training rows, and copies of each other."""

import hashlib

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from layerproof.data import Inputs
from layerproof.models import token_mask


class Repeats:
    """Notes the calibration rows first, so that the far larger training set costs no memory."""

    def __init__(self) -> None:
        self._digests: list[NDArray[np.uint64]] = []
        self._distinct: NDArray[np.uint64] | None = None
        self._trained = np.zeros(0, bool)

    def note_calibration(self, inputs: Inputs, kept: Tensor) -> None:
        self._digests.append(_digests(inputs)[kept.numpy()])

    def note_training(self, inputs: Inputs, kept: Tensor) -> None:
        if not self._digests:
            return
        if self._distinct is None:
            self._distinct = np.unique(np.concatenate(self._digests))
            self._trained = np.zeros(len(self._distinct), bool)
        digests = _digests(inputs)
        places = np.searchsorted(self._distinct, digests) % len(self._distinct)
        self._trained[places[self._distinct[places] == digests]] = True

    def found(self) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """For each calibration row: is it a training row, and is it a copy of an earlier row?"""
        digests = np.concatenate(self._digests)
        _, first, places = np.unique(digests, return_index=True, return_inverse=True)
        return self._trained[places], first[places] != np.arange(len(digests))


def _digests(inputs: Inputs) -> NDArray[np.uint64]:
    """64 bits for each input, whatever its padding, its precision or the batch that it is in."""
    if not isinstance(inputs, dict):
        given = (inputs,) if isinstance(inputs, Tensor) else inputs
        inputs = {str(place): value for place, value in enumerate(given)}
    mask = token_mask(inputs)
    real = None if mask is None else mask.numpy(force=True)
    hashes = [hashlib.sha256() for _ in next(iter(inputs.values()))]
    for _, tensor in sorted(inputs.items()):
        whole = not tensor.is_floating_point()
        values = (tensor.long() if whole else tensor.float()).contiguous().numpy(force=True)
        masked = real is not None and values.shape[:2] == real.shape
        for row, (digest, value) in enumerate(zip(hashes, values, strict=True)):
            if masked:
                value = value[real[row]]  # type: ignore[index]
            elif whole and value.ndim == 1:
                value = np.trim_zeros(value, "b")
            digest.update(value)
    return np.frombuffer(b"".join(digest.digest()[:8] for digest in hashes), np.uint64)
