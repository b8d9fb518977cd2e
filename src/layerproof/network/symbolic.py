"""The importer's parts, for a package that puts a `Network` together itself. This loads torch."""

from layerproof.network._builder import Value, at_node, build, derive, lift, rearranged, variable
from layerproof.network._operators import largest, minimum, smallest
from layerproof.network._torch import apply, check_result, trace
from layerproof.network._torch_rules import Call, operator_name
from layerproof.network._torch_watch import ESCAPES

__all__ = [
    "ESCAPES",
    "Call",
    "Value",
    "apply",
    "at_node",
    "build",
    "check_result",
    "derive",
    "largest",
    "lift",
    "minimum",
    "operator_name",
    "rearranged",
    "smallest",
    "trace",
    "variable",
]
