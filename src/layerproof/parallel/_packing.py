"""Functions, jobs and values as bytes. These pass between a run's own processes, never to disk."""

import importlib
import io
import sys
import threading
from types import ModuleType
from typing import Any

import cloudpickle

USER_FILES = "layerproof_user_"
"""How `usercode` names the modules of files. No other process can import those by name."""

_lock = threading.Lock()
_FRESH = {type(make()): make for make in (threading.local, threading.Lock, threading.RLock)}
"""These belong to one process's threads, so another process gets new ones."""


def pack(value: object) -> bytes:
    """What `pickle.loads` reads."""
    file = io.BytesIO()
    _Pickler(file).dump(value)
    return file.getvalue()


def pack_with_code(value: object) -> bytes:
    """The same, with the classes and functions of the user's files inside."""
    with _lock:
        own = [module for name, module in sys.modules.copy().items() if name.startswith(USER_FILES)]
        for module in own:
            cloudpickle.register_pickle_by_value(module)
        try:
            return pack(value)
        finally:
            for module in own:
                cloudpickle.unregister_pickle_by_value(module)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._storages: dict[object, object] = {}

    def reducer_override(self, value: Any) -> Any:
        # Left to itself, pickle would give tensors that share their memory a copy each.
        if type(value) is getattr(sys.modules.get("torch"), "TypedStorage", None):
            first = self._storages.setdefault((value._cdata, value.dtype), value)
            return NotImplemented if first is value else (_same, (first,))
        if type(value) in _FRESH:
            return _FRESH[type(value)], ()
        # cloudpickle takes only plain modules, and some of torch's are of a subclass.
        if isinstance(value, ModuleType) and type(value) is not ModuleType:
            return importlib.import_module, (value.__name__,)
        if type(value) is not getattr(sys.modules.get("onnxruntime"), "InferenceSession", None):
            return super().reducer_override(value)
        level = int(value.get_session_options().graph_optimization_level)
        return _session, (value._model_bytes or value._model_path, level, value.get_providers())


def _same(value: object) -> object:
    return value


def _session(model: bytes | str, level: int, providers: list[str]) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel(level)
    return onnxruntime.InferenceSession(model, options, providers=providers)
