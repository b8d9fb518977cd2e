"""What every method offers, and the two ways of weighing a prediction against its rivals."""

import math
from typing import TYPE_CHECKING, ClassVar, Self

import torch
from torch import Tensor

from layerproof.guard._probes import Probes
from layerproof.guard._recording import Recording
from layerproof.guard._tensors import Fitted
from layerproof.models import tracing

if TYPE_CHECKING:
    from layerproof.guard._options import FitOptions

MIN_MISTAKES = 10
"""Among calibration rows, for a score to be refined."""


class Scorer(Fitted):
    """A method. To add one, subclass this and list it in `SCORERS`."""

    probes: ClassVar[type[Probes]] = Probes
    depths: ClassVar[tuple[float, ...]] = ()
    """Where it taps a model, as shares of its depth, most wanted first."""
    learns: ClassVar[bool] = False
    """Whether `refined` has any use for labelled rows."""
    bounded: ClassVar[bool] = False
    """Whether users see the score as a share from 0 to 1, rather than as log-odds."""
    takes_maxima: ClassVar[bool] = False
    """Whether it reads logits through a maximum alone, in which onnxruntime loses a NaN."""

    @classmethod
    def fixed(cls, training: Recording, options: "FitOptions") -> Self:
        """The scorer before it has seen any calibration rows."""
        return cls()

    def refined(self, snapshots: Tensor, prediction: Tensor, right: Tensor) -> Self:
        """A scorer fitted to tell these right predictions from the wrong ones."""
        return self

    def log_odds(self, snapshots: Tensor, prediction: Tensor) -> Tensor:
        """(N,), from snapshots (layers + 1, V * N, classes) and the prediction (N, 1)."""
        raise NotImplementedError

    def score(self, log_odds: Tensor) -> Tensor:
        """The score that users see, which rises with the log-odds."""
        return log_odds.sigmoid() if self.bounded else log_odds

    def bar(self, threshold: float) -> float:
        """The finite log-odds from which the score is at least `threshold`."""
        if not self.bounded:
            return threshold
        # In float64 the sigmoid is 1 from 36.74 up.
        return torch.tensor(threshold, dtype=torch.float64).logit().clamp(-1e300, 36.74).item()


def log_odds(logits: Tensor, prediction: Tensor) -> Tensor:
    """log(p / (1 - p)) for the predicted class's softmax value p, which never saturates."""
    own, rivals = _split(logits, prediction)
    if tracing():
        # onnxruntime's logsumexp underflows unless its largest term is near 0.
        best = rivals.amax(-1, keepdim=True)
        return (own - best - (rivals - best).logsumexp(-1, keepdim=True)).squeeze(-1)
    # The same, in a third of the operations that torch's own takes.
    return own.squeeze(-1) - rivals.amax(-1) + rivals.log_softmax(-1).amax(-1)


def margins(logits: Tensor, prediction: Tensor) -> Tensor:
    """The predicted class's logit less its best rival's."""
    own, rivals = _split(logits, prediction)
    return own.squeeze(-1) - rivals.amax(-1)


def _split(logits: Tensor, prediction: Tensor) -> tuple[Tensor, Tensor]:
    index = prediction if logits.ndim == 2 else prediction.expand(logits.shape[0], -1, 1)
    return logits.gather(-1, index), logits.scatter(-1, index, -math.inf)
