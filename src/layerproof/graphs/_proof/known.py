"""The library code that a model may use, since its results depend only on its arguments."""

import abc
import argparse
import builtins
import collections
import contextlib
import copyreg
import enum
import functools
import itertools
import math
import operator
import sys
import sysconfig
import types
import typing
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

CONSTANTS = (
    types.NoneType, types.EllipsisType, types.NotImplementedType, bool, int, float, complex, str,
    bytes, range, torch.dtype, torch.device, torch.layout, torch.memory_format,
)  # fmt: skip
BUILTINS = (
    "abs", "all", "any", "bool", "callable", "dict", "divmod", "enumerate", "filter", "float",
    "frozenset", "getattr", "hasattr", "int", "isinstance", "issubclass", "iter", "len", "list",
    "map", "max", "min", "next", "object", "pow", "print", "range", "reversed", "round", "set",
    "slice", "sorted", "str", "sum", "super", "tuple", "zip",
)  # fmt: skip
PURE = (
    *(getattr(builtins, name) for name in BUILTINS),
    *(getattr(operator, name) for name in ("add", "sub", "mul", "neg", "matmul", "itemgetter")),
    *(getattr(itertools, name) for name in ("chain", "islice", "pairwise", "product")),
    collections.OrderedDict, collections.defaultdict, collections.deque, contextlib.nullcontext,
    functools.partial, functools.reduce, tuple.__new__, types.SimpleNamespace, warnings.warn,
    abc.ABC, argparse.Namespace, enum.Enum, enum.IntEnum, enum.ReprEnum, enum.StrEnum,
    typing.Generic, vars(typing)["OrderedDict"],
    math, torch.nn.functional, torch.Tensor, torch.Size, torch.FloatTensor, torch.LongTensor,
    torch.device, torch.finfo, torch.is_tensor, torch.is_grad_enabled,
    vars(torch.jit)["is_scripting"],
    np.ndarray, np.dtype, np.empty(0).__reduce__()[0], np.float64().__reduce__()[0],
    vars(copyreg)["_reconstructor"],
)  # fmt: skip
"""The last few are how pickling spells an array or an object."""
PACKAGES = (
    "torch.nn.", "torch.functional.", "torch._tensor.", "torch.autograd.grad_mode.",
    "torch.utils._contextlib.", "torch_geometric.nn.", "torch_geometric.utils.",
    "torch_geometric.data.data.", "torch_geometric.data.batch.", "torch_geometric.data.storage.",
    "torch_geometric.edge_index.", "torch_geometric.typing.", "torch_geometric.experimental.",
    "torch_geometric.deprecation.",
)  # fmt: skip
NATIVE = ("math", "torch._C._nn", "torch._C._linalg", "torch._C._special")
LIBRARIES = (
    "torch.",
    "torch_geometric.",
    "layerproof.graphs.",
    "layerproof.models.",
    "namedtuple_",
)
STANDARD = sysconfig.get_path("stdlib")


def is_library(namespace: Mapping[str, Any]) -> bool:
    """Whether the module with these globals is torch's, PyG's, Python's or ours."""
    name = str(namespace.get("__name__"))
    standard = name.partition(".")[0] in sys.stdlib_module_names
    standard &= str(namespace.get("__file__") or STANDARD).startswith(STANDARD)
    return standard or f"{name}.".startswith(LIBRARIES) or _is_generated(namespace)


def is_known(item: object) -> bool:
    """Whether it is a function, class or module of a library that a model may use."""
    if any(item is each for each in PURE) or isinstance(item, np.ufunc):
        return True
    if isinstance(item, types.FunctionType):
        home = item.__globals__
        return f"{home.get('__name__')}.".startswith(PACKAGES) or _is_generated(home)
    if isinstance(item, type):
        plain = issubclass(item, BaseException | np.number) and not is_users(item)
        return plain or f"{item.__module__}.".startswith(PACKAGES)
    if isinstance(item, types.BuiltinFunctionType):
        in_torch = getattr(torch._C._VariableFunctions, item.__name__, None) is item
        return (in_torch and not item.__name__.startswith("from")) or item.__module__ in NATIVE
    return getattr(item, "__objclass__", None) is torch._C.TensorBase


def is_users(kind: type) -> bool:
    """Whether it is a class written in Python, outside the libraries."""
    home = sys.modules.get(kind.__module__)
    immutable = kind.__flags__ & 1 << 8
    return not immutable and not (home is not None and is_library(vars(home)))


def _is_generated(namespace: Mapping[str, Any]) -> bool:
    """By PyG, for each kind of layer."""
    name = str(namespace.get("__name__"))
    return name.endswith(("_propagate", "_edge_updater")) and "CollectArgs" in namespace
