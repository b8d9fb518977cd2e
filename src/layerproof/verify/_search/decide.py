"""The search's one entry point."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from layerproof.network import Network
from layerproof.parallel import one_torch_thread
from layerproof.verify._formula import Box, Case
from layerproof.verify._search.context import Context, Found
from layerproof.verify._search.patterns import needs_negative_relu
from layerproof.verify._search.search import LARGE, Search
from layerproof.verify._search.settings import Clock, OutOfTime, Settings, Undecidable

AT_ONCE = 64
"""Boxes that each get a quick look before any gets a full search."""
MAX_CASES = 1024
"""In one search."""


@dataclass(frozen=True)
class Decision:
    status: Literal["sat", "unsat", "unknown", "timed-out"]
    witness: Any
    reason: str
    subproblems: int
    linear_programs: int


def decide(
    network: Network,
    cases: Sequence[Case],
    integers: Sequence[int],
    confirm: Callable[[NDArray[np.float64]], Any],
    deadline: float,
    settings: Settings,
) -> Decision:
    """sat only with a witness that `confirm` returned; unsat only if every part was certified."""
    device = settings.place(network)
    context = Context(network, integers, confirm, settings, device, Clock(deadline))
    boxes: dict[Box, list[Case]] = {}
    for case in itertools.filterfalse(needs_negative_relu, cases):
        boxes.setdefault(case.box, []).append(case)
    groups = [
        group[start : start + MAX_CASES]
        for group in boxes.values()
        for start in range(0, len(group), MAX_CASES)
    ]
    status: Literal["sat", "unsat", "unknown", "timed-out"]
    witness, reason = None, ""
    try:
        with _torch_for(network, device):
            for start in range(0, len(groups), AT_ONCE):
                _search(context, groups[start : start + AT_ONCE])
        status, reason = ("unknown", context.doubts[0]) if context.doubts else ("unsat", "")
    except Found as found:
        status, witness = "sat", found.args[0]
    except OutOfTime:
        status, reason = "timed-out", "the time limit was reached"
    except Undecidable as error:
        status, reason = "unknown", str(error)
    return Decision(status, witness, reason, context.subproblems, context.linear_programs)


@contextmanager
def _torch_for(network: Network, device: torch.device) -> Iterator[None]:
    """On a small network, threads spend longer waiting for each other than they save."""
    small = sum(layer.pre.size for layer in network.layers) <= LARGE
    with (
        one_torch_thread() if small else nullcontext(),
        torch.inference_mode(),
        torch.autocast(device.type, enabled=False),
    ):
        yield


def _search(context: Context, groups: Sequence[Sequence[Case]]) -> None:
    searches = []
    for cases in groups:
        context.clock.left()
        if len((search := Search(context, cases)).open):
            search.glance()
            searches.append(search)
    for search in searches:
        search.run()
