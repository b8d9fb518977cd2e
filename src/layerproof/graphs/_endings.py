"""Find the softmax or sigmoid that ends a model, and run the model without it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

ENDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "softmax": lambda scores: scores.softmax(-1),
    "log_softmax": lambda scores: scores.log_softmax(-1),
    "sigmoid": torch.sigmoid,
}
"""Each leaves the class as the scores have it, the sigmoid only if there is one output."""


class Endings(TorchFunctionMode):
    """Notes each call of such a function, and leaves out the one with the number `skip`."""

    def __init__(self, skip: int | None = None, skipped: list[object] | None = None) -> None:
        super().__init__()
        self.skip, self.skipped = skip, [] if skipped is None else skipped
        self.calls: list[tuple[str, Tensor, Tensor]] = []

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        name = getattr(func, "__name__", "")
        if name not in ENDINGS or not args:
            return func(*args, **(kwargs or {}))
        if len(self.calls) == self.skip:
            self.skipped.append((name, args[1:], kwargs))
            result = args[0].clone()  # The model may go on to write to the scores.
        else:
            result = func(*args, **(kwargs or {}))
        self.calls.append((name, args[0], result))
        return result

    def final(self, outputs: Tensor) -> str | None:
        """The name of the last call, if the outputs (rows, width) are its untouched result."""
        if not self.calls:
            return None
        name, scores, result = self.calls[-1]
        if result.data_ptr() != outputs.data_ptr() or result.numel() != outputs.numel():
            return None
        same = torch.allclose(ENDINGS[name](scores.reshape(outputs.shape)), outputs)
        fits = (name == "sigmoid") == (outputs.shape[1] == 1)
        return name if same and fits and not result._version else None
