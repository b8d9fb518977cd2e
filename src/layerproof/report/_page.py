"""The layout that all pages share, and the one place where text becomes HTML."""

import os
from dataclasses import dataclass
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from layerproof import __version__
from layerproof.report import _words as words
from layerproof.store import atomic_write

TEMPLATES = Environment(
    loader=PackageLoader("layerproof.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters |= {
    "percent": words.percent,
    "at_least": words.at_least,
    "at_most": words.at_most,
    "rate": words.rate,
    "exact": words.exact,
    "counted": words.count,
    "listed": words.listed,
}


@dataclass(frozen=True)
class Part:
    """What a page says about one result."""

    conclusion: Markup
    evidence: Markup


def part(template: str, **context: Any) -> Part:
    """From a template with a macro for each field."""
    module: Any = TEMPLATES.get_template(template).make_module(context)
    return Part(module.conclusion(), module.evidence())


def page(title: str, kind: str, *parts: Part) -> str:
    """Every part's conclusion comes before any evidence."""
    layout = TEMPLATES.get_template("page.html")
    return words.showable(layout.render(title=title, kind=kind, parts=parts, version=__version__))


def write_page(path: str | os.PathLike[str], html: str) -> None:
    """Write a page whole or not at all."""
    with atomic_write(path) as file:
        file.write(html.encode("utf-8", "backslashreplace"))
