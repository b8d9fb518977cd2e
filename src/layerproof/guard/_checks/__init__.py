"""Checks beside the score, each of which may reject an input for a reason of its own."""

from layerproof.guard._checks.attacked import Attacked
from layerproof.guard._checks.check import FALSE_ALARMS, Check
from layerproof.guard._checks.unfamiliar import Unfamiliar

CHECKS: dict[str, type[Check]] = {check.reason: check for check in (Unfamiliar, Attacked)}

__all__ = ["CHECKS", "FALSE_ALARMS", "Attacked", "Check", "Unfamiliar"]
