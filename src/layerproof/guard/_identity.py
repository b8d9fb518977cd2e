"""All that a guard's scores depend on besides the data, so that stale ones are never reused."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

from layerproof.data import Raw
from layerproof.guard._generators import Generators
from layerproof.guard._guard import Guard
from layerproof.guard._sharing import seed_generators
from layerproof.models import TorchModel
from layerproof.parallel import one_torch_thread, stamp
from layerproof.store import checksum_of

SHOWN_ROWS = 8


def identity(guard: Guard, inputs: Raw) -> list[object]:
    """The guard as it is stored, which holds the weights' digest, and the files of the user's code.

    Its results on these inputs stand in for what no file shows, such as a module's attributes.
    """
    with tempfile.TemporaryDirectory() as folder:
        guard.save(path := Path(folder, "guard"))
        stored = checksum_of(path)
    generators = Generators.now()
    try:
        seed_generators(0)
        with one_torch_thread():
            verdict = guard(inputs)
    finally:
        generators.restore()
    device = guard._state.observer.model.device.type
    results = verdict.logits.tolist(), verdict.score.tolist()
    return [stored, stamp(sorted(set(_code(guard)))), torch.__version__, device, results]


def _code(guard: Guard) -> Iterator[Path]:
    observer = guard._state.observer
    model = observer.model
    functions: list[object] = [observer.feeder.transform, *(v.function for v in observer.views)]
    if isinstance(model, TorchModel):
        functions += map(type, model.module.modules())
    for function in functions:
        name = getattr(getattr(function, "func", function), "__module__", None) or ""
        if file := getattr(sys.modules.get(name), "__file__", None):
            yield Path(file)
    if model.name.startswith("hf:") and (folder := Path(model.name[3:])).is_dir():
        yield from (file for file in folder.glob("*") if file.suffix in (".json", ".txt", ".model"))
    elif (source := model.name.rpartition(":")[0]).endswith(".py"):
        yield Path(source)
    elif file := getattr(sys.modules.get(source), "__file__", None):
        yield Path(file)
