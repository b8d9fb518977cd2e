"""The baseline that costs nothing."""

from torch import Tensor

from layerproof.guard._scorers.scorer import Scorer, log_odds


class TopSoftmax(Scorer):
    """The maximum softmax probability (Hendrycks and Gimpel 2017), as log-odds."""

    def log_odds(self, snapshots: Tensor, prediction: Tensor) -> Tensor:
        return log_odds(snapshots[-1], prediction)
