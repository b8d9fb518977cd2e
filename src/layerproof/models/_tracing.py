"""Tell a pass that torch is recording as a graph from one that it is running."""

import torch
from torch._guards import active_fake_mode
from torch.compiler import is_compiling, is_dynamo_compiling


def tracing() -> bool:
    """Whether this thread is under `torch.compile` or `torch.export`, where values are unknown."""
    # `is_compiling` alone is also true while another thread traces.
    return is_compiling() and (is_dynamo_compiling() or active_fake_mode() is not None)


def full_precision(device: torch.device) -> torch.autocast:
    """A block that autocast does not reach. A device with no autocast stands for the CPU."""
    return torch.autocast("cpu" if device.type == "meta" else device.type, enabled=False)
