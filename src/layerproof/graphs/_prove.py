"""`prove_graph_property`: a property that the user writes, for every graph."""

import re
import time
from dataclasses import replace
from typing import Any

from layerproof.errors import LayerproofError
from layerproof.graphs._domain import Domain
from layerproof.graphs._logic import formula as logic
from layerproof.graphs._logic.language import QUANTIFIERS, parse
from layerproof.graphs._proof import Prover
from layerproof.graphs._property import GraphProperty
from layerproof.graphs._subject import Device, SchemaSource, open_subject

ASSUMED = (
    "With no schema and no graphs, a feature is taken to be in [0, 1], and to be 0 or 1 if the "
    "property only asks which of those it is."
)


def prove_graph_property(
    gnn: Any,
    text: str,
    graphs: Any = None,
    *,
    schema: SchemaSource = None,
    max_degree: int | None = None,
    max_nodes: int | None = None,
    directed: bool | None = None,
    timeout: float = 60.0,
    seed: int = 0,
    device: Device = None,
) -> GraphProperty:
    """The property as `proved`, `refuted`, `empty` or `unknown`.

    The features' names and ranges come from the schema, or else from the graphs. `device` is where
    the model is run on many graphs: by default CUDA, if there is one.
    """
    deadline = deadline_after(timeout)
    subject = open_subject(gnn, graphs, schema, device=device)
    domain, notes = limited(subject.domain, max_degree, max_nodes, directed), subject.notes
    if subject.graphs is None and not subject.declared:
        domain, notes = _assumed(text, domain), (*notes, ASSUMED)
    premise, claim = parse(text, domain)
    if logic.mentions(claim, logic.Class) and len(domain.head.names) == 1:
        notes += (f"The class is 1 where the output is above {domain.head.threshold:g}.",)
    prover = Prover(subject.model, domain, seed)
    data = prover.attack.evaluator(subject.graphs) if subject.graphs else None
    verdict = prover.prove(premise, claim, deadline, data, bounding=False)
    local = prover.prove_locally(premise, claim, deadline) if verdict.status == "unknown" else None
    return GraphProperty(
        premise,
        claim,
        verdict.status,
        verdict.domain,
        substructure=local,
        counterexample=verdict.counterexample,
        reason=verdict.reason,
        margin=verdict.margin,
        notes=notes,
    )


def deadline_after(seconds: float) -> float:
    if not seconds > 0:
        raise LayerproofError(f"a time limit must be more than zero seconds, not {seconds}")
    return time.monotonic() + seconds


def limited(domain: Domain, degree: int | None, nodes: int | None, directed: bool | None) -> Domain:
    for name, value, least in (("max_degree", degree, 0), ("max_nodes", nodes, 1)):
        if value is not None and not (least <= value <= 10**9 and value == int(value)):
            raise LayerproofError(
                f"{name} must be a whole number from {least} to 10^9, not {value}"
            )
    if nodes is not None and domain.head.task == "node":
        raise LayerproofError("max_nodes is for graph-level models; give max_degree")
    directed = domain.directed if directed is None else directed
    return replace(domain, max_degree=degree, max_nodes=nodes, directed=directed)


def _assumed(text: str, domain: Domain) -> Domain:
    """A lone feature takes the name that the property gives it."""
    tables = []
    for table, owners in ((domain.nodes, "self|neighbou?r|node"), (domain.edges, "edge")):
        names = set(re.findall(rf"\b(?:{owners})\.([^\W\d]\w*)", text)) - {*QUANTIFIERS, "x"}
        if len(table) == len(names) == 1:
            table = replace(table, columns=(replace(table.columns[0], name=names.pop()),))
        tables.append(table)

    def with_binary(chosen: set[tuple[bool, int]]) -> Domain:
        nodes, edges = (
            replace(
                t,
                columns=tuple(
                    replace(c, whole=(edge, at) in chosen) for at, c in enumerate(t.columns)
                ),
            )
            for edge, t in zip((False, True), tables, strict=True)
        )
        return replace(domain, nodes=nodes, edges=edges)

    every = {(bool(edge), at) for edge, table in enumerate(tables) for at in range(len(table))}
    tested: dict[bool, set[tuple[bool, int]]] = {False: set(), True: set()}
    for part in (part for side in parse(text, with_binary(every)) for part in logic.walk(side)):
        if isinstance(part, logic.Compare):
            reads = {(x.edge, x.column) for x in logic.walk(part) if isinstance(x, logic.Read)}
            asks = part.operator in ("=", "!=") and len(part.sum.terms) == 1
            tested[asks and -part.sum.constant / part.sum.terms[0][1] in (0, 1)] |= reads
    return with_binary(tested[True] - tested[False])
