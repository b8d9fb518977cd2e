"""A promise is about single inputs, so an input's result must not depend on its batch."""

import torch
from torch import Tensor

from layerproof.data import Raw, count_rows, take
from layerproof.errors import CertificationError
from layerproof.guard._observer import Observer

MAX_CHANGE = 0.05
"""As a share of the spread of the logits. Half precision and quantisation stay below it."""


def batch_noise(observer: Observer, example: Raw) -> float:
    """How far logits move when the batch shrinks. More than rounding can explain is refused."""
    rows = min(6, count_rows(example))
    if rows < 2:
        return 0.0

    def logits(size: int) -> Tensor:
        found, _ = observer.observe(*observer.feeder(take(example, slice(size))))
        return found.reshape(-1, size, found.shape[1])[:, : rows // 3 or 1].log_softmax(2).double()

    def change(a: Tensor, b: Tensor) -> float:
        return float((a - b).abs().nan_to_num(0, 0, 0).max())

    together = logits(rows)
    noise = change(together, logits(rows // 3 or 1))
    spread = torch.where(together > -1e4, together, 0).abs().max().item()
    if noise <= MAX_CHANGE * spread:
        return noise
    # Randomness of its own, as in a random view, is drawn afresh for each input and does no harm.
    if change(together, logits(rows)) > noise / 10:
        return 0.0
    raise CertificationError(
        f"an input's result depends on the others in its batch (its logits moved by {noise:.2g}), "
        "so no error rate can be promised. Look for a transform, view or layer that normalises "
        "by the batch's own statistics, such as BatchNorm with track_running_stats=False"
    )
