"""What fitting and scoring have in common when workers run the model."""

import random
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from typing import TypeVar

import numpy as np
import torch

from layerproof.guard._module import working
from layerproof.models import Model, TorchModel
from layerproof.parallel import Failure, Workers

Job = TypeVar("Job")
Value = TypeVar("Value")


def workers_for(model: Model, count: int | None, ray: str | None) -> Workers:
    """By default there are none. A fork would lose the threads of onnxruntime's sessions."""
    return Workers(count, ray, gpu=model.device.type == "cuda", fork=isinstance(model, TorchModel))


def in_order(
    workers: Workers, function: Callable[[Job], Value], jobs: Iterable[Job], device: torch.device
) -> Generator[Value, None, None]:
    """Each job's value. The first that fails raises its error."""
    if workers.here:
        yield from map(function, jobs)
        return
    # Forks start with equal generators, and calibration rows must not share their random draws.
    first = int(torch.randint(2**62, (), device="cpu"))

    def run(numbered: tuple[int, Job]) -> Value:
        seed_generators(numbered[0])
        with working(device):
            return function(numbered[1])

    with closing(workers.run(run, enumerate(jobs, first), ordered=True)) as values:
        for _, value in values:
            if isinstance(value, Failure):
                raise value.exception()
            yield value


def seed_generators(seed: int) -> None:
    """The global ones, which a user's transform draws from."""
    own = np.random.SeedSequence(seed).generate_state(3).tolist()
    random.seed(own[0])
    np.random.seed(own[1])
    torch.default_generator.manual_seed(own[2])
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(own[2])
