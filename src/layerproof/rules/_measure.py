"""What held-out rows say about rules."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from layerproof.rules._goal import Outputs
from layerproof.rules._rule import Rule
from layerproof.rules._search.task import matching
from layerproof.rules._table import Table
from layerproof.rules._tree import likely_bound

SURE = 0.9
"""A bound this high makes a rule likely, however common its conclusion is anyway."""
IN_USE = ("proved", "likely", "unknown")


def measured(rules: Sequence[Rule], table: Table, outputs: Outputs) -> dict[str, Any]:
    """The fields of a `Record`. A rule is likely if it clearly beats its conclusion's base rate."""
    if not len(table):
        return {"rules": tuple(rules)}
    conclusions = {rule.conclusion for rule in rules}
    having = {c: outputs.have(c, table.y, table.labels) for c in conclusions}
    found, (covered, proved) = [], np.zeros((2, len(table)), bool)
    for rule in rules:
        met, has = matching(table, rule.conditions), having[rule.conclusion]
        support, hits = int(met.sum()), int((met & has).sum())
        bound = likely_bound(hits, support, len(rules)) if support else None
        likely = rule.status == "unknown" and (bound or 0) > min(has.mean(), SURE)
        found.append(
            replace(
                rule,
                status="likely" if likely else rule.status,
                support=support,
                precision=hits / support if support else None,
                recall=hits / int(has.sum()) if has.any() else None,
                precision_bound=bound,
            )
        )
        covered |= met & (rule.status in IN_USE)
        proved |= met & (rule.status == "proved")
    shares = {"coverage": float(covered.mean()), "proved_coverage": float(proved.mean())}
    return {"rules": tuple(found), "held_out": len(table), **shares}
