"""A torch module as a `Model`."""

import itertools
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from layerproof.data import Inputs, Raw, count_rows
from layerproof.devices import exact_float32
from layerproof.errors import LayerproofError, ModelError, describe
from layerproof.models._borrow import Borrowed, Hook
from layerproof.models._dataflow import Dataflow
from layerproof.models._layers import Layer
from layerproof.models._model import Chooser, Model, Reducer, Tapped, describe_inputs
from layerproof.models._tap import Tap
from layerproof.models._tensors import class_scores
from layerproof.models._torch_call import Signature
from layerproof.models._torch_trace import Tracer, parse_layer_name
from layerproof.models._tracing import full_precision, tracing
from layerproof.models._twin import Twin
from layerproof.models._weights import Watch, fingerprint, moved, named_weights

DEEP_CNN = 8
"""Convolutions."""

_eager_lock = threading.RLock()


class _AllLeft(LayerproofError):
    """Ends a pass that no row continues."""


class TorchModel(Model):
    """Runs the user's own module, in eval mode and without gradients, autocast or TF32."""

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
        if any(nn.parameter.is_lazy(tensor) for _, tensor in named_weights(module)):
            raise ModelError(f"{self.name} has lazy layers with no weights yet; give --weights")
        if not any(isinstance(part, nn.Embedding | nn.EmbeddingBag) for part in self._modules):
            self.input_type = torch.float32
        self._compiled = any(map(_is_compiled, self._modules))
        self._signature = Signature(module)
        self._sample = _first_weight(module)

    @property
    def device(self) -> torch.device:
        return self._sample.device

    @property
    def on_cpu(self) -> bool:
        return self._sample.is_cpu

    @property
    def dtypes(self) -> list[torch.dtype]:
        found = {tensor.dtype for _, tensor in named_weights(self.module)}
        return [dtype for dtype in found if dtype.is_floating_point] or [torch.float32]

    @property
    def size(self) -> int:
        return sum(t.numel() * t.element_size() for _, t in named_weights(self.module))

    def move(self, device: torch.device) -> None:
        self._sample = _first_weight(self.module.to(device)).to(device)
        if device.type != "meta":  # Where there are no values to check.
            moved(self.module)

    def fingerprint(self) -> str:
        return fingerprint(self.module)

    def examples(self) -> list[Raw]:
        for part in self._modules:
            if isinstance(part, nn.Conv2d):
                return [torch.rand(2, part.in_channels, s, s) for s in (32, 28, 224, 64, 96, 8)]
            if isinstance(part, nn.Conv1d):
                return [torch.rand(2, part.in_channels, size) for size in (128, 1024)]
            if isinstance(part, nn.RNNBase):
                return [torch.rand(2, 8, part.input_size)]
            if isinstance(part, nn.Embedding):
                return [torch.ones(2, 8, dtype=torch.int64)]
            if isinstance(part, nn.Linear):
                return [torch.rand(2, part.in_features), torch.rand(2, 8, part.in_features)]
        return []

    def suits_channels_last(self, images: Tensor) -> bool:
        """A deep CNN on a CPU otherwise reorders its activations around every convolution."""
        convolutions = sum(isinstance(part, nn.Conv2d) for part in self._modules)
        if convolutions < DEEP_CNN or not self._sample.is_cpu:
            return False
        images = self._place(images)
        usual = self._forward(images, [])
        try:
            other = self._forward(images.contiguous(memory_format=torch.channels_last), [])
        except ModelError:  # As `view` does on such a tensor.
            return False
        return bool((other - usual).norm() <= 1e-5 * usual.norm())

    def trace(self, inputs: Inputs) -> tuple[Dataflow, int]:
        inputs = self._place(inputs)
        tracer = Tracer(inputs)
        hooks = tracer.hooks({path: part for path, part in self._named.items() if path})
        with tracer:
            scores = self._forward(inputs, hooks)
        return tracer.finish(scores), count_rows(inputs)

    def tap(self, layers: Sequence[Layer], reducers: Sequence[Reducer]) -> Tapped:
        return self._tap(layers, reducers, gradients=False)

    def tap_with_gradients(self, layers: Sequence[Layer], reducers: Sequence[Reducer]) -> Tapped:
        return self._tap(layers, reducers, gradients=True)

    def _tap(self, layers: Sequence[Layer], reducers: Sequence[Reducer], gradients: bool) -> Tapped:
        plan = []
        for layer, reducer in zip(layers, reducers, strict=True):
            path, call, before = parse_layer_name(layer.name)
            if path not in self._named:
                raise ModelError(f"{self.name} has no module {path!r}")
            plan.append((self._named[path], before, (layer, reducer, call)))
        masked = any(layer.tokens for layer in layers)
        watch = Watch(self.module, self.name, self._sample)
        twin = Twin(self.module, [(part, before) for part, before, _ in plan], watch)

        def traced(inputs: Inputs, mask: Tensor | None) -> tuple[Tensor, list[Tensor]]:
            taps = [Tap(*tap, before, mask, None) for _, before, tap in plan]
            scores = class_scores(twin(taps, *self._signature.bind(inputs)))
            return twin.checked(scores), [tap.result() for tap in taps]

        def run(inputs: Inputs) -> tuple[Tensor, list[Tensor]]:
            inputs = self._place(inputs)
            mask = self._signature.mask(inputs) if masked else None
            if tracing():
                return traced(inputs, mask)
            watch.check()
            thread = threading.get_ident()
            hooks = [(part, before, Tap(*tap, before, mask, thread)) for part, before, tap in plan]
            return self._forward(inputs, hooks, gradients), [tap.result() for _, _, tap in hooks]

        return run

    def exit_at(self, layer: Layer) -> Callable[[Inputs, Chooser], Tensor | None]:
        path, call, before = parse_layer_name(layer.name)
        check_weights = Watch(self.module, self.name, self._sample).check

        def run(inputs: Inputs, choose: Chooser) -> Tensor | None:
            check_weights()
            thread, calls = threading.get_ident(), itertools.count(1)

            def narrow(module: nn.Module, args: Any, kwargs: Any, output: Any = None) -> Any:
                if threading.get_ident() != thread or next(calls) != call:
                    return None
                activations = args[0] if before else output
                if not len(rows := choose(activations)):
                    raise _AllLeft
                return ((activations[rows], *args[1:]), kwargs) if before else activations[rows]

            try:
                return self._forward(self._place(inputs), [(self._named[path], before, narrow)])
            except _AllLeft:
                return None

        return run

    def _forward(self, inputs: Inputs, hooks: Sequence[Hook], gradients: bool = False) -> Tensor:
        args, kwargs = self._signature.bind(inputs)
        try:
            with Borrowed(self._modules, hooks):
                special = self._compiled or self._sample.is_cuda or torch.is_grad_enabled()
                if not (special or self._under_autocast()):
                    return class_scores(self.module(*args, **kwargs))
                with self._plainly(gradients):
                    return class_scores(self.module(*args, **kwargs))
        except LayerproofError:
            raise
        except Exception as error:
            raise ModelError(
                f"{self.name} failed on {describe_inputs(inputs)}, with {describe(error)}"
            ) from error

    def _under_autocast(self) -> bool:
        if self._sample.is_cpu or self._sample.is_meta:
            return torch.is_autocast_enabled("cpu")
        return torch.is_autocast_enabled(self._sample.device.type)

    def _plainly(self, gradients: bool) -> ExitStack:
        stack = ExitStack()
        if not gradients:
            stack.enter_context(torch.no_grad())
        if self._sample.is_cuda:  # Convolutions there use TF32 unless told otherwise.
            stack.enter_context(exact_float32())
        if self._under_autocast():
            stack.enter_context(full_precision(self.device))
        if self._compiled:
            stack.enter_context(_eager_lock)  # The stance is global.
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        return stack

    def _place(self, inputs: Any) -> Any:
        """A batch on the model's device, with floats in the model's precision."""
        if isinstance(inputs, Tensor):
            if inputs.is_cpu and self._sample.is_cpu and inputs.dtype == self._sample.dtype:
                return inputs
            return inputs.to(self._sample if inputs.is_floating_point() else self._sample.device)
        if isinstance(inputs, dict):
            return {key: self._place(value) for key, value in inputs.items()}
        return tuple(map(self._place, inputs))


def _first_weight(module: nn.Module) -> Tensor:
    weights = (tensor for _, tensor in named_weights(module) if tensor.is_floating_point())
    return next(weights, torch.empty(0))


def _is_compiled(module: nn.Module) -> bool:
    """By `torch.compile(module)`, `module.compile()` or `torch.compile(module.forward)`."""
    wrapped = hasattr(module, "_orig_mod") or module._compiled_call_impl is not None
    return wrapped or hasattr(module.forward, "_torchdynamo_orig_callable")
