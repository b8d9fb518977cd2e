"""Borrow a user's torch module for one pass, and hand it back exactly as it was."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from torch import nn
from torch.utils.hooks import RemovableHandle

Hook: TypeAlias = tuple[nn.Module, bool, Callable[..., None]]
"""A module, whether to fire before it runs rather than after, and the function to call."""

_lock = threading.Lock()
_borrowers: dict[nn.Module, int] = {}
"""For each module that we took out of train mode, the number of passes that rely on that."""


class Borrowed:
    """Eval mode and hooks, for the length of a `with` block. Passes in other threads may overlap.

    A hook is called with (module, args, kwargs) and, after a module, its output. It also fires
    for the passes of other threads, which it must ignore.
    """

    __slots__ = ("_handles", "_held", "_hooks", "_modules")

    def __init__(self, modules: Sequence[nn.Module], hooks: Sequence[Hook]) -> None:
        self._modules, self._hooks = modules, hooks
        self._held: list[nn.Module] = []
        self._handles: list[RemovableHandle] = []

    def __enter__(self) -> None:
        with _lock:
            self._held = [
                m for m in self._modules if m.training or (_borrowers and m in _borrowers)
            ]
            for module in self._held:
                _borrowers[module] = _borrowers.get(module, 0) + 1
                module.training = False
            for module, before, hook in self._hooks:
                add = module.register_forward_pre_hook if before else module.register_forward_hook
                self._handles.append(add(hook, with_kwargs=True))

    def __exit__(self, *_: Any) -> None:
        with _lock:
            for handle in self._handles:
                handle.remove()
            for module in self._held:
                _borrowers[module] -= 1
                if not _borrowers[module]:
                    del _borrowers[module]
                    module.training = True
