"""The page that sets several guarded models side by side."""

from layerproof.guard import Comparison
from layerproof.report._page import page, part


def comparison_page(comparison: Comparison, title: str) -> str:
    """What `compare` found."""
    candidates, merits = comparison.candidates, _merits(comparison)
    best = max(merits, default=0)
    content = part(
        "comparison.html",
        candidates=candidates,
        common=comparison.common_coverage,
        leaders=[each for each, merit in zip(candidates, merits, strict=True) if merit == best > 0],
        labelled=[each for each in candidates if each.labelled],
        deployed=[each for each in candidates if each.deployment],
        estimated=all(
            each.deployment and each.deployment.estimated_accuracy is not None
            for each in candidates
        ),
    )
    return page(title, "comparison of guarded models", content)


def _merits(comparison: Comparison) -> list[float]:
    merits = []
    for each in comparison.candidates:
        if each.labelled:
            merits.append(each.labelled.accuracy_at_common_coverage or 0)
        else:
            own = each.deployment
            merits.append(own.accepted * (own.estimated_accuracy_in_use or 0) if own else 0)
    return merits
