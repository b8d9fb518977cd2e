"""Tell one set of torch weights from another, and notice when they change."""

import functools
import hashlib
import itertools
import threading
import weakref
from collections.abc import Iterable
from operator import attrgetter

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from layerproof.errors import ModelError

_version = attrgetter("_version")
_lock = threading.Lock()
_watches: weakref.WeakSet["Watch"] = weakref.WeakSet()


def named_weights(module: nn.Module) -> list[tuple[str, Tensor]]:
    """The parameters and buffers, under the names that they have without `torch.compile`."""
    state = itertools.chain(module.named_parameters(), module.named_buffers())
    # BatchNorm's counter has no effect in eval mode, and checkpoints often lack it.
    return [
        (name.replace("_orig_mod.", ""), tensor)
        for name, tensor in state
        if not name.endswith("num_batches_tracked")
    ]


def fingerprint(module: nn.Module) -> str:
    digest = hashlib.sha256()
    for name, tensor in named_weights(module):
        digest.update(f"{name}{tensor.dtype}{[*tensor.shape]}".encode())
        dense = tensor.detach().cpu().to_dense().contiguous()
        digest.update(dense.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


class Watch:
    """A check, cheap enough for every pass, that a model was not trained, cast or rebuilt since.

    It sums torch's counters of writes in place, and hashes the weights only when those move.
    """

    def __init__(self, module: nn.Module, name: str, sample: Tensor) -> None:
        self._module, self._name, self._sample = module, name, sample
        self._fingerprint = fingerprint(module)
        self._state: object = None
        self._note()
        with _lock:
            _listen()
            _watches.add(self)

    def __setstate__(self, fields: dict[str, object]) -> None:
        """Unpickling resets the counters of writes. Read them now, before a mutant is in place."""
        vars(self).update(fields)
        self.check()

    def check(self) -> None:
        if (sum(map(_version, self._tensors)), self._sample.dtype) != self._state:
            if fingerprint(self._module) != self._fingerprint:
                raise ModelError(
                    f"the weights of {self._name} or their precision have changed; fit again"
                )
            self._note()

    def suspect(self, parts: Iterable[object]) -> None:
        """Hash again at the next check, if any of these modules or tensors is the model's."""
        if not self._parts.isdisjoint(map(id, parts)):
            self._state = None

    def _note(self) -> None:
        tensors = (*self._module.parameters(), *self._module.buffers())
        self._tensors = [tensor for tensor in tensors if not tensor.is_inference()]
        self._parts = set(map(id, (*self._module.modules(), *tensors)))
        self._state = (sum(map(_version, self._tensors)), self._sample.dtype)


def moved(module: nn.Module) -> None:
    """A move to another device replaces the buffers, so each watch must find them again."""
    _suspect([module])


def _suspect(parts: list[object]) -> None:
    with _lock:
        watches = list(_watches)
    for watch in watches:
        watch.suspect(parts)


def _on_assignment(module: nn.Module, *_: object) -> None:
    _suspect([module])


def _on_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
    _suspect([tensor for group in optimizer.param_groups for tensor in group["params"]])


@functools.cache
def _listen() -> None:
    """Have torch report what moves no counter: a part replaced, or a fused optimiser's step."""
    nn.modules.module.register_module_parameter_registration_hook(_on_assignment)
    nn.modules.module.register_module_module_registration_hook(_on_assignment)
    register_optimizer_step_post_hook(_on_step)
