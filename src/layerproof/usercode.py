"""Import what the user names as `file.py:name` or `package.module:name`."""

import hashlib
import importlib
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

from layerproof.errors import LayerproofError, describe

Function: TypeAlias = Callable[..., Any] | str
"""A function, or a reference to one."""


def resolve_function(function: Function) -> Callable[..., Any]:
    return load_callable(function) if isinstance(function, str) else function


def function_name(function: Function) -> str:
    """A function's own name, without the path of its file."""
    if isinstance(function, str):
        return function.rpartition(":")[2]
    return str(getattr(function, "__name__", type(function).__name__))


def load_callable(reference: str) -> Callable[..., Any]:
    """The function or class that `reference` names. This runs the named file or module."""
    source, _, name = reference.rpartition(":")
    if not source or not name:
        raise LayerproofError(f"{reference}: expected file.py:name or package.module:name")
    if source.endswith(".py") and not Path(source).is_file():
        raise LayerproofError(f"{source}: no such file")
    try:
        module = _import_file(Path(source)) if source.endswith(".py") else _import_name(source)
    except (Exception, SystemExit) as error:
        raise LayerproofError(f"{source}: importing it failed with {describe(error)}") from error
    found: object = module
    for part in name.split("."):
        found = getattr(found, part, None)
    if not callable(found):
        raise LayerproofError(f"{source} has no function or class called {name!r}")
    return found


def _import_name(name: str) -> ModuleType:
    _search(Path.cwd())
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    path = path.resolve()
    _search(path.parent)
    # A name of its own, so that two files called model.py never stand in for each other.
    name = "layerproof_user_" + hashlib.sha256(bytes(path) + path.read_bytes()).hexdigest()[:16]
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _search(folder: Path) -> None:
    """Let the user's code import its neighbours, as it could when run as a script."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
