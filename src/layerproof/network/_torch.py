"""Import a torch module, by tracing it to ATen operators and running those on a symbolic input."""

import itertools
import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn
from torch.fx.experimental.proxy_tensor import make_fx

from layerproof.errors import ModelError, describe
from layerproof.models import Dataflow, TorchModel, tensors_in
from layerproof.network._builder import UNSUPPORTED, Value, at_node, build, variable
from layerproof.network._compare import compared
from layerproof.network._network import Network
from layerproof.network._operators import check_precision
from layerproof.network._torch_rules import POSITIONS, RULES, Call, operator_name
from layerproof.network._torch_watch import check_traceable

DTYPES = {torch.float16: np.float16, torch.float32: np.float32, torch.float64: np.float64}
RELUS = {"relu": "relu", "leaky_relu": "leaky_relu", "prelu": "_prelu_kernel"}
"""Torch's functions, and the ATen operator that each becomes."""


def import_torch(module: nn.Module, example: Tensor | np.ndarray) -> Network:
    if not isinstance(module, nn.Module) or not isinstance(example, Tensor | np.ndarray):
        raise ModelError("from_torch takes a torch module, and one tensor that it accepts")
    model = TorchModel(module)
    tensors = itertools.chain(module.parameters(), module.buffers())
    like = next((tensor for tensor in tensors if tensor.is_floating_point()), torch.empty(0))
    if like.dtype not in DTYPES:
        raise ModelError(f"{model.name} is in {like.dtype}; convert it with .float()")
    example = torch.as_tensor(example).detach().to(like)
    example = (example[:1] if example.ndim > 1 else torch.atleast_1d(example)).contiguous()
    tapped = model.tap([], [])

    def forward(x: Tensor) -> Tensor:
        # cuDNN would bring operators of its own, and round to TensorFloat-32.
        with torch.backends.cudnn.flags(enabled=not x.is_cuda and torch.backends.cudnn.enabled):
            return tapped(x.clone())[0]  # The module may write to its input.

    def original(x: np.ndarray) -> np.ndarray:
        rows = torch.tensor(x).to(like).reshape(-1, *example.shape)
        return np.array([forward(row).double().numpy(force=True).ravel() for row in rows])

    try:
        names = _relu_names(model.trace(example.clone())[0])
        x = variable(tuple(example.shape))
        network = build(model.name, x, run_symbolically(forward, example, x, names))
        network = replace(network, fingerprint=model.fingerprint())
        return compared(network, original, DTYPES[like.dtype])
    except ModelError as error:
        if str(error).startswith(model.name):
            raise
        raise ModelError(f"{model.name}: {error}") from error


def trace(function: Callable[..., Tensor], *examples: Tensor) -> fx.GraphModule:
    """The ATen operators that it runs on these inputs, none of them in place."""
    try:
        # Only constants can still be read as numbers, as graph pooling reads `batch.max()`.
        traced: fx.GraphModule = make_fx(
            torch.func.functionalize(function),
            tracing_mode="real",
            _error_on_data_dependent_ops=False,
        )(*examples)
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(f"torch cannot trace it ({describe(error)})") from error
    return traced


def run_symbolically(
    function: Callable[[Tensor], Tensor], example: Tensor, x: Value, names: list[str | None]
) -> object:
    """function(x). What does not depend on `x` is folded. `names` are those of its ReLU calls."""
    check_traceable(function, example)
    traced = trace(function, example)
    relus = [node for node in traced.graph.nodes if operator_name(node.target) in RELUS.values()]
    named = dict(zip(relus, names, strict=True)) if len(relus) == len(names) else {}
    values: dict[fx.Node, Any] = {}
    for node in traced.graph.nodes:
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
        if node.op == "placeholder":
            values[node] = x
        elif node.op == "get_attr":
            values[node] = operator.attrgetter(node.target)(traced).detach().clone()
        elif node.op == "output":
            return args[0]
        else:
            dtype = next((result.dtype for result in tensors_in(node.meta.get("val"))), None)
            call = Call(node.target, args, kwargs, named.get(node) or node.name, dtype)
            with at_node(operator_name(node.target), node.name):
                values[node] = apply(call)
                check_result(values[node], node.meta.get("val"), example.dtype)
    return None


def apply(call: Call) -> Any:
    """The result of one operator: a `Value` if any argument is one, and else a constant."""
    if torch.Tag.nondeterministic_seeded in getattr(call.target, "tags", ()):
        raise ModelError("it is random, even in eval mode")
    if call.target is operator.getitem:
        return call.args[0][call.args[1]]
    if any(leaf is POSITIONS for leaf in call.leaves):
        if operator_name(call.target) == "squeeze":  # As 1-D pooling does, wanted or not.
            return POSITIONS
        raise ModelError("it reads the position of a maximum, which is not piecewise linear")
    if not any(isinstance(leaf, Value) for leaf in call.leaves):
        return call.target(*call.args, **call.kwargs)
    if (rule := RULES.get(operator_name(call.target))) is None:
        raise ModelError(UNSUPPORTED)
    return rule(call, *call.arguments)


def check_result(ours: object, theirs: Tensor, given: torch.dtype) -> None:
    """Many operators cast in passing, as `copy_` and `sum(dtype=...)` do."""
    if not isinstance(ours, Value):
        return
    if not theirs.dtype.is_floating_point:
        raise ModelError("only a cast between floating-point types is linear")
    check_precision(*(round(-math.log2(torch.finfo(t).eps)) for t in (theirs.dtype, given)))
    if ours.shape != theirs.shape:
        raise ModelError(f"the import has shape {ours.shape}, and torch {tuple(theirs.shape)}")


def _relu_names(flow: Dataflow) -> list[str | None]:
    """What `Model` calls the result of each ReLU, in order."""
    best = {value: name for name, (value, _) in reversed(flow.names.items())}
    return [best.get(step.outputs[0]) for step in flow.steps if step.operation in RELUS]
