"""`GraphProperties`: a model's properties in order, and their file."""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, overload

import numpy as np
from pydantic import BaseModel, ValidationError

from layerproof.errors import StoreError
from layerproof.graphs._domain import Domain
from layerproof.graphs._draw import draw
from layerproof.graphs._graphs import Array
from layerproof.graphs._logic.evaluate import Evaluator
from layerproof.graphs._logic.language import parse
from layerproof.graphs._proof import Counterexample, Structure
from layerproof.graphs._property import Evidence, GraphProperty, Status, fitted
from layerproof.graphs._signature import Signature
from layerproof.graphs._subject import torch_model
from layerproof.models import TorchModel
from layerproof.store import atomic_write
from layerproof.verify import QueryError

FORMAT, VERSION = "layerproof.graph-properties", 1


@dataclass(frozen=True)
class Agreement:
    """The properties as a classifier of held-out instances: the first match decides."""

    instances: int
    coverage: float
    agreement: float
    """With the model. An instance that nothing matches counts as a disagreement."""
    majority: float | None
    """The share of the model's commonest class. None for a regression."""


@dataclass(frozen=True, repr=False)
class GraphProperties(Sequence[GraphProperty]):
    """The most trustworthy come first."""

    items: tuple[GraphProperty, ...]
    domain: Domain
    model: str
    fingerprint: str
    held_out: Agreement | None = None
    notes: tuple[str, ...] = ()
    signature: Signature | None = None

    @overload
    def __getitem__(self, key: int) -> GraphProperty: ...
    @overload
    def __getitem__(self, key: slice) -> Sequence[GraphProperty]: ...
    def __getitem__(self, key: int | slice) -> GraphProperty | Sequence[GraphProperty]:
        return self.items[key]

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[GraphProperty]:
        return iter(self.items)

    def match(self, graphs: Any) -> Array:
        """For each node, or each graph, the position of the first property that applies, or -1."""
        run = Evaluator(fitted(graphs, self.domain), self.domain.head)
        first = np.full(len(run.owners), -1)
        for at, found in reversed(list(enumerate(self))):
            first[found.applies(run)] = at
        return first

    def table(self, graphs: Any) -> list[dict[str, int | str | None]]:
        """`match` as rows. Instances count from 0 and properties from 1, as they are shown."""
        graphs = fitted(graphs, self.domain)
        columns = {"id": np.arange(len(graphs))}
        if self.domain.head.task == "node":
            every = np.arange(len(graphs.x))
            columns = {
                "id": every,
                "graph": graphs.batch,
                "node": every - graphs.starts[graphs.batch],
            }
        found: list[tuple[int | str | None, ...]]
        found = [*((at, p.status, p.conclusion) for at, p in enumerate(self, 1)), (None,) * 3]
        places = np.column_stack(list(columns.values())).tolist()
        keys = [*columns, "property", "status", "conclusion"]
        return [
            dict(zip(keys, (*place, *found[first]), strict=True))
            for place, first in zip(places, self.match(graphs), strict=True)
        ]

    def draw(self) -> str:
        """Each as a small graph, in one SVG image."""
        return draw(self)

    def to_json(self) -> str:
        record = _File(
            model=self.model,
            fingerprint=self.fingerprint,
            signature=self.signature,
            properties=[_Entry.of(found) for found in self],
            held_out=self.held_out,
            notes=self.notes,
            domain=self.domain,
        )
        record.checksum = _digest(record.model_dump_json())
        return record.model_dump_json(indent=1)

    def save(self, path: str | os.PathLike[str]) -> None:
        with atomic_write(path) as file:
            file.write(self.to_json().encode() + b"\n")

    @staticmethod
    def load(path: str | os.PathLike[str], model: Any = None) -> "GraphProperties":
        """Given the model, it refuses properties of any other."""
        try:
            text = Path(path).read_text(encoding="utf-8-sig")
            if (version := _Header.model_validate_json(text).version) != VERSION:
                raise StoreError(
                    f"{path}: has format version {version}, and this release reads version "
                    f"{VERSION}; upgrade layerproof"
                )
            record = _File.model_validate_json(text)
            if record.checksum != _digest(text):
                raise StoreError(f"{path}: damaged or edited, since its checksum does not match")
            items = tuple(entry.restored(record.domain) for entry in record.properties)
        except OSError as error:
            raise StoreError(f"{path}: cannot be read ({error.strerror})") from error
        except (ValidationError, UnicodeError, QueryError) as error:
            raise StoreError(f"{path}: not a file of graph properties, or damaged") from error
        if model is not None:
            record.check(torch_model(model), path)
        kept = ("domain", "model", "fingerprint", "held_out", "notes", "signature")
        return GraphProperties(items, **{name: getattr(record, name) for name in kept})

    def __str__(self) -> str:
        return "\n".join(f"{found.status}: {found}" for found in self)

    def __repr__(self) -> str:
        return f"<GraphProperties of {self.model}: {len(self)}>"


class _Entry(BaseModel, extra="forbid"):
    formula: str
    conclusion: int | str
    status: Status
    directed: bool
    max_degree: int | None
    max_nodes: int | None
    margin: float
    evidence: Evidence | None
    substructure: Structure | None
    counterexample: Counterexample | None
    reason: str
    notes: tuple[str, ...]

    @staticmethod
    def of(found: GraphProperty) -> "_Entry":
        limits = {name: getattr(found.domain, name) for name in _LIMITS}
        own = {name: getattr(found, name) for name in (*_KEPT, "conclusion")}
        return _Entry(formula=str(found), **limits, **own)

    def restored(self, shared: Domain) -> GraphProperty:
        domain = replace(shared, **{name: getattr(self, name) for name in _LIMITS})
        own = {name: getattr(self, name) for name in _KEPT}
        return GraphProperty(*parse(self.formula, domain), domain=domain, **own)


_LIMITS = ("directed", "max_degree", "max_nodes")
_KEPT = ("status", "margin", "evidence", "substructure", "counterexample", "reason", "notes")


class _Header(BaseModel):
    format: Literal["layerproof.graph-properties"]
    version: int


class _File(BaseModel, extra="forbid"):
    format: str = FORMAT
    version: int = VERSION
    model: str
    fingerprint: str
    properties: list[_Entry]
    held_out: Agreement | None
    notes: tuple[str, ...]
    domain: Domain
    signature: Signature | None
    checksum: str = ""

    def check(self, model: TorchModel, path: str | os.PathLike[str]) -> None:
        if model.fingerprint() != self.fingerprint:
            raise StoreError(f"{path}: is for other weights than these; infer the properties again")
        if self.signature and not self.signature.fits(model):
            raise StoreError(
                f"{path}: is for a model that gives other outputs with the same weights; infer "
                "the properties again"
            )


def _digest(text: str) -> str:
    """So that an edited formula cannot keep its status.

    It is of the values that the file has, so it outlasts a new field with a default, and a change
    in how numbers are spelled.
    """
    values = json.loads(text, parse_int=float) | {"checksum": ""}
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()
