"""Everything outside a model that its own code can reach must be constant, or known to be pure."""

import builtins
import dataclasses
import enum
import functools
import inspect
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from types import CodeType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from layerproof.errors import ModelError
from layerproof.graphs._proof.bytecode import assigns, uses
from layerproof.graphs._proof.known import CONSTANTS, is_known, is_library, is_users
from layerproof.graphs._proof.state import Attribute

BOOKKEEPING = re.compile(r"_.*_|_abc_impl|_field_defaults")
"""What Python itself keeps in a class."""


def check_reach(found: Sequence[tuple[str, Attribute]], ran: set[CodeType]) -> Container[int]:
    """`ran` is the code outside the libraries that ran in a pass. Returns the ids reached."""
    reach = _Reach(ran)
    for _, attribute in found:
        reach.kinds |= dict.fromkeys(filter(is_users, type(attribute.owner).__mro__))
    progress = None
    while progress != (progress := len(reach.seen)):  # Each function may name more attributes.
        for path, attribute in found:
            reach.attribute(path, attribute)
        for kind in list(reach.kinds):
            reach.members(kind)
    reach.check_stores()
    for code in ran - reach.codes:
        raise ModelError(f"it runs {code.co_qualname}, which is no part of the module")
    return reach.seen


class _Reach:
    def __init__(self, ran: set[CodeType]) -> None:
        self.ran = ran
        self.seen: dict[int, object] = {}
        self.kinds: dict[type, None] = {}
        self.codes: set[CodeType] = set()
        self.named: set[str] = set()
        self.stored: set[str] = set()

    def attribute(self, path: str, attribute: Attribute) -> None:
        """The model's own values may be mutable, since a change to them is seen."""
        name = attribute.name
        called = callable(attribute.value) or ("forward" in name and "hooks" in name)
        by_text = id(getattr) in self.seen and is_users(type(attribute.owner))
        if called or name in self.named or (by_text and name != "inspector"):
            if attribute.image is None:
                raise ModelError(f"it uses {path}, whose state cannot be read")
            for item in attribute.shared:
                self.value(item, f"{getattr(item, '__name__', '')} in {path}", "it")

    def members(self, kind: type) -> None:
        for name, member in vars(kind).items():
            functions = list(_functions(member))
            if any(
                inspect.unwrap(f).__code__ in self.ran or f.__code__ in self.ran for f in functions
            ):
                wanted = True
            else:
                by_text = (
                    id(getattr) in self.seen and not functions and not BOOKKEEPING.fullmatch(name)
                )
                wanted = by_text or (name in self.named and not name.startswith("__"))
            field = isinstance(member, MemberDescriptorType) or name in vars(kind).get(
                "_fields", ()
            )
            for item in (functions or [member]) if wanted and not field else ():
                self.value(item, f"{kind.__name__}.{name}", "it")

    def value(self, item: Any, name: str, user: str) -> None:
        if type(item) in CONSTANTS or isinstance(item, np.number) or id(item) in self.seen:
            return
        self.seen[id(item)] = item
        if is_known(item):
            parts = [item.__wrapped__] if "__wrapped__" in getattr(item, "__dict__", ()) else []
        elif isinstance(item, FunctionType) and not is_library(item.__globals__):
            self._function(item)
            defaults = (*(item.__defaults__ or ()), *(item.__kwdefaults__ or {}).values())
            parts = [*defaults, *vars(item).values()]
            name, user = "a default or an attribute of its own", item.__qualname__
        elif isinstance(item, type) and is_users(item):
            self.kinds |= dict.fromkeys(filter(is_users, item.__mro__))
            parts = [base for base in item.__mro__ if not is_users(base)]
        elif (contents := _contents(item)) is not None:
            parts = [type(item), *contents]
        elif callable(item) or isinstance(item, ModuleType):
            raise ModelError(f"{user} uses {name}, which is not known to act the same every time")
        else:
            raise ModelError(
                f"{user} uses {name}, a {type(item).__name__} outside the module that can change; "
                "make it an attribute of the module"
            )
        for part in parts:
            self.value(part, name, user)

    def check_stores(self) -> None:
        """The model has run, so what it sets on a class or a function is there by now."""
        for item in (*self.kinds, *self.seen.values()):
            own = vars(item) if isinstance(item, type | FunctionType) else {}
            for name in sorted(self.stored & own.keys()):
                if not inspect.isdatadescriptor(own[name]):
                    raise ModelError(f"it may change {item.__name__}.{name}, outside the module")  # type: ignore[attr-defined]

    def _function(self, function: FunctionType) -> None:
        found, user = uses(function.__code__), function.__qualname__
        for fault in found.faults:
            raise ModelError(f"{user} {fault}")
        self.codes |= found.codes
        self.named |= found.attributes
        self.stored |= found.stored
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        for outside in found.outside:
            name, attributes = outside.name, list(outside.attributes)
            try:
                if outside.is_global:
                    home = function.__globals__ if name in function.__globals__ else vars(builtins)
                    item: Any = _global(home, name, user)
                else:
                    item = cells[name].cell_contents
                while attributes and isinstance(item, ModuleType):
                    name += f".{attributes[0]}"
                    item = _global(vars(item), attributes.pop(0), user)
            except (KeyError, ValueError):
                raise ModelError(f"{user} uses {name}, which is not defined") from None
            # A table of functions, like a global function, changes only with the program.
            table = outside.looked_up and type(item) is dict and all(map(callable, item.values()))
            for part in item.values() if table else [item]:
                self.value(part, name, user)


def _global(namespace: Mapping[str, Any], name: str, user: str) -> object:
    """It is taken as constant, unless a function beside it sets it."""
    for item in () if is_library(namespace) else list(namespace.values()):
        members = vars(item).values() if issubclass(type(item), type) else [item]
        for function in (each for member in members for each in _functions(member)):
            if function.__globals__ is namespace and assigns(function.__code__, name):
                raise ModelError(
                    f"{user} uses the global {name}, which {function.__name__} changes"
                )
    return namespace[name]


def _functions(member: Any) -> Iterator[FunctionType]:
    """Those behind a class's member."""
    if type(member) is FunctionType:
        yield member
    elif type(member) in (staticmethod, classmethod):
        yield from _functions(member.__func__)
    elif type(member) is property:
        for part in (member.fget, member.fset):
            yield from _functions(part)


def _contents(item: Any) -> list[object] | None:
    """Of a value that cannot change. None for any other."""
    if isinstance(item, tuple | frozenset):
        return [*item, *getattr(item, "__dict__", {}).values()]
    if isinstance(item, slice):
        return [item.start, item.stop, item.step]
    if isinstance(item, enum.Enum):
        return [item.value]
    if type(item) is functools.partial:
        return [item.func, *item.args, *item.keywords.values()]
    if dataclasses.is_dataclass(item) and item.__dataclass_params__.frozen:  # type: ignore[union-attr]
        return [getattr(item, field.name) for field in dataclasses.fields(item)]
    return None
