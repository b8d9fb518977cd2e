"""A matplotlib drawing as SVG that can stand inside a page, with its text kept as text."""

import io
import re
import threading
import warnings
from collections.abc import Callable
from xml.etree import ElementTree

from markupsafe import Markup
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

INK, SOFT, LINE = "#1b2430", "#55606e", "#dde2e8"
SIZE = 5.0, 3.3
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "layerproof",
    "text.parse_math": False,
    "text.color": INK,
    "font.size": 9.5,
    "axes.edgecolor": SOFT,
    "axes.labelcolor": SOFT,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.color": LINE,
    "xtick.color": SOFT,
    "ytick.color": SOFT,
    "ytick.major.size": 0,
    "lines.linewidth": 2,
}
SETTINGS = threading.Lock()
"""matplotlib's settings are global, and are put back after each drawing."""


def chart(name: str, description: str, draw: Callable[[Axes], None]) -> Markup:
    """`name` keeps its ids apart from those of the page's other charts."""
    file = io.BytesIO()
    with SETTINGS, style.context(["default", STYLE]), warnings.catch_warnings():
        # The browser's fonts draw the text, and matplotlib's only measure it.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(SIZE, layout="constrained")
        draw(figure.subplots())
        figure.savefig(file, format="svg", transparent=True)
    root = ElementTree.fromstring(file.getvalue())
    root.attrib = {"viewBox": root.attrib["viewBox"], "class": "chart", "role": "img"}
    root.set("aria-label", description)
    _localise(root, name)
    return Markup(ElementTree.tostring(root, encoding="unicode"))


def _localise(element: ElementTree.Element, name: str) -> None:
    """Drop namespaces, metadata and styles, which would apply to the whole page."""
    element.tag = element.tag.rpartition("}")[2]
    attributes = {key.rpartition("}")[2]: value for key, value in element.attrib.items()}
    for key in attributes.keys() & {"id", "href", "clip-path"}:
        attributes[key] = re.sub(r"^(url\(#|#)?", rf"\g<0>{name}-", attributes[key])
    element.attrib = attributes
    element[:] = [child for child in element if not child.tag.endswith(("}metadata", "}style"))]
    for child in element:
        _localise(child, name)
