"""Record the dataflow of a torch module while it runs."""

import threading
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence
from torch.overrides import TorchFunctionMode

from layerproof.models._borrow import Hook
from layerproof.models._dataflow import Dataflow, Step
from layerproof.models._tensors import main_part, padded, tensors_in

INPUT = ":input"


def layer_name(path: str, call: int, before: bool) -> str:
    """`block.relu` is a module's output, `block.relu#2` its second call, `fc:input` its input."""
    return path + (f"#{call}" if call > 1 else "") + (INPUT if before else "")


def parse_layer_name(name: str) -> tuple[str, int, bool]:
    """The inverse of `layer_name`."""
    path, _, call = name.removesuffix(INPUT).partition("#")
    return path, int(call or 1), name.endswith(INPUT)


class Tracer(TorchFunctionMode):
    """Numbers each tensor that depends on the input, and anew whenever it is written in place."""

    def __init__(self, inputs: Any) -> None:
        super().__init__()
        self._flow = Dataflow()
        self._tensors: list[Tensor] = []  # Kept alive, so that no id is used twice.
        self._values: dict[int, int] = {}
        self._calls: Counter[tuple[str, bool]] = Counter()
        self._seen: list[tuple[bool, str, int, str]] = []
        self._versions: list[tuple[str, Tensor, int]] = []
        self._thread = threading.get_ident()
        for tensor in tensors_in(inputs):
            self._number(tensor)

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        operands = list(tensors_in((args, kwargs)))
        inputs = tuple(self._values[id(t)] for t in operands if id(t) in self._values)
        operation = getattr(func, "__name__", "").strip("_").lower()
        written = list(tensors_in(args[0] if operation == "setitem" else result))
        if inputs and written:
            weighted = any(id(t) not in self._values and t.ndim > 1 for t in operands)
            outputs = tuple(map(self._number, written))
            self._flow.steps.append(Step(operation, inputs, outputs, weighted))
        return result

    def hooks(self, modules: Mapping[str, nn.Module]) -> list[Hook]:
        """Hooks that name the input and the output of each call of each module."""
        return [
            (module, before, self._hook(path, before))
            for path, module in modules.items()
            for before in (True, False)
        ]

    def finish(self, scores: Tensor) -> Dataflow:
        """The record, with outputs named before inputs and outer modules before inner ones."""
        self._seen.sort(key=lambda seen: (seen[0], seen[1].count(".")))
        self._flow.names = {name: (value, kind) for _, name, value, kind in self._seen}
        self._flow.lasting = {name for name, t, count in self._versions if t._version == count}
        self._flow.output, self._flow.scores = self._values.get(id(scores)), scores
        return self._flow

    def _number(self, tensor: Tensor) -> int:
        value = self._values[id(tensor)] = len(self._tensors)
        self._tensors.append(tensor)
        if tensor.is_floating_point() and not tensor.is_nested:
            self._flow.shapes[value] = tuple(tensor.shape)
        return value

    def _hook(self, path: str, before: bool) -> Callable[..., None]:
        def hook(module: nn.Module, *given: Any) -> None:
            if threading.get_ident() != self._thread:
                return
            self._calls[path, before] += 1
            part = main_part(given if before else given[-1])
            tensor = part.data if isinstance(part, PackedSequence) else part
            if part is not None and (value := self._values.get(id(tensor))) is not None:
                if isinstance(part, PackedSequence):
                    self._flow.shapes[value] = tuple(padded(part)[0].shape)
                name = layer_name(path, self._calls[path, before], before)
                self._seen.append((before, name, value, type(module).__name__))
                if isinstance(part, Tensor) and not part.is_inference():
                    self._versions.append((name, part, part._version))

        return hook
