"""`verify`: a query and a network in, a verdict out."""

import os
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any, Literal, TypeAlias, overload

from layerproof.devices import pick_device
from layerproof.errors import LayerproofError, QueryError
from layerproof.network import Network
from layerproof.parallel import cores
from layerproof.verify._batch import run_batch
from layerproof.verify._expand import expand
from layerproof.verify._query import Query, SchemaSource, as_schema, attach
from layerproof.verify._search import Settings, decide
from layerproof.verify._witness import Witness, WitnessCheck

NetworkSource: TypeAlias = Network | str | os.PathLike[str]
QuerySource: TypeAlias = Query | str | os.PathLike[str]

DEFAULT_TIMEOUT = 60.0
STRATEGIES = ("auto", "inputs", "neurons")


@dataclass(frozen=True)
class Stats:
    seconds: float
    cases: int = 0
    """The disjuncts that the query expanded to."""
    subproblems: int = 0
    linear_programs: int = 0


@dataclass(frozen=True)
class Result:
    status: Literal["sat", "unsat", "unknown", "timed-out"]
    witness: Witness | None
    """Present exactly when the status is sat."""
    stats: Stats
    reason: str = ""
    """Why there is no verdict."""
    notes: tuple[str, ...] = ()
    """Where the question that was answered differs from the one that was written."""


@overload
def verify(
    network: NetworkSource,
    query: QuerySource,
    timeout: float = ...,
    *,
    schema: SchemaSource = ...,
    workers: int | None = ...,
    **settings: Any,
) -> Result: ...
@overload
def verify(
    network: NetworkSource,
    query: Iterable[QuerySource],
    timeout: float = ...,
    *,
    schema: SchemaSource = ...,
    workers: int | None = ...,
    **settings: Any,
) -> list[Result]: ...
def verify(
    network: NetworkSource,
    query: QuerySource | Iterable[QuerySource],
    timeout: float = DEFAULT_TIMEOUT,
    *,
    schema: SchemaSource = None,
    workers: int | None = None,
    **settings: Any,
) -> Result | list[Result]:
    """Is there an input that satisfies the query? Several queries give a list of results.

    A query is a `Query`, a VNN-LIB file or an expression, and has `timeout` seconds to itself.
    The settings are `seed`, `attack`, `strategy`, `memory` and `device`. A list that proves slow
    is shared among `workers` processes, by default one for each core.
    """
    chosen, schema = as_settings(settings), as_schema(schema)
    check_timeout(timeout)
    if workers is not None and not (isinstance(workers, Integral) and workers >= 1):
        raise QueryError(f"workers must be a whole number, 1 or more, not {workers!r}")
    if isinstance(network, str | os.PathLike):
        network = Network.load(network)
    elif not isinstance(network, Network):
        raise QueryError(
            f"expected a Network or a path, not {type(network).__name__}; "
            "for a torch module, use Network.from_torch(module, example)"
        )
    if isinstance(query, Query | str | os.PathLike):
        return verify_one(network, as_query(query, network, schema), timeout, chosen)
    queries = [as_query(each, network, schema) for each in query]
    workers = (workers or cores()) if chosen.place(network).type == "cpu" else 1
    return run_batch(
        lambda at: verify_one(network, queries[at], timeout, chosen), len(queries), workers, timeout
    )


def as_query(
    source: QuerySource, network: Network, schema: SchemaSource = None, argmin: bool = False
) -> Query:
    """Text is an expression if it holds a comparison and names no file."""
    if isinstance(source, Query):
        return attach(source, as_schema(schema))
    if not isinstance(source, str | os.PathLike):
        raise QueryError(f"expected a Query, a path or an expression, not {type(source).__name__}")
    compares = isinstance(source, str) and re.search(r"[<>=≤≥≠]", source)
    if compares and not str(source).endswith(".vnnlib") and not os.path.isfile(source):  # noqa: PTH113
        return Query.parse(str(source), network, schema, argmin=argmin)
    return Query.load(source, schema)


def as_settings(given: dict[str, Any]) -> Settings:
    try:
        settings = Settings(**given)
    except TypeError:
        known = [field.name for field in fields(Settings)]
        unknown = ", ".join(sorted(given.keys() - known))
        raise QueryError(f"no setting {unknown}; there are {', '.join(known)}") from None
    if settings.strategy not in STRATEGIES:
        raise QueryError(f"no strategy {settings.strategy!r}; there are {', '.join(STRATEGIES)}")
    if settings.device is not None:
        try:
            pick_device(settings.device)
        except LayerproofError as error:
            raise QueryError(str(error)) from None
    return settings


def check_timeout(seconds: float) -> None:
    if not seconds >= 0:
        raise QueryError(f"a time limit must be zero or more seconds, not {seconds}")


def verify_one(network: Network, query: Query, timeout: float, settings: Settings) -> Result:
    start = time.monotonic()
    try:
        expansion = expand(query, network, start + timeout)
    except TimeoutError:
        reason = "the time ran out while the query was being expanded into cases"
        return Result("timed-out", None, Stats(time.monotonic() - start), reason)
    cases, integers, notes = expansion.cases, sorted(expansion.domain.whole), expansion.notes
    check = WitnessCheck(query, network, expansion)
    decision = decide(network, cases, integers, check, start + timeout, settings)
    witness = decision.witness if decision.status == "sat" else None
    if witness is not None and witness.rounded:
        notes += (
            f"{witness.inputs.dtype} has no value within the bounds of {len(witness.rounded)} of "
            "the inputs, so the witness has the nearest.",
        )
    seconds = time.monotonic() - start
    stats = Stats(seconds, len(cases), decision.subproblems, decision.linear_programs)
    return Result(decision.status, witness, stats, decision.reason, notes)
