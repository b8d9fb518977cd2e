"""Read a page as a browser would, and check what every page must be."""

import re
from html.parser import HTMLParser

HOSTILE = (
    "<script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>',
    "</svg></style>&amp;",
    "$\\frac{1}{$ {{ 7*7 }}",
    "猫 γάτα قطة",
)
VOID = {"meta", "link", "img", "br"}
FORBIDDEN = {"script", "iframe", "object", "embed", "form", "base", "foreignobject"}


class Page(HTMLParser):
    """`text` is the whole body's, `conclusion` the first section's, and `drawn` that in SVG."""

    def __init__(self, html):
        super().__init__()
        self.elements, self._open, self._texts = [], [], []
        html.encode()
        self.feed(html)
        assert not self._open
        self.text = self._within(lambda tags: ("body", None) in tags)
        self.conclusion = self._within(lambda tags: ("section", "conclusion") in tags)
        self.drawn = self._within(lambda tags: any(tag == "svg" for tag, _ in tags))
        ids = [attributes["id"] for _, attributes in self.elements if "id" in attributes]
        assert len(ids) == len(set(ids))
        assert set(re.findall(r'(?:href="|url\()#([\w-]+)', html)) <= set(ids)
        assert not re.search(r"url\((?!#)|@import", html)
        assert not re.search(r"\b(None|nan|inf)\b(?! is)", self.text)
        policies = [at["content"] for at in self.find("meta") if "http-equiv" in at]
        assert policies[0].startswith("default-src 'none'")

    def find(self, tag, kind=None):
        return [
            attributes
            for name, attributes in self.elements
            if name == tag and (kind is None or kind in attributes.get("class", "").split())
        ]

    def handle_starttag(self, tag, attrs):
        attributes = dict(attrs)
        assert tag not in FORBIDDEN
        for name, value in attrs:
            assert not name.startswith("on")
            assert not name.endswith(("src", "href")) or value.startswith(("data:", "#"))
        self.elements.append((tag, attributes))
        if tag not in VOID:
            self._open.append((tag, attributes.get("class")))

    def handle_endtag(self, tag):
        assert self._open.pop()[0] == tag

    def handle_data(self, data):
        if self._open and self._open[-1][0] != "style":
            self._texts.append((tuple(self._open), data))

    def _within(self, wanted):
        return " ".join("".join(text for tags, text in self._texts if wanted(tags)).split())
