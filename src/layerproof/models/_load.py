"""From whatever names or holds a model to a `Model`."""

import os
import re
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from layerproof.devices import pick_device
from layerproof.errors import ModelError, describe
from layerproof.models._hub import HubModel, load_hub_model
from layerproof.models._model import Model
from layerproof.models._timm import timm_processor
from layerproof.models._torch import TorchModel
from layerproof.usercode import load_callable

FORMS = "file.py:factory, package.module:factory, a .onnx file or hf:NAME"
CONVERT = "export it with torch.onnx.export, or name the code that builds it as file.py:factory"
REFUSED = {
    **dict.fromkeys(
        (".pt2", ".ts", ".jit", ".torchscript", ".pkl", ".pickle", ".joblib"),
        f"loading this format can run code; {CONVERT}",
    ),
    **dict.fromkeys(
        (".pt", ".pth", ".bin", ".ckpt", ".safetensors"),
        "weights alone are not a model, and a pickled or TorchScript model can run code; "
        "use file.py:factory with --weights, or export it with torch.onnx.export",
    ),
    **dict.fromkeys(
        (".h5", ".keras", ".pb", ".tflite"),
        'convert it to ONNX first, for example with Keras\'s model.export(path, format="onnx")',
    ),
    ".py": "add the function or class that builds the model, as in file.py:factory",
}
ENTRIES = ("state_dict", "model_state_dict", "model", "net")
PREFIXES = ("module.", "_orig_mod.", "model.")


def load_model(model: Any, weights: str | os.PathLike[str] | None = None) -> Model:
    """A torch module, or `file.py:factory`, `package.module:factory`, `net.onnx` or `hf:NAME`."""
    if isinstance(model, str | os.PathLike):
        return _from_reference(os.fspath(model), weights)
    if weights is not None:
        raise ModelError("--weights goes with file.py:factory or package.module:factory")
    if isinstance(model, Model):
        return model
    return _from_module(model, None)


def load_on(device: str | None, model: Any, weights: str | os.PathLike[str] | None = None) -> Model:
    """A named torch model goes to this device: by default CUDA, where there is one.

    A module stays where its owner put it, and an ONNX file runs on the CPU.
    """
    place, loaded = pick_device(device), load_model(model, weights)
    if isinstance(model, str | os.PathLike) and isinstance(loaded, TorchModel):
        loaded.move(place)
    elif device is not None and loaded.device != place:
        remedy = "move it with .to()" if isinstance(loaded, TorchModel) else "drop --device"
        raise ModelError(f"{loaded.name} runs on {loaded.device}, not {device}; {remedy}")
    return loaded


def _from_reference(reference: str, weights: str | os.PathLike[str] | None) -> Model:
    suffix = Path(reference).suffix.lower()
    if reference.startswith("hf:"):
        return load_model(load_hub_model(reference.removeprefix("hf:")), weights)
    if suffix == ".onnx":
        from layerproof.models._onnx import OnnxModel  # Spares torch users its import time.

        if not Path(reference).is_file():
            raise ModelError(f"{reference}: no such file")
        return load_model(OnnxModel(Path(reference)), weights)
    if suffix in REFUSED or not re.fullmatch(r".+:[\w.]+", reference):
        raise ModelError(f"{reference}: {REFUSED.get(suffix, f'a model is {FORMS}')}")
    factory = load_callable(reference)
    try:
        module = factory if isinstance(factory, nn.Module) else factory()
    except Exception as error:
        raise ModelError(f"{reference}: calling it failed with {describe(error)}") from error
    if weights is not None and isinstance(module, nn.Module):
        _load_weights(module, Path(weights))
    return _from_module(module, reference)


def _from_module(module: Any, name: str | None) -> Model:
    if not isinstance(module, nn.Module):
        raise ModelError(f"{name or 'the model'} gives {type(module).__name__}, not a torch module")
    model = TorchModel(module, name)
    if hasattr(model.module, "main_input_name") and hasattr(model.module, "config"):
        return HubModel(module, name)
    if settings := getattr(model.module, "pretrained_cfg", None):
        model.processor = timm_processor(settings)
    return model


def _load_weights(module: nn.Module, path: Path) -> None:
    checkpoint, wanted = _read_weights(path), set(module.state_dict())
    try:
        module.load_state_dict(max(_states(checkpoint), key=lambda state: len(wanted & {*state})))
    except Exception as error:
        cause = " ".join(str(error).split())[:300]
        raise ModelError(f"{path}: these weights do not fit the model. {cause}") from error


def _read_weights(path: Path) -> Mapping[Any, Any]:
    if not path.is_file():
        raise ModelError(f"{path}: no such file")
    cause = "it is TorchScript"
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        if not _is_torchscript(path):
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
            if isinstance(checkpoint, Mapping):
                return checkpoint
            cause = f"it holds a {type(checkpoint).__name__}"
    except Exception:
        # torch's own message advises turning weights_only off.
        cause = "it is damaged, holds pickled objects, or is safetensors under another suffix"
    raise ModelError(
        f"{path}: not a file of plain weights, as {cause}; "
        "save model.state_dict() with safetensors or torch.save"
    )


def _states(checkpoint: Mapping[Any, Any]) -> Iterator[Mapping[Any, Any]]:
    """Each way to read a checkpoint: by an entry, and without the prefixes that wrappers add."""
    for state in (*map(checkpoint.get, ENTRIES), checkpoint):
        if isinstance(state, Mapping):
            yield state
            for prefix in PREFIXES:
                if any(str(key).startswith(prefix) for key in state):
                    yield from _states({str(k).removeprefix(prefix): v for k, v in state.items()})


def _is_torchscript(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("constants.pkl") for name in archive.namelist())
