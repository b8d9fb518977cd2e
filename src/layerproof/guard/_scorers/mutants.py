"""The score of mMutant (Wang et al., ICSE 2019)."""

from torch import Tensor

from layerproof.guard._probes import MutantProbes
from layerproof.guard._scorers.scorer import Scorer, log_odds


class Mutants(Scorer):
    """One less the label change rate, with one more vote that all classes share."""

    probes = MutantProbes
    bounded = True

    def log_odds(self, snapshots: Tensor, prediction: Tensor) -> Tensor:
        # The product is NaN for an input that is not finite, on which the mutants still vote.
        return log_odds(snapshots[0], prediction) + 0 * snapshots[-1].amax(1)
