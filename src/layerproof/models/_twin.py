"""A stand-in for a user's module, which torch can trace without any change to the original."""

import threading
import types
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn

from layerproof.errors import ModelError
from layerproof.models._weights import Watch

_watches: WeakValueDictionary[int, Watch] = WeakValueDictionary()


class Twin:
    """It shares the weights, but has its own modes and hooks: eval, and one for each place.

    Borrowing the original takes a lock and edits it for each pass, which no graph can record.
    """

    def __init__(
        self, module: nn.Module, places: Sequence[tuple[nn.Module, bool]], watch: Watch
    ) -> None:
        copies: dict[nn.Module, nn.Module] = {}
        self._module, self._pass = _copied(module, copies), threading.local()
        for part in set(copies.values()):
            _rebind(part, copies)
        for at, (part, before) in enumerate(places):
            copy = copies[part]
            register = copy.register_forward_pre_hook if before else copy.register_forward_hook
            register(_relay(self._pass, at), with_kwargs=True)
        self._watch, self._key = watch, id(watch)
        _watches[self._key] = watch

    def __call__(
        self, hooks: Sequence[Callable[..., None]], args: Sequence[Any], kwargs: dict[str, Tensor]
    ) -> Any:
        """The module's output, with a hook for each place."""
        self._pass.hooks = hooks
        output = self._module(*args, **kwargs)
        self._pass.hooks = None
        return output

    def checked(self, result: Tensor) -> Tensor:
        """Refuse changed weights: at each run of compiled code, and once for an export."""
        if torch.compiler.is_dynamo_compiling():
            checked: Tensor = _checked(result, self._key)
            return checked
        with ThreadPoolExecutor(1) as untraced:
            untraced.submit(self._watch.check).result()
        return result


def _relay(current: threading.local, at: int) -> Callable[..., None]:
    def hook(*given: Any) -> None:
        current.hooks[at](*given)

    return hook


def _copied(module: nn.Module, copies: dict[nn.Module, nn.Module]) -> nn.Module:
    if module in copies:
        return copies[module]
    if (inner := module._modules.get("_orig_mod")) is not None:
        return copies.setdefault(module, _copied(inner, copies))
    copy = copies[module] = object.__new__(type(module))
    fields = dict(vars(module))
    for name, table in fields.items():
        if name.startswith("_forward_") and isinstance(table, OrderedDict):
            # Negative keys are those of a pass that has borrowed the module just now.
            fields[name] = OrderedDict((k, v) for k, v in table.copy().items() if k >= 0)
    parts = {n: None if m is None else _copied(m, copies) for n, m in module._modules.items()}
    vars(copy).update(fields, _modules=parts, training=False, _compiled_call_impl=None)
    return copy


def _rebind(copy: nn.Module, copies: dict[nn.Module, nn.Module]) -> None:
    """Point attributes that hold the original's methods, or plain collections of parts, at ours."""
    for name, value in vars(copy).items():
        value = getattr(value, "_torchdynamo_orig_callable", value) if name == "forward" else value
        if isinstance(value, types.MethodType) and isinstance(value.__self__, nn.Module):
            owner = copies.get(value.__self__, value.__self__)
            vars(copy)[name] = types.MethodType(value.__func__, owner)
        elif type(value) in (list, tuple) and any(isinstance(v, nn.Module) for v in value):
            parts = (copies.get(v, v) if isinstance(v, nn.Module) else v for v in value)
            vars(copy)[name] = type(value)(parts)
        elif type(value) is dict and name != "_modules":
            own = {k: copies.get(v, v) for k, v in value.items() if isinstance(v, nn.Module)}
            vars(copy)[name] = value | own if own else value


@torch.library.custom_op("layerproof::checked", mutates_args=())
def _checked(result: Tensor, watch: int) -> Tensor:
    _watches[watch].check()
    if result.is_cuda:
        cudnn: Any = torch.backends.cudnn
        switches = torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn
        if any(switch.fp32_precision == "tf32" for switch in switches):
            raise ModelError(
                "compiled code would use TF32, a lower precision than at fit time; set "
                "torch.backends.cudnn.allow_tf32 and torch.backends.cuda.matmul.allow_tf32 to False"
            )
    return result.clone()


@_checked.register_fake
def _(result: Tensor, watch: int) -> Tensor:
    return torch.empty_like(result)
