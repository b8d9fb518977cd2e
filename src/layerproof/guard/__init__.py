"""Reject the inputs that are beyond a classifier's ability, with a guaranteed error rate."""

from layerproof.data import Progress
from layerproof.guard._assault import Evasion
from layerproof.guard._bulk import ScoreCounts, score_files
from layerproof.guard._compare import Comparison, compare
from layerproof.guard._evaluation import Evaluation
from layerproof.guard._examples import EXAMPLES, Example
from layerproof.guard._export import Agreement, DisagreementError, Exported
from layerproof.guard._guard import Guard
from layerproof.guard._monitor import Monitor, Window
from layerproof.guard._options import FitOptions
from layerproof.guard._record import Guarantee, Summary
from layerproof.guard._scores_file import write_scores
from layerproof.guard._study import Study
from layerproof.guard._suitability import Suitability
from layerproof.guard._survey import survey_layers
from layerproof.guard._threats import Threat
from layerproof.guard._verdict import Scored, Verdict

__all__ = [
    "EXAMPLES",
    "Agreement",
    "Comparison",
    "DisagreementError",
    "Evaluation",
    "Evasion",
    "Example",
    "Exported",
    "FitOptions",
    "Guarantee",
    "Guard",
    "Monitor",
    "Progress",
    "ScoreCounts",
    "Scored",
    "Study",
    "Suitability",
    "Summary",
    "Threat",
    "Verdict",
    "Window",
    "compare",
    "score_files",
    "survey_layers",
    "write_scores",
]
