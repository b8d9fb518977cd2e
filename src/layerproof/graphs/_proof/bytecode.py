"""What a Python function names, on any of its paths."""

import dis
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from types import CodeType

ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")
KEYS = ("LOAD_CONST", "LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_DEREF")
REFUSED = {
    "STORE_GLOBAL": "changes the global {}",
    "DELETE_GLOBAL": "changes the global {}",
    "IMPORT_NAME": "imports {} as it runs",
    "LOAD_BUILD_CLASS": "defines a class as it runs",
}
DUNDERS = ("__name__", "__class__", "__call__", "__init__")
"""The others, such as `__dict__` and `__globals__`, lead to things that are not named."""


@dataclass(frozen=True)
class Name:
    """A global, or a variable of the closure, with the attributes that are taken from it."""

    name: str
    is_global: bool
    attributes: tuple[str, ...]
    looked_up: bool
    """All that is done with it is to read one item."""


@dataclass
class Uses:
    """Of a function, and of those that it defines."""

    codes: set[CodeType] = field(default_factory=set)
    outside: list[Name] = field(default_factory=list)
    attributes: set[str] = field(default_factory=set)
    stored: set[str] = field(default_factory=set)
    """The attributes that it sets, on anything."""
    faults: list[str] = field(default_factory=list)


def uses(code: CodeType) -> Uses:
    found = Uses()
    _read(code, set(code.co_freevars), found)
    hidden = (name for name in found.attributes - {*DUNDERS} if name.startswith(("__", "gi_")))
    found.faults += [f"looks inside objects with {name}" for name in sorted(hidden)]
    return found


def assigns(code: CodeType, name: str) -> bool:
    """Whether it sets this global."""
    steps = dis.get_instructions(code) if name in code.co_names else iter(())
    own = any(step.opname == "STORE_GLOBAL" and step.argval == name for step in steps)
    return own or any(assigns(inner, name) for inner in _inner(code))


def _inner(code: CodeType) -> Iterator[CodeType]:
    return (constant for constant in code.co_consts if isinstance(constant, CodeType))


def _is_singleton(step: dis.Instruction) -> bool:
    """Python 3.14 itself compares builtins such as `any` by identity."""
    return repr(step.argval) in ("None", "True", "False") or step.opname == "LOAD_COMMON_CONSTANT"


def _taken(steps: list[dis.Instruction]) -> tuple[str, ...]:
    """The attributes that these steps begin by taking."""
    return tuple(step.argval for step in takewhile(lambda s: s.opname in ATTRIBUTES[:2], steps))


def _looks_up(steps: list[dis.Instruction]) -> bool:
    """Whether they begin with [key] or [key.attribute]."""
    if steps[0].opname not in KEYS:
        return False
    last = steps[1 + len(_taken(steps[1:]))]
    return last.opname == "BINARY_SUBSCR" or (last.opname, last.argrepr) == ("BINARY_OP", "[]")


def _read(code: CodeType, closure: set[str], found: Uses) -> None:
    """`closure` has the variables that outlive a call of the outermost function."""
    found.codes.add(code)
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for at, step in enumerate(steps):
        kind, name = step.opname, step.argval
        if kind == "LOAD_GLOBAL" or (kind == "LOAD_DEREF" and name in closure):
            taken = _taken(steps[at + 1 :])
            looked_up = _looks_up(steps[at + 1 + len(taken) :])
            found.outside.append(Name(name, kind == "LOAD_GLOBAL", taken, looked_up))
        elif kind in ATTRIBUTES:
            found.attributes.add(name)
        elif kind in ("STORE_ATTR", "DELETE_ATTR"):
            found.stored.add(name)
        elif kind in ("STORE_DEREF", "DELETE_DEREF") and name in closure:
            found.faults.append(f"changes the nonlocal {name}")
        elif kind in REFUSED:
            found.faults.append(REFUSED[kind].format(name))
        elif kind == "PUSH_EXC_INFO" and steps[at + 1].opname != "WITH_EXCEPT_START":
            found.faults.append("catches errors, which may depend on the graph")
        elif kind == "IS_OP" and not _is_singleton(steps[at - 1]):
            found.faults.append("uses `is` other than with None, True or False")
    if code.co_name == "__exit__":
        found.faults.append("may catch errors, which may depend on the graph")
    for inner in _inner(code):
        _read(inner, closure & {*inner.co_freevars}, found)
