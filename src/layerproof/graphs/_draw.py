"""Properties as small graphs, in SVG. What must be absent is dashed and red."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from html import escape
from typing import TYPE_CHECKING

import numpy as np

from layerproof.graphs._domain import Domain
from layerproof.graphs._logic import formula as logic
from layerproof.graphs._logic.formula import GRAPH, SELF, Formula
from layerproof.graphs._logic.text import write

if TYPE_CHECKING:
    from layerproof.graphs._property import GraphProperty

WIDTH, LINE, COLUMNS, RADIUS, STEP, ROW = 760, 16, 100, 9, 190, 64
STYLE = (
    "text{font:12px sans-serif;fill:#222}circle,line{stroke:#333;stroke-width:1.4;fill:#fff}"
    ".absent{stroke:#c0392b;stroke-dasharray:4 3}.target{fill:#f4c542}"
)
ARROW = (
    '<marker id="arrow" refX="8" refY="3" markerWidth="8" markerHeight="6" orient="auto">'
    '<path d="M0 0L8 3L0 6z" fill="#333"/></marker>'
)


@dataclass
class _Node:
    x: float
    y: float
    absent: bool
    lines: list[str] = field(default_factory=list)


class _Sketch:
    """A tree that grows to the right, with each pattern as a ring."""

    def __init__(self, premise: Formula, domain: Domain) -> None:
        self.domain, self.rows = domain, 0.0
        self.nodes: list[_Node] = []
        self.edges: list[tuple[_Node, _Node, bool, bool]] = []
        """Each with whether it has an arrow, and whether it must be absent."""
        rooted = domain.head.task == "node"
        self.target = self._node(0, False) if rooted else None
        self._add(premise, self.target, SELF if rooted else GRAPH, int(rooted), False)
        self.rows = max(self.rows, float(rooted))

    def _node(self, depth: float, absent: bool, down: float = 0) -> _Node:
        self.nodes.append(_Node(60 + STEP * depth, 16 + ROW * (self.rows + down), absent))
        return self.nodes[-1]

    def _add(self, formula: Formula, at: _Node | None, name: str, depth: int, absent: bool) -> None:
        for part in logic.conjuncts(formula):
            if isinstance(part, logic.Count) and part.at == name and part.body != logic.TRUE:
                none = part.most and not part.bound
                number = (
                    "none" if none else f"{'at most' if part.most else 'at least'} {part.bound}"
                )
                self._branch(
                    part.body, at, name, depth, absent or none, [number] * (number != "at least 1")
                )
            elif isinstance(part, logic.Compare) and not at:
                for term, _ in part.sum.terms:
                    if isinstance(term, logic.Total) and not isinstance(term.body, logic.Sum):
                        self._branch(term.body, at, name, depth, absent, ["counted"])
            elif isinstance(part, logic.Match):
                self._ring(part, depth, absent or part.negated)
            elif at:
                at.lines += self._label(part, name)

    def _branch(
        self, body: Formula, at: _Node | None, name: str, depth: int, absent: bool, lines: list[str]
    ) -> None:
        node, before = self._node(depth, absent), self.rows
        node.lines += lines
        self.edges += [(node, at, True, absent)] if at else []
        self._add(body, node, logic.bound_by(name)[0], depth + 1, absent)
        self.rows = max(self.rows, before + max(1, (len(node.lines) + 2) * LINE / ROW))

    def _ring(self, match: logic.Match, depth: int, absent: bool) -> None:
        ring = {}
        for at, name in enumerate(_depth_first(match, match.names[0], [])):
            angle = 2 * math.pi * at / len(match.names)
            across, down = 0.5 - 0.45 * math.cos(angle), 0.9 + 0.9 * math.sin(angle)
            own = [part for part in logic.conjuncts(match.body) if logic.free(part) == {name}]
            lines = [line for part in own for line in self._label(part, name)]
            if name == SELF and self.target:
                ring[name] = self.target
                if not self.edges:
                    self.target.y += ROW * down
                # What a missing pattern asks of the target is not asked of it by the premise.
                lines = [] if absent else lines
            else:
                ring[name] = self._node(depth - bool(self.target) * 0.5 + across, absent, down)
            ring[name].lines += lines
        self.edges += [
            (ring[link.source], ring[link.target], not link.both, absent) for link in match.links
        ]
        self.rows += 2.7

    def _label(self, formula: Formula, name: str) -> list[str]:
        return textwrap.wrap(write(formula, self.domain, name).replace(f"{name}.", ""), 28)

    def elements(self) -> Iterator[str]:
        for source, target, arrow, absent in self.edges:
            start, stop = np.array([source.x, source.y]), np.array([target.x, target.y])
            stop -= RADIUS * (stop - start) / max(RADIUS, float(np.linalg.norm(stop - start)))
            ends = 'x1="{:.0f}" y1="{:.0f}" x2="{:.0f}" y2="{:.0f}"'.format(*start, *stop)
            style = ' class="absent"' * absent + ' marker-end="url(#arrow)"' * arrow
            yield f"<line {ends}{style}/>"
        for node in self.nodes:
            kind = "target" if node is self.target else "absent" * node.absent
            yield f'<circle cx="{node.x:.0f}" cy="{node.y:.0f}" r="{RADIUS}" class="{kind}"/>'
            for at, line in enumerate(node.lines):
                yield _text(node.x, node.y + RADIUS + 14 + at * LINE, line, ' text-anchor="middle"')


def draw(properties: Sequence["GraphProperty"]) -> str:
    parts, top, width = [], 0.0, WIDTH
    for found in properties:
        title, sketch = (
            textwrap.wrap(f"{found.status}: {found}", COLUMNS),
            _Sketch(found.premise, found.domain),
        )
        parts += [_text(10, top + LINE * at, line) for at, line in enumerate(title, 1)]
        top += LINE * len(title) + 10
        parts.append(f'<g transform="translate(30 {top:.0f})">{"".join(sketch.elements())}</g>')
        bottoms = (node.y + 2 * RADIUS + LINE * len(node.lines) for node in sketch.nodes)
        top += max(bottoms, default=0) + 2 * LINE
        width = max([width, *(int(node.x) + STEP for node in sketch.nodes)])
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{top + LINE:.0f}">'
        f'<style>{STYLE}</style><defs>{ARROW}</defs><rect width="100%" height="100%" fill="#fff"/>'
        f"{''.join(parts)}</svg>"
    )


def _depth_first(match: logic.Match, name: str, seen: list[str]) -> list[str]:
    """The order around a ring in which few edges cross."""
    seen.append(name)
    for ends in ((link.source, link.target) for link in match.links):
        for other in ends if name in ends else ():
            if other not in seen:
                _depth_first(match, other, seen)
    return seen


def _text(x: float, y: float, text: str, more: str = "") -> str:
    printable = "".join(character if character.isprintable() else " " for character in text)
    return f'<text x="{x:.0f}" y="{y:.0f}"{more}>{escape(printable)}</text>'
