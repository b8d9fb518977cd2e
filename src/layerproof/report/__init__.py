"""Results as one self-contained HTML page: the conclusion in plain words, then the evidence."""

from layerproof.report._combined import combined_page
from layerproof.report._comparison import comparison_page
from layerproof.report._explanation import explanation_page
from layerproof.report._graphs import graphs_page
from layerproof.report._guard import guard_page
from layerproof.report._page import write_page
from layerproof.report._rules import rules_page

__all__ = [
    "combined_page",
    "comparison_page",
    "explanation_page",
    "graphs_page",
    "guard_page",
    "rules_page",
    "write_page",
]
