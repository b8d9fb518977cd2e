"""Which device to compute on, and full float32 precision there."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from layerproof.errors import LayerproofError

_lock = threading.Lock()
_before: list[list[str]] = []
"""An entry for each open block. The first holds the user's own settings."""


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
    switches = _switches()
    with _lock:
        _before.append([switch.fp32_precision for switch in switches])
        for switch in switches:
            switch.fp32_precision = "ieee"
    try:
        yield
    finally:
        with _lock:
            settings = _before.pop()
            for switch, setting in zip(switches, settings, strict=True):
                switch.fp32_precision = setting


def _switches() -> list[Any]:
    cudnn: Any = torch.backends.cudnn
    mkldnn: Any = torch.backends.mkldnn
    return [torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv]
