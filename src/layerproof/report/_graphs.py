"""The page for graph properties. It only reads their records, so it needs no graph library."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING
from xml.etree import ElementTree

from layerproof.report._diagram import Diagram, diagram
from layerproof.report._page import page, part
from layerproof.report._words import listed

if TYPE_CHECKING:
    from layerproof.graphs import Counterexample, Domain, GraphProperty

FEW_FEATURES = 4
HALF_CHARACTER, BORDER = 3.6, 14


@dataclass(frozen=True)
class Sketch:
    """A premise as `GraphProperty.draw` has it, without the caption."""

    shapes: list[tuple[str, dict[str, str], str]]
    """Each one's tag, attributes and text."""
    left: float
    top: float
    width: float
    height: float


@dataclass(frozen=True)
class Failure:
    """A counterexample, with nodes and edges grouped by their features."""

    diagram: Diagram
    nodes: list[tuple[str, str]]
    edges: list[tuple[str, str]]
    outputs: str


@dataclass(frozen=True)
class Card:
    found: "GraphProperty"
    class_name: str
    sketch: Sketch | None
    substructure: Diagram | None
    failure: Failure | None


def graphs_page(properties: "Sequence[GraphProperty] | GraphProperty", title: str) -> str:
    """What `infer_graph_properties` found, or the one property of `prove_graph_property`."""
    items = list(properties) if isinstance(properties, Sequence) else [properties]
    notes = [*getattr(properties, "notes", ()), *(note for each in items for note in each.notes)]
    content = part(
        "graphs.html",
        cards=list(map(_card, items)),
        statuses=Counter(found.status for found in items),
        domain=getattr(properties, "domain", items[0].domain if items else None),
        held_out=getattr(properties, "held_out", None),
        notes=list(dict.fromkeys(notes)),
    )
    return page(title, "graph properties", content)


def _card(found: "GraphProperty") -> Card:
    head, local, witness = found.domain.head, found.substructure, found.counterexample
    named = len(head.names) > 1 and head.names[0] != "y[0]"
    target = 0 if head.task == "node" else None
    return Card(
        found,
        head.names[found.conclusion] if named and isinstance(found.conclusion, int) else "",
        _sketch(found),
        diagram([0] * local.nodes, local.edges, target) if local else None,
        _failure(witness, found.domain) if witness else None,
    )


def _sketch(found: "GraphProperty") -> Sketch | None:
    drawn = ElementTree.fromstring(found.draw()).findall("{*}g/*")
    shapes = [(each.tag.rpartition("}")[2], each.attrib, each.text or "") for each in drawn]
    spots = [
        (float(at.get("x") or at["cx"]), float(at.get("y") or at["cy"]), len(text) * HALF_CHARACTER)
        for tag, at, text in shapes
        if tag != "line"
    ]
    if not spots:
        return None
    left = min(x - half for x, _, half in spots) - BORDER
    right = max(x + half for x, _, half in spots) + BORDER
    top, bottom = min(y for _, y, _ in spots) - BORDER, max(y for _, y, _ in spots) + BORDER
    return Sketch(shapes, round(left), top, round(right - left), bottom - top)


def _failure(witness: "Counterexample", domain: "Domain") -> Failure:
    nodes = _alike(witness.x)
    edges = _alike(witness.edge_attr if witness.edge_features else [()] * len(witness.edges))
    kinds = {row: at for at, row in enumerate(nodes)}
    outputs = zip(domain.head.names, witness.outputs, strict=True)
    return Failure(
        diagram([kinds[row] for row in witness.x], witness.edges, witness.node),
        [(listed(places), _features(row, domain, False)) for row, places in nodes.items()],
        [
            (_edges([witness.edges[at] for at in places]), _features(row, domain, True))
            for row, places in edges.items()
        ],
        listed(f"{name} = {value + 0.0:.7g}" for name, value in outputs),
    )


def _alike(rows: Sequence[tuple[float, ...]]) -> dict[tuple[float, ...], list[int]]:
    places: dict[tuple[float, ...], list[int]] = {}
    for at, row in enumerate(rows):
        places.setdefault(row, []).append(at)
    return places


def _features(row: tuple[float, ...], domain: "Domain", edge: bool) -> str:
    pairs = zip(domain.table(edge).columns, row, strict=False)
    texts = [
        f"{c.name} = {value + 0.0:.9g}" for c, value in pairs if value or len(row) <= FEW_FEATURES
    ]
    rest = "" if len(texts) == len(row) else "; the others 0" if texts else "all 0"
    return listed(texts) + rest


def _edges(edges: Sequence[tuple[int, int]]) -> str:
    from layerproof.graphs import spell_edges  # Needs the graphs extra.

    return listed(list(spell_edges(edges, "↔", "→")), 24)
