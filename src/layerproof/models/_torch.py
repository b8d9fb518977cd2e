"""A torch module as a `Model`."""

import hashlib
import itertools
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn

from layerproof.data import Inputs, Raw, count_rows
from layerproof.errors import LayerproofError, ModelError, describe
from layerproof.models._borrow import Borrowed, Hook
from layerproof.models._dataflow import Dataflow
from layerproof.models._layers import Layer
from layerproof.models._model import Model, Reducer, Tapped, arrange, describe_inputs
from layerproof.models._tensors import class_scores, main_part, padded
from layerproof.models._torch_call import Signature
from layerproof.models._torch_trace import Tracer, parse_layer_name

_eager_lock = threading.RLock()
_version = attrgetter("_version")


class TorchModel(Model):
    """Runs the user's own module, in eval mode and without gradients or autocast."""

    def __init__(self, module: nn.Module, name: str | None = None) -> None:
        # Compiled code and replicas on other devices would never call our hooks.
        while isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel) or hasattr(
            module, "_orig_mod"
        ):
            module = next(module.children())
        self.module, self.name = module, name or type(module).__name__
        self._named = {path.replace("._orig_mod", ""): m for path, m in module.named_modules()}
        self._modules = list(module.modules())
        if any(isinstance(part, torch.jit.ScriptModule) for part in self._modules):
            raise ModelError(
                f"{self.name} is TorchScript, whose layers cannot be read; "
                "pass the original module, or export it to ONNX"
            )
        self._compiled = any(
            hasattr(part, "_orig_mod") or part._compiled_call_impl for part in self._modules
        )
        self._signature = Signature(module)
        weights = (tensor for _, tensor in self._state() if tensor.is_floating_point())
        self._sample = next(weights, torch.empty(0))

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return self._sample.device

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for name, tensor in self._state():
            digest.update(
                f"{name.replace('_orig_mod.', '')}{tensor.dtype}{[*tensor.shape]}".encode()
            )
            dense = tensor.detach().cpu().to_dense().contiguous()
            digest.update(dense.reshape(-1).view(torch.uint8).numpy().data)
        return digest.hexdigest()

    def examples(self) -> list[Raw]:
        for part in self._modules:
            if isinstance(part, nn.Conv2d):
                return [torch.rand(2, part.in_channels, s, s) for s in (32, 28, 224, 64, 96, 8)]
            if isinstance(part, nn.Embedding):
                return [torch.ones(2, 8, dtype=torch.int64)]
            if isinstance(part, nn.Linear):
                return [torch.rand(2, part.in_features), torch.rand(2, 8, part.in_features)]
        return []

    def trace(self, inputs: Inputs) -> tuple[Dataflow, int]:
        inputs = self._place(inputs)
        tracer = Tracer(inputs)
        hooks = tracer.hooks({path: part for path, part in self._named.items() if path})
        with tracer:
            scores = self._forward(inputs, hooks)
        return tracer.finish(scores), count_rows(inputs)

    def tap(self, layers: Sequence[Layer], reducers: Sequence[Reducer]) -> Tapped:
        sites = [parse_layer_name(layer.name) for layer in layers]
        for path, _, _ in sites:
            if path not in self._named:
                raise ModelError(f"{self.name} has no module {path!r}")
        masked = any(layer.tokens for layer in layers)
        check_weights = self._watch_weights()

        def run(inputs: Inputs) -> tuple[Tensor, list[Tensor]]:
            check_weights()
            inputs = self._place(inputs)
            mask = self._signature.mask(inputs) if masked else None
            taps = [
                _Tap(layer, reducer, call, before, mask)
                for layer, reducer, (_, call, before) in zip(layers, reducers, sites, strict=True)
            ]
            hooks = [
                (self._named[path], before, tap)
                for (path, _, before), tap in zip(sites, taps, strict=True)
            ]
            return self._forward(inputs, hooks), [tap.result() for tap in taps]

        return run

    def _forward(self, inputs: Inputs, hooks: Sequence[Hook]) -> Tensor:
        args, kwargs = self._signature.bind(inputs)
        try:
            with Borrowed(self._modules, hooks):
                if not (self._compiled or torch.is_grad_enabled() or self._under_autocast()):
                    return class_scores(self.module(*args, **kwargs))
                with self._plainly():
                    return class_scores(self.module(*args, **kwargs))
        except LayerproofError:
            raise
        except Exception as error:
            raise ModelError(
                f"{self.name} failed on {describe_inputs(inputs)}, with {describe(error)}"
            ) from error

    def _under_autocast(self) -> bool:
        return torch.is_autocast_enabled(self._sample.device.type)

    def _plainly(self) -> ExitStack:
        stack = ExitStack()
        stack.enter_context(torch.no_grad())
        if self._under_autocast():
            stack.enter_context(torch.autocast(self._sample.device.type, enabled=False))
        if self._compiled:
            stack.enter_context(_eager_lock)  # The stance is global.
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        return stack

    def _place(self, inputs: Any) -> Any:
        """A batch on the model's device, with floats in the model's precision."""
        if isinstance(inputs, Tensor):
            return inputs.to(self._sample if inputs.is_floating_point() else self._sample.device)
        if isinstance(inputs, dict):
            return {key: self._place(value) for key, value in inputs.items()}
        return tuple(map(self._place, inputs))

    def _state(self) -> list[tuple[str, Tensor]]:
        state = itertools.chain(self.module.named_parameters(), self.module.named_buffers())
        # BatchNorm's counter has no effect in eval mode, and checkpoints often lack it.
        return [(name, t) for name, t in state if not name.endswith("num_batches_tracked")]

    def _watch_weights(self) -> Callable[[], None]:
        """A check, cheap enough for every pass, that the model was not trained or cast since."""
        tensors = [t for t in (*self.module.parameters(), *self.module.buffers())]
        tensors = [tensor for tensor in tensors if not tensor.is_inference()]
        fingerprint, state = self.fingerprint(), (sum(map(_version, tensors)), self._sample.dtype)

        def check() -> None:
            nonlocal state
            if (now := (sum(map(_version, tensors)), self._sample.dtype)) != state:
                if self.fingerprint() != fingerprint:
                    raise ModelError(
                        f"the weights of {self.name} or their precision have changed; fit again"
                    )
                state = now

        return check


class _Tap:
    """The hook that reads one layer, in one pass of one thread."""

    __slots__ = ("_before", "_calls", "_layer", "_mask", "_reading", "_reducer", "_thread")

    def __init__(
        self, layer: Layer, reducer: Reducer, call: int, before: bool, mask: Tensor | None
    ) -> None:
        self._layer, self._reducer, self._before, self._mask = layer, reducer, before, mask
        self._calls, self._thread = call, threading.get_ident()
        self._reading: Tensor | None = None

    def __call__(self, module: nn.Module, *given: Any) -> None:
        if threading.get_ident() != self._thread:
            return
        self._calls -= 1
        if self._calls or (part := main_part(given if self._before else given[-1])) is None:
            return
        activations, mask = padded(part)
        activations = arrange(activations, self._layer)
        if mask is None and self._layer.tokens:
            hidden = given[1].get("src_key_padding_mask")
            mask = self._mask if hidden is None else hidden == 0
        self._reading = self._reducer(activations, mask)

    def result(self) -> Tensor:
        if self._reading is None:
            raise ModelError(
                f"the layer {self._layer.name!r} did not run, or ran inside compiled code; "
                "pass the uncompiled model, or name layers that run for every input"
            )
        return self._reading
