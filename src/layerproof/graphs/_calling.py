"""How to call a user's graph model, and a copy of it that is safe to call on any graph."""

import copy
import inspect
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves
from torch_geometric.data import Batch, Data
from torch_geometric.nn import GAE, Sequential

from layerproof.errors import ModelError, describe
from layerproof.graphs._graphs import Form

ROLES = {
    "x": ("x", "h", "features", "node_features"),
    "edge_index": ("edge_index", "edges", "adj", "adj_t"),
    "edge_attr": ("edge_attr", "edge_attrs", "edge_features", "edge_feat", "edge_type"),
    "edge_weight": ("edge_weight", "edge_weights", "weight", "weights"),
    "batch": ("batch", "batch_index", "batch_idx"),
}
CPU = torch.device("cpu")
MOVES = ("to", "cpu", "float", "clone")
"""Functions that only move or copy a tensor."""
HETEROGENEOUS = {"HeteroConv", "HGTConv", "HANConv"}
LINK_PREDICTION = "is a link-prediction model, and only node and graph tasks are supported"


class _Batch(Batch):  # type: ignore[misc]
    @property
    def ptr(self) -> Tensor:
        """Worked out on demand, since a model that reads it has no trace for all graphs."""
        sizes = torch.bincount(self.batch, minlength=self.num_graphs)
        return nn.functional.pad(sizes.cumsum(0), (1, 0))


@dataclass(frozen=True)
class Calling:
    """The role of each parameter of `forward`. With none, it takes one `Data`."""

    roles: tuple[tuple[str, str], ...]
    by_position: int = 0
    batched: bool = True
    """Otherwise it is given one graph, with no `batch`."""

    @property
    def takes_batch(self) -> bool:
        return not self.roles or any(role == "batch" for _, role in self.roles)

    @staticmethod
    def of(module: nn.Module, name: str) -> "Calling":
        parameters = list(inspect.signature(module.forward).parameters.values())
        if isinstance(module, Sequential):  # Its forward takes anything.
            kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
            parameters = [inspect.Parameter(key, kind) for key in module.signature.param_dict]
        _refuse_other_tasks(module, name, [parameter.name for parameter in parameters])
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        if not named and parameters:
            return Calling((("x", "x"), ("edge_index", "edge_index")), 2)
        known = {alias: role for role, aliases in ROLES.items() for alias in aliases}
        roles = {p.name: known[p.name] for p in named if p.name in known}
        needed = [p.name for p in named if p.default is p.empty]
        if named and len(needed) <= 1 and "edge_index" not in roles.values():
            return Calling(())
        free = [role for role in ("x", "edge_index", "edge_attr") if role not in roles.values()]
        roles |= dict(zip([key for key in needed if key not in roles], free, strict=False))
        if not {*needed} <= {*roles} or not {"x", "edge_index"} <= {*roles.values()}:
            raise ModelError(
                f"{name} has forward({', '.join(p.name for p in parameters)}); it must take one "
                "Data, or x and edge_index with any of edge_attr, edge_weight and batch"
            )
        return Calling(tuple(roles.items()))

    def __call__(
        self,
        module: nn.Module,
        form: Form,
        x: Tensor,
        edge_index: Tensor,
        edges: Tensor,
        batch: Tensor,
        count: int,
        extra: dict[str, Any] | None = None,
    ) -> Any:
        """`edges` holds the edge features, and `count` is the number of graphs.

        `extra` has further values by their roles, which are handed over as they are.
        """
        given = {"x": x[:, 0] if form.flat_nodes else x, "edge_index": edge_index}
        if self.batched:
            given["batch"] = batch
        if form.whole_nodes:
            given["x"] = given["x"].long()
        if form.weighted:
            given["edge_weight"], edges = edges[:, -1], edges[:, :-1]
        if edges.shape[1]:
            values = edges[:, 0] if form.flat_edges else edges
            given["edge_attr"] = values.long() if form.whole_edges else values
        given |= extra or {}
        if not self.roles:
            return module(_Batch(**given, _num_graphs=count) if self.batched else Data(**given))
        taken = {role for _, role in self.roles}
        if "edge_attr" not in taken and edges.shape[1] == 1:
            given.setdefault("edge_weight", edges[:, 0])
        if "edge_weight" not in taken and form.weighted:
            given.setdefault("edge_attr", given["edge_weight"])
        values_of = [(name, given.get(role)) for name, role in self.roles]
        first, rest = values_of[: self.by_position], values_of[self.by_position :]
        return module(*(value for _, value in first), **dict(rest))


def tripwire(rows: int, touched: list[str]) -> Tensor:
    """A column that notes each function that is applied to it, other than to move or copy it."""

    class Tripwire(Tensor):
        @classmethod
        def __torch_function__(cls, func: Any, *rest: Any, **named: Any) -> Any:
            if (name := getattr(func, "__name__", "")) not in MOVES:
                touched.append(name)
            return super().__torch_function__(func, *rest, **named)  # type: ignore[no-untyped-call]

    return torch.ones(rows, 1).as_subclass(Tripwire)


def private_copy(module: nn.Module, name: str, device: torch.device = CPU) -> nn.Module:
    """In eval mode, frozen, and with no layer keeping the graph that it saw first."""
    # `to` leaves tensors that are plain attributes behind, and `deepcopy` refuses some of them.
    try:
        kept = (t for t in tree_leaves([vars(p) for p in module.modules()]) if type(t) is Tensor)
        with torch.inference_mode(False):
            memo = {id(tensor): tensor.detach().to(device, copy=True) for tensor in kept}
            own = copy.deepcopy(module, memo).to(device)
            own.eval()
            own.requires_grad_(False)
    except Exception as error:
        raise ModelError(f"{name} cannot be copied ({describe(error)})") from error
    for part in own.modules():
        if getattr(part, "cached", False) is True:
            vars(part).update({key: None for key in vars(part) if key.startswith("_cached")})
            vars(part)["cached"] = False
    return own


def _refuse_other_tasks(module: nn.Module, name: str, parameters: list[str]) -> None:
    kinds = {type(part).__name__ for part in module.modules()}
    converted = any(
        isinstance(part, nn.ModuleDict) and any("__" in key for key in part)
        for part in module.modules()
    )
    if kinds & HETEROGENEOUS or converted or any(key.endswith("_dict") for key in parameters):
        raise ModelError(f"{name} is a heterogeneous model, and those are not supported")
    pairs = ("edge_label_index", "pos_edge_index", "neg_edge_index")
    coder = hasattr(module, "decode") and type(module).forward is nn.Module.forward
    if isinstance(module, GAE) or coder or any(key in pairs for key in parameters):
        raise ModelError(f"{name} {LINK_PREDICTION}")
