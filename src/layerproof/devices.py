"""Which device to compute on, and full float32 precision there."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import torch

from layerproof.errors import LayerproofError

_lock = threading.Lock()
_before: list[list[Callable[[], None]]] = []
"""An entry for each open block. The first restores the user's own settings."""


def pick_device(name: str | torch.device | None) -> torch.device:
    """The device of this name. With no name, CUDA where there is one."""
    if name == "cpu":
        return torch.device("cpu")
    count = torch.cuda.device_count()
    wanted = str(name or ("cuda" if count else "cpu"))
    known = ["cpu", *["cuda"] * bool(count), *(f"cuda:{index}" for index in range(count))]
    if wanted not in known:
        raise LayerproofError(f"no device {wanted!r}; this machine has {', '.join(known)}")
    if wanted == "cuda":
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device(wanted)


@contextmanager
def exact_float32() -> Iterator[None]:
    """No TF32 or bfloat16 inside float32 products. Blocks in several threads may overlap."""
    with _lock:
        _before.append([] if _before else list(_make_exact()))
    try:
        yield
    finally:
        with _lock:
            for restore in _before.pop():
                restore()


def _make_exact() -> Iterator[Callable[[], None]]:
    """Yields what undoes it. torch has old and new switches, and objects where they disagree."""
    cudnn: Any = torch.backends.cudnn
    mkldnn: Any = torch.backends.mkldnn
    switches = [torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv]
    settings = [switch.fp32_precision for switch in switches]
    with suppress(RuntimeError):
        yield partial(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
        cudnn.allow_tf32 = False
    with suppress(RuntimeError):
        yield partial(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")
    for switch, setting in zip(switches, settings, strict=True):
        yield partial(setattr, switch, "fp32_precision", setting)
        switch.fp32_precision = "ieee"
