"""Results as one self-contained HTML page: the conclusion in plain words, then the evidence."""

from layerproof.report._graphs import graphs_page
from layerproof.report._page import write_page

__all__ = ["graphs_page", "write_page"]
