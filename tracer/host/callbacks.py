"""What the user's own code may change when a host call runs it.

Reads of the outside are made when the call begins, so one that follows such a change would be stale. The
bytecode of the function, and of the functions that it names, tells which variables and attributes it sets
and which arrays and containers it has at hand to write. Reading one of those afterwards is refused.
"""

import dis
import inspect
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from varjit.tracer import library
from varjit.tracer.objects import Closure, Instance, Partial

_SETTERS = frozenset({"STORE_GLOBAL", "DELETE_GLOBAL", "STORE_DEREF", "STORE_ATTR", "DELETE_ATTR"})
_CHANGING_METHODS = frozenset(
    {
        "append",
        "extend",
        "insert",
        "pop",
        "clear",
        "update",
        "setdefault",
        "remove",
        "sort",
        "fill",
        "at",
        "copyto",
    }
)


def is_users_code(value: Any) -> bool:
    """Whether a value is code of the user's, which a library function that is given it may run."""
    if isinstance(value, Instance):
        return any("__call__" in vars(base) for base in value.type.__mro__[:-1])
    function = getattr(value, "__func__", value) if inspect.ismethod(value) else value
    if inspect.isfunction(function):
        return not library.is_library(function) and not library.module_of(function).startswith(
            "varjit.tracer"
        )
    return isinstance(value, (Closure, Partial))


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    for instruction in dis.get_instructions(code):
        yield instruction
        if isinstance(instruction.argval, types.CodeType):
            yield from _instructions(instruction.argval)


def _writes_items(instruction: dis.Instruction) -> bool:
    is_in_place = instruction.opname == "BINARY_OP" and instruction.argrepr.endswith("=")
    is_store = instruction.opname in ("STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR")
    return (
        is_in_place
        or is_store
        or (instruction.opcode in dis.hasname and instruction.argval in _CHANGING_METHODS)
    )


def _functions(value: Any) -> list[Any]:
    if isinstance(value, Closure):
        return [value.frame.function]
    if isinstance(value, Partial):
        return _functions(value.function)
    if isinstance(value, Instance):
        return [member for base in value.type.__mro__ for member in vars(base).values()]
    return [value.__func__ if inspect.ismethod(value) else value]


def possible_changes(callbacks: list[Any]) -> set[str | int]:
    """The names that these may set, and the ids of the arrays, lists and dicts that they may write."""
    changes: set[str | int] = set()
    pending, seen = [function for each in callbacks for function in _functions(each)], set()
    while pending:
        function = pending.pop()
        if not inspect.isfunction(function) or library.is_library(function) or function in seen:
            continue
        seen.add(function)
        code, instructions = function.__code__, list(_instructions(function.__code__))
        own = set(code.co_cellvars)
        changes.update(
            each.argval for each in instructions if each.opname in _SETTERS and each.argval not in own
        )
        named = [
            function.__globals__.get(each.argval) for each in instructions if each.opname == "LOAD_GLOBAL"
        ]
        named += [cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()]
        pending += named
        if any(map(_writes_items, instructions)):
            changes.update(id(value) for value in named if isinstance(value, (np.ndarray, list, dict)))
    return changes
