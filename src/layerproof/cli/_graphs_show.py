"""Graph properties for a terminal, and as JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from layerproof.cli._terminal import percent, say

if TYPE_CHECKING:
    from layerproof.graphs import Counterexample, Domain, GraphProperties, GraphProperty

SHOWN = 12
"""Nodes, edges or features of a counterexample."""


def properties(found: "GraphProperties") -> None:
    task = found.domain.head.task
    for number, each in enumerate(found, 1):
        say(f"{number:2}. {each.status}: {each}{_class_name(each)}")
        say(*(f"    {line}" for line in _known(each, brief=True)))
    if not found:
        say("No property was found: no simple condition predicts the model on these graphs.")
    say("", f"Nodes: {found.domain.nodes}")
    if len(found.domain.edges):
        say(f"Edges: {found.domain.edges}")
    if held := found.held_out:
        against = (
            "" if held.majority is None else f" (its commonest class: {percent(held.majority)})"
        )
        say(
            f"Of {held.instances:,} held-out {task}s, {percent(held.coverage)} match a property, "
            f"and {percent(held.agreement)} one that the model bears out{against}."
        )
    say(*found.notes)


def verdict(found: "GraphProperty") -> None:
    say(found.status, f"{found}{_class_name(found)}", f"Domain: {found.domain}")
    say(*_known(found, brief=False), *found.notes)


def record(found: "GraphProperty") -> dict[str, Any]:
    witness = found.counterexample
    return {
        "status": found.status,
        "formula": str(found),
        "conclusion": found.conclusion,
        "domain": asdict(found.domain),
        "margin": found.margin,
        "counterexample": witness and {
            "x": witness.x,
            "edge_index": [[edge[end] for edge in witness.edges] for end in (0, 1)],
            "edge_attr": witness.edge_attr if witness.edge_features else None,
            "node": witness.node,
            "outputs": witness.outputs,
        },
        "substructure": found.substructure and asdict(found.substructure),
        "reason": found.reason,
        "notes": found.notes,
    }  # fmt: skip


def _class_name(found: "GraphProperty") -> str:
    names = found.domain.head.names
    named = len(names) > 1 and names[0] != "y[0]"
    return f" ({names[found.conclusion]})" if named and isinstance(found.conclusion, int) else ""


def _known(found: "GraphProperty", brief: bool) -> Iterator[str]:
    if found.status == "proved" and brief:
        yield f"For all {found.domain.summary}."
    if found.substructure:
        edges = _edges(found.substructure.edges) or "no edges"
        nodes = _count(found.substructure.nodes, "node")
        yield f"Proved on the substructure alone: {nodes}, {edges}."
    if seen := found.evidence:
        bound = "" if seen.bound is None else f", at least {percent(seen.bound)} over graphs"
        yield (
            f"Held out: coverage {percent(seen.coverage)}, precision {percent(seen.precision)} "
            f"({seen.hits:,} of {seen.matches:,}{bound})."
        )
    if found.reason and not (brief and seen and seen.hits < seen.matches):
        yield f"Not proved for all graphs: {found.reason}."
    if found.counterexample and (found.status == "refuted" or not brief):
        yield from _counterexample(found.counterexample, found.domain)


def _counterexample(witness: "Counterexample", domain: "Domain") -> Iterator[str]:
    where = "" if witness.node is None else f" at node {witness.node}"
    outputs = _listed(
        [f"{n} = {y:.7g}" for n, y in zip(domain.head.names, witness.outputs, strict=True)]
    )
    size = f"{_count(len(witness.x), 'node')} and {_count(len(witness.edges), 'edge')}"
    yield f"Fails{where} on a graph of {size}, where {outputs}:"
    for edge, rows in ((False, witness.x), (True, witness.edge_attr)):
        alike: dict[tuple[float, ...], list[int]] = {}
        for at, row in enumerate(rows):
            alike.setdefault(row, []).append(at)
        columns = domain.table(edge).columns
        for row, places in list(alike.items())[:SHOWN]:
            pairs = zip(columns, row, strict=True)
            values = _listed([f"{c.name} = {x:.9g}" for c, x in pairs if x or len(row) <= 4])
            items = (
                _edges([witness.edges[at] for at in places])
                if edge
                else _listed(list(map(str, places)))
            )
            yield f"  {'edges' if edge else 'nodes'} {items}{': ' * bool(values)}{values}"
        if len(alike) > SHOWN:
            yield f"  and {len(alike) - SHOWN} more; --json has them all"


def _edges(edges: Sequence[tuple[int, int]]) -> str:
    from layerproof.graphs import spell_edges  # Needs the graphs extra.

    return _listed(list(spell_edges(edges, " -- ", " -> ")))


def _listed(items: list[str]) -> str:
    return ", ".join(items[:SHOWN]) + f" and {len(items) - SHOWN} more" * (len(items) > SHOWN)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
