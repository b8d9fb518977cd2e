"""One page for a model's guard and its rules."""

from collections.abc import Sequence

from layerproof.guard import Evaluation, Example, Guard
from layerproof.report._guard import guard_part
from layerproof.report._page import page
from layerproof.report._rules import rules_part
from layerproof.rules import Rules


def combined_page(
    guard: Guard, evaluation: Evaluation, examples: Sequence[Example], rules: Rules, title: str
) -> str:
    """`guard_page` and `rules_page` together, with both conclusions first."""
    parts = guard_part(guard, evaluation, examples), rules_part(rules)
    return page(title, "guard and rules", *parts)
