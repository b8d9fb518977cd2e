"""Refuse a model that one trace cannot stand for.

Python code takes the same path, with the same constants, whenever it is told the same things. It
can learn of the graph only through torch, which `watch` guards; of earlier calls only through the
module, which `state` compares; and of anything else only through the names that `reach` follows.
If it asks about its device or gradients, it is run again in each of the other `circumstances`.
"""

import gc
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from types import CodeType, FrameType

import numpy as np
import torch

from layerproof.errors import ModelError
from layerproof.graphs._graphs import Graphs
from layerproof.graphs._model import GraphModel
from layerproof.graphs._proof.circumstances import Circumstances, Topic
from layerproof.graphs._proof.known import is_library
from layerproof.graphs._proof.reach import check_reach
from layerproof.graphs._proof.sizes import SIZED
from layerproof.graphs._proof.state import STATEFUL, State, held, learned, remembered, state
from layerproof.graphs._proof.watch import EDGE_FEATURES, Watch

OFFERS = (("edge_attr",), ("edge_weight",), ("edge_attr", "edge_weight"))


def check_pure(model: GraphModel, graph: Graphs, any_edges: bool, ignores_edges: bool) -> None:
    """For any features on this graph, or with `any_edges` for every graph.

    Then no axis but that of the nodes or the edges may have as many rows as the graph has of them.
    With `ignores_edges`, offering it edge features must make no difference.
    """
    nodes, edges = len(graph.x), len(graph.edge_attr)
    least = {nodes: 1, edges: 0, nodes + edges: 1} if any_edges else {}
    offers = [(), (), *OFFERS * ignores_edges]
    tried = {Circumstances()}
    record, asked = _passes(model, graph, least, offers, Circumstances())
    while other := next((c for c in Circumstances.about(asked) if c not in tried), None):
        tried.add(other)
        try:
            theirs, more = _passes(model, graph, least, offers, other)
        except ModelError as error:
            raise ModelError(f"{other}, {error}") from error
        if theirs != record:
            raise ModelError(f"it computes something else {other}")
        asked |= more


def _passes(
    model: GraphModel,
    graph: Graphs,
    least: dict[int, int],
    offers: Sequence[tuple[str, ...]],
    circumstances: Circumstances,
) -> tuple[list[object], set[Topic]]:
    """The calls that every pass makes, and what the model asked about."""
    ran: set[CodeType] = set()
    with torch.inference_mode(False), torch.set_grad_enabled(circumstances.gradients):
        model = model.fresh()  # The first call counts too, since it could fill a cache.
        states, passes = [state(model.module)], []
        for roles in offers:
            graph = replace(graph, x=np.roll(graph.x, 1, 0))
            passes.append(_watched(model, graph, states[-1], least, ran, roles, circumstances))
            states.append(state(model.module))
    reached = check_reach([*states[0].items(), *states[-1].items()], ran)
    for roles, watch, before, after in zip(
        offers[1:], passes[1:], states[1:-1], states[2:], strict=True
    ):
        if path := learned(states[0], after) or remembered(before, after, watch.read):
            raise ModelError(f"{STATEFUL}, in {path}")
        if watch.record != passes[0].record:
            raise ModelError(EDGE_FEATURES if roles else f"{STATEFUL}, since its passes differ")
    asked = {topic for watch in passes for topic in watch.asked}
    if id(torch.is_grad_enabled) in reached:
        asked.add("gradients")
    return passes[0].record, asked


def _watched(
    model: GraphModel,
    graph: Graphs,
    found: State,
    least: dict[int, int],
    ran: set[CodeType],
    roles: tuple[str, ...],
    circumstances: Circumstances,
) -> Watch:
    given = model.tensors(graph)
    spare = torch.ones(len(graph.edge_attr), 1)
    watch = Watch(given, held(found), least, spare, circumstances)
    try:
        with watch, _noting(ran, watch):
            model.scores(*given, extra=dict.fromkeys(roles, spare), noted=watch.record)
    except ModelError as error:
        if not watch.faults:  # It runs on real sizes, so it failed on their stand-ins.
            raise ModelError(SIZED if least else str(error)) from error
    if watch.faults:
        raise ModelError(watch.faults[0])
    return watch


@contextmanager
def _noting(ran: set[CodeType], watch: Watch) -> Iterator[None]:
    """Adds the code that runs outside the libraries. Finalisers are kept from running meanwhile."""

    def called(frame: FrameType, *_: object) -> None:
        if not watch.busy and not is_library(frame.f_globals):
            ran.add(frame.f_code)

    tracer, collecting = sys.gettrace(), gc.isenabled()
    gc.disable()
    sys.settrace(called)
    try:
        yield
    finally:
        sys.settrace(tracer)
        if collecting:
            gc.enable()
