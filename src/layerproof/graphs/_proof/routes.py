"""Operators on `edge_index` or `batch`, which may route rows but never be computed with."""

from dataclasses import dataclass, replace
from typing import Any

import torch

from layerproof.errors import ModelError
from layerproof.graphs._proof.program import Step
from layerproof.graphs._proof.rows import (
    POOLS,
    RESHAPES,
    Looped,
    Sizes,
    argument,
    aten,
    filled,
    gathered,
    operation,
)
from layerproof.network.symbolic import Call, operator_name

SCATTERS = ("scatter_add", "scatter_reduce", "index_add", "index_reduce")
COPIES = (*RESHAPES, "expand", "clone", "alias", "detach", "_to_copy")
ENDS = ("source", "target")


@dataclass(frozen=True)
class Index:
    role: str
    """`pairs` is edge_index, `source` and `target` its rows, and `every` counts the nodes."""
    looped: bool = False


def with_batch(call: Call) -> Call:
    """A zero for each node is the batch of one graph, wherever the model uses it as one."""
    name, args = operator_name(call.target), list(call.args)
    at = 2 if name in SCATTERS else 0
    if (name in SCATTERS or (name == "max" and len(args) == 1)) and _is_zeros(args[at]):
        args[at] = Index("batch")
        return replace(call, args=tuple(args))
    return call


def _is_zeros(step: Any) -> bool:
    while isinstance(step, Step) and step.call and operator_name(step.call.target) in COPIES:
        step = step.call.args[0]
    return isinstance(step, Step) and step.level == "node" and filled(step, 0)


def route(call: Call, given: Any, result: Any, sizes: Sizes) -> Any:
    name, first = operator_name(call.target), call.args[0]
    found: object = None
    if name in SCATTERS:
        found = _aggregated(call, given)
    elif name in ("index", "index_select") and isinstance(first, Step):
        found = _lifted(call, given, result)
    elif name == "max" and list(call.args) == [Index("batch")]:
        found = torch.tensor(0)  # A property is about one graph at a time.
    elif name in ("cat", "stack"):
        if (
            name == "stack"
            and list(first) == [Index("every")] * 2
            and result.shape == (2, sizes.node)
        ):
            found = Index("every")
        elif name == "cat" and list(first) == [Index("pairs"), Index("every")] and len(result) == 2:
            found = Index("pairs", looped=True)
    elif (
        isinstance(first, Index)
        and sum(isinstance(leaf, Index | Step | Looped) for leaf in call.leaves) == 1
    ):
        found = _reshaped(call, given[0], result)
    if found is None:
        raise ModelError(
            f"its operator {name} uses the edges other than to send messages from source to "
            "target, as GCN's normalisation by degrees does"
        )
    return found


def _reshaped(call: Call, given: Any, result: Any) -> Index | list[Index] | None:
    name, index = operator_name(call.target), call.args[0]
    if name in ("clone", "alias", "detach", "_to_copy"):
        return index if result.dtype == torch.int64 else None
    if name == "slice":
        whole = not argument(call, "start") and argument(call, "step") == 1
        return index if whole and (argument(call, "end") or 0) > 2**62 else None
    if index.role == "pairs":
        ends = [replace(index, role=end) for end in ENDS]
        if name not in ("select", "unbind") or argument(call, "dim") % 2:
            return None
        return ends if name == "unbind" else ends[argument(call, "index")]
    if (
        name not in (*RESHAPES, "expand", "repeat")
        or result.dtype != torch.int64
        or not result.ndim
    ):
        return None
    if index.role == "every":
        return index if result.shape[-1] == given.shape[-1] else None
    same_rows = len(result) == len(given) and (name in RESHAPES or result.ndim == given.ndim)
    return index if same_rows else None


def _lifted(call: Call, given: Any, result: Any) -> Step | Looped | None:
    step, *rest = call.args
    if operator_name(call.target) == "index_select":
        index = rest[1] if rest[0] % given[0].ndim == 0 else None
    else:
        index = rest[0][0] if len(rest[0]) == 1 and result.ndim == given[0].ndim else None
    if step.level != "node" or not isinstance(index, Index) or index.role not in ENDS:
        return None
    sent = gathered(step, index.role)
    return Looped(sent, step) if index.looped else sent


def _aggregated(call: Call, given: Any) -> Step | None:
    base, axis, index, sent = call.args[:4]
    kind = POOLS.get(argument(call, "reduce") or "sum")
    fits = given[0].shape[1:] == given[3].shape[1:] and len(given[2]) == len(given[3])
    fits &= given[0].element_size() >= 4  # A narrower count overflows, or stops growing.
    if operator_name(call.target).startswith("scatter"):
        fits &= given[2].shape == given[3].shape
    if not (kind and fits) or axis % given[0].ndim or argument(call, "alpha") not in (None, 1):
        return None
    # What the base adds to the messages: nothing if it is zeros that only fill in for none.
    plain = filled(base, 0) and (kind == "sum" or argument(call, "include_self") is False)
    shape = (1, *given[0].shape[1:])
    if index == Index("batch") and isinstance(sent, Step) and sent.level == "node":
        return (
            Step("graph", kind, shape, gathered(sent, "source"))
            if plain and len(given[0]) == 1
            else None
        )
    if not isinstance(base, Step) or base.level != "node":
        return None
    if not plain and argument(call, "include_self") is False:
        return None
    own = [] if plain else [base]
    if index == Index("target", looped=True) and isinstance(sent, Looped):
        own, sent = [*own, sent.node], sent.edge
    elif index != Index("target") or not isinstance(sent, Step) or sent.level != "edge":
        return None
    if not own:
        return Step("node", kind, shape, sent)
    return None if kind == "mean" else _beside(kind, sent, own)


def _beside(kind: str, sent: Step, own: list[Step]) -> Step:
    """Aggregate the messages together with some of the node's own values."""
    combine = {"sum": aten.add.Tensor, "max": aten.maximum.default, "min": aten.minimum.default}
    start = own[0] if len(own) == 1 else operation(combine[kind], *own)
    if kind == "sum":
        return operation(aten.add.Tensor, start, Step("node", "sum", start.shape, sent))
    # max(start, messages) = start + max relu(message - start), which also holds with no messages.
    ends = sent, gathered(start, "target")
    excess = operation(aten.sub.Tensor, *(ends if kind == "max" else ends[::-1]))
    most = Step("node", "max", start.shape, operation(aten.relu.default, excess))
    return operation(aten.add.Tensor if kind == "max" else aten.sub.Tensor, start, most)
