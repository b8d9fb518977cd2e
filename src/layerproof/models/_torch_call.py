"""Hand a batch to a torch module in the way that its `forward` expects."""

import inspect
from typing import Any

from torch import Tensor, nn

from layerproof.data import Inputs
from layerproof.models._model import token_mask


class Signature:
    """What a module's `forward` takes."""

    def __init__(self, module: nn.Module) -> None:
        parameters = inspect.signature(module.forward).parameters.values()
        self._open = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        named = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        self._names = [parameter.name for parameter in named]
        self._required = [p.name for p in named if p.default is p.empty]
        tables = [m for m in module.modules() if isinstance(m, nn.Embedding)]
        self._padding = tables[0].padding_idx if tables else None

    def bind(self, inputs: Inputs) -> tuple[tuple[Any, ...], dict[str, Tensor]]:
        """Positional and keyword arguments. A dict is spread, unless `forward` wants it whole."""
        if isinstance(inputs, Tensor):
            return (inputs,), {}
        if isinstance(inputs, tuple):
            return inputs, {}
        if len(self._required) == 1 and self._required[0] not in inputs:
            return (inputs,), {}
        return (), {key: v for key, v in inputs.items() if self._open or key in self._names}

    def mask(self, inputs: Inputs) -> Tensor | None:
        """(N, T), true at real tokens: a mask among the inputs, or else ids that are no padding."""
        if not isinstance(inputs, dict):
            given = (inputs,) if isinstance(inputs, Tensor) else inputs
            inputs = dict(zip(self._names or ["input"], given, strict=False))
        if (mask := token_mask(inputs)) is not None or self._padding is None:
            return mask
        ids = [x for x in inputs.values() if x.ndim == 2 and not x.is_floating_point()]
        return ids[0] != self._padding if ids else None
