"""Borrow a user's torch module for one pass, and hand it back exactly as it was."""

import itertools
import threading
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, TypeAlias

from torch import nn

Hook: TypeAlias = tuple[nn.Module, bool, Callable[..., None]]
"""A module, whether to fire before it runs rather than after, and the function to call."""

_training = attrgetter("training")
_keys = itertools.count(-1, -1)  # Those of torch's own hooks count up from 0.
_lock = threading.Lock()
_borrowers: dict[nn.Module, int] = {}
"""For each module that we took out of train mode, the number of passes that rely on that."""


class Borrowed:
    """Eval mode and hooks, for the length of a `with` block. Passes in other threads may overlap.

    A hook is called with (module, args, kwargs) and, after a module, its output. It also fires
    for the passes of other threads, which it must ignore.
    """

    __slots__ = ("_entries", "_held", "_hooks", "_modules")

    def __init__(self, modules: Sequence[nn.Module], hooks: Sequence[Hook]) -> None:
        self._modules, self._hooks = modules, hooks
        self._held: list[nn.Module] = []
        self._entries: list[tuple[dict[int, Any], int]] = []

    def __enter__(self) -> None:
        with _lock:
            if _borrowers or any(map(_training, self._modules)):
                self._held = [m for m in self._modules if m.training or m in _borrowers]
            for module in self._held:
                _borrowers[module] = _borrowers.get(module, 0) + 1
                module.training = False
            # What register_forward_hook does, less its handle, which costs 1% of a small model.
            for module, before, hook in self._hooks:
                key = next(_keys)
                if before:
                    hooks, flags = module._forward_pre_hooks, module._forward_pre_hooks_with_kwargs
                else:
                    hooks, flags = module._forward_hooks, module._forward_hooks_with_kwargs
                hooks[key], flags[key] = hook, True
                self._entries += (hooks, key), (flags, key)

    def __exit__(self, *_: Any) -> None:
        with _lock:
            for table, key in self._entries:
                table.pop(key, None)
            for module in self._held:
                _borrowers[module] -= 1
                if not _borrowers[module]:
                    del _borrowers[module]
                    module.training = True
