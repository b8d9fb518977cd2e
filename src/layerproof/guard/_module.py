"""The guard as a torch module: its call, and what moving, casting and tracing do to it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor, nn

from layerproof.data import Raw, as_raw, count_rows, is_images
from layerproof.devices import exact_float32
from layerproof.errors import LayerproofError
from layerproof.models import TorchModel, full_precision, tracing

if TYPE_CHECKING:
    from layerproof.guard._state import State
    from layerproof.guard._verdict import Verdict


class GuardModule(nn.Module):
    """It has no parameters or children, so a module that holds it cannot train the model."""

    def __init__(self, state: State) -> None:
        super().__init__()
        self._state, self._observer, self._judge = state, state.observer, state.judge
        self._model = state.observer.model
        self._traceable = isinstance(self._model, TorchModel) and state.observer.revisit is None
        # Inference mode is quicker, but a tensor that a model caches in it, as transformers do with
        # positions, breaks later training. So it is for deep CNNs, which gain the most.
        deep = state.record.form.interleaved
        self._without_gradients = torch.inference_mode if deep else torch.no_grad
        self._judge.place(self._model.device)

    def forward(self, x: Any) -> Verdict:
        """Judge one batch, given in the same form as the data at fit time."""
        return self._traced(x) if tracing() else self._run(x)

    def _raw(self, x: Any) -> Raw:
        return as_raw(x)

    def _run(self, x: Any) -> Verdict:
        raw = self._raw(x)
        if not (rows := count_rows(raw)):
            return self._judge.nothing()
        if self._model.on_cpu and not torch.is_autocast_enabled("cpu"):
            return self._verdict(raw, rows)
        with exactly(self._model.device):
            return self._verdict(raw, rows)

    def _verdict(self, raw: Raw, rows: int) -> Verdict:
        with self._without_gradients():
            logits, features = self._observer.observe(*self._observer.feeder(raw))
        # A copy made out here is an ordinary tensor, which the caller may change in place.
        return self._judge(logits.clone(), features, rows)

    def _traced(self, x: Any) -> Verdict:
        compiling = torch.compiler.is_dynamo_compiling()
        if compiling and torch.compiler.is_exporting():
            raise LayerproofError("export a guard with strict=False, which is torch's default")
        if not self._traceable:
            if not compiling:
                raise LayerproofError(
                    "torch cannot trace a guard that runs an ONNX model, mutants or a "
                    "perturbation; for an ONNX model, use guard.export"
                )
            verdict: Verdict = torch.compiler.disable(self._run)(x)
            return verdict
        with torch.no_grad(), full_precision(self._model.device):
            if compiling and self._needs_python(x):
                inputs, taint = torch.compiler.disable(self._fed)(x)
            else:
                inputs, taint = self._observer.feeder(x if isinstance(x, Tensor) else as_raw(x))
            if not (rows := count_rows(inputs)):
                return self._judge.nothing()
            return self._judge(*self._observer.observe(inputs, taint), rows)

    def _needs_python(self, x: Any) -> bool:
        """Text, arrays, frames and 8-bit images that Pillow resizes become tensors untraced."""
        if isinstance(x, dict | tuple):
            parts = x.values() if isinstance(x, dict) else x
            return not all(isinstance(part, Tensor) for part in parts)
        return not isinstance(x, Tensor) or (is_images(x) and self._observer.feeder.uses_pillow)

    def _fed(self, x: Any) -> Any:
        raw = self._raw(x)
        return self._observer.feeder(raw) if count_rows(raw) else (torch.empty(0), None)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """What `to`, `cuda`, `half` and the like call. A move takes the model along."""
        dtypes = self._model.dtypes
        samples = [fn(torch.empty(0, dtype=dtype, device=self._model.device)) for dtype in dtypes]
        if [sample.dtype for sample in samples] != dtypes:
            raise LayerproofError(
                "a guard cannot be cast, since its threshold and guarantee hold only in the "
                "precision that it was fitted in; cast the model, and fit again"
            )
        if (device := samples[0].device) != self._model.device:
            self._model.move(device)
        self._judge.place(device)
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A guard never changes, so a copy shares its model and probes."""
        return type(self)(self._state)


@contextmanager
def exactly(device: torch.device) -> Iterator[None]:
    """A block without autocast or, on a GPU, TF32."""
    with ExitStack() as stack:
        stack.enter_context(full_precision(torch.device("cpu")))  # Transforms run there.
        if device.type != "cpu":
            stack.enter_context(full_precision(device))
            stack.enter_context(exact_float32())
        yield


@contextmanager
def working(device: torch.device) -> Iterator[None]:
    """A block for fitting and measuring, whatever modes the caller is in."""
    with torch.inference_mode(False), torch.no_grad(), exactly(device):
        yield
