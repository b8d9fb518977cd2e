"""PVscore, as in section 3.4 of DISSECTOR (Wang et al., ICSE 2020)."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor
from torch.nn import functional

from layerproof.errors import LayerproofError
from layerproof.guard._probes import LinearProbes
from layerproof.guard._recording import Recording
from layerproof.guard._scorers.scorer import Scorer, margins

if TYPE_CHECKING:
    from layerproof.guard._options import FitOptions


@dataclass(frozen=True)
class Growth:
    """The weight y of snapshot x = 1, 2, ...: the seven formulas of the paper's Table 1.

    | kind   | neither | alpha          | beta        | both                       |
    | linear | x       | alpha x + 1    |             |                            |
    | log    | ln x    | alpha ln x + 1 |             | alpha ln(beta x + 1) + 1   |
    | exp    | e^x     | alpha e^x + 1  | e^(beta x)  | alpha e^(beta x) + 1       |
    """

    kind: str = "linear"
    alpha: float | None = None
    beta: float | None = None

    def __post_init__(self) -> None:
        if self.kind not in ("linear", "log", "exp"):
            raise LayerproofError(f"--growth is linear, log or exp, not {self.kind!r}")
        if not all(0 < value < 1e300 for value in (self.alpha, self.beta) if value is not None):
            raise LayerproofError("--alpha and --beta must be finite and above 0")
        if self.beta and self.kind != "exp" and not (self.kind == "log" and self.alpha):
            raise LayerproofError("--beta goes with --growth exp, or with --growth log and --alpha")

    def log_weights(self, count: int) -> Tensor:
        """ln y for each snapshot, normalised. In logs, e^(100 x) does not overflow."""
        x = torch.arange(1, count + 1, dtype=torch.float64)
        if self.kind == "exp":
            logs = (self.beta or 1) * x
        elif self.kind == "log":
            logs = ((self.beta * x).log1p() if self.beta else x.log()).log()
        else:
            logs = x.log()
        if self.alpha:
            logs = torch.logaddexp(logs + math.log(self.alpha), torch.zeros_like(logs))
        return logs.log_softmax(0)


class Dissector(Scorer):
    """The weighted mean of each snapshot's SVscore, the model's own output being the last.

    Both of the paper's cases of SVscore are p / (p + the best rival's p) = sigmoid(margin).
    """

    probes = LinearProbes
    depths = (1.0, 4 / 6, 2 / 6, 5 / 6, 3 / 6, 1 / 6)
    bounded = True
    takes_maxima = True
    log_weights: Tensor

    @classmethod
    def fixed(cls, training: Recording, options: "FitOptions") -> Self:
        growth = Growth(options.growth or "linear", options.alpha, options.beta)
        return cls(log_weights=growth.log_weights(len(training.observer.pools) + 1))

    def log_odds(self, snapshots: Tensor, prediction: Tensor) -> Tensor:
        # 1 - PVscore is the same mean over sigmoid(-margin), so neither side cancels.
        margin = margins(snapshots, prediction).double()
        sides = functional.logsigmoid(torch.stack([margin, -margin])) + self.log_weights[:, None]
        totals = sides.logsumexp(1)
        return totals[0] - totals[1]
