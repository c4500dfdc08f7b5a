"""What the user's own code may change when a host call runs it.

Reads of the outside are made when the call begins, so one that follows such a change would be stale. The
bytecode of the function, and of all the user's code that it can get to by name, tells which variables and
attributes it sets and which arrays and containers it has at hand to write. Reading one of those afterwards
is refused.
"""

import dis
import functools
import inspect
import itertools
import types
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from varjit.tracer import library
from varjit.tracer.attempts import MAX_ITEMS
from varjit.tracer.objects import Closure, Instance, Partial, parts

_ATOMS = (types.NoneType, int, float, complex, str, bytes, np.generic)
_SETTERS = frozenset({"STORE_GLOBAL", "DELETE_GLOBAL", "STORE_DEREF", "STORE_ATTR", "DELETE_ATTR"})
_CHANGING_METHODS = frozenset(
    "append extend insert pop clear update setdefault remove sort fill at copyto".split()  # noqa: SIM905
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


def _at_hand(function: types.FunctionType, instructions: list[dis.Instruction]) -> list[Any]:
    named = [function.__globals__.get(each.argval) for each in instructions if each.opname == "LOAD_GLOBAL"]
    cells = [cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()]
    return [*named, *cells, function.__defaults__, function.__kwdefaults__]


def _leads_to(value: Any, names: set[str]) -> Sequence[Any]:
    """What code that uses these attribute names can get to from a value."""
    match value:
        case Closure():
            return [value.frame.function]
        case Partial():
            return parts(value)
        case Instance():
            return [value.type, value.real]
        case tuple() | list() | dict():
            return list(itertools.islice(value.values() if isinstance(value, dict) else value, MAX_ITEMS))
        case types.MethodType() | types.BuiltinMethodType():
            return [getattr(value, "__func__", None), value.__self__]
        case functools.partial():
            return [value.func, value.args, value.keywords]
        case property():
            return [value.fget, value.fset]
        case classmethod() | staticmethod():
            return [value.__func__]
    is_module, is_class = inspect.ismodule(value), isinstance(value, type)
    if library.is_library_module(value.__name__) if is_module else is_class and library.is_library(value):
        return []
    members = getattr(value, "__dict__", {}).items()
    found = [each for name, each in members if name in names or (name.startswith("__") and callable(each))]
    return [*found, *value.__bases__] if is_class else [*found, type(value)]


def possible_changes(callbacks: list[Any]) -> set[str | int]:
    """The names that these may set, and the ids of the arrays, lists and dicts that they may write."""
    changes: set[str | int] = set()
    names: set[str] = set()
    seen: set[int] = set()
    found, writes_items = {id(each): each for each in callbacks}, False
    while len(seen) < len(found):  # A function that is found late may name a member of an earlier object.
        reached = []
        for key, value in found.items():
            if key not in seen and inspect.isfunction(value) and not library.is_library(value):
                instructions = list(_instructions(value.__code__))
                names.update(each.argval for each in instructions if each.opcode in dis.hasname)
                changes.update(
                    each.argval
                    for each in instructions
                    if each.opname in _SETTERS and each.argval not in value.__code__.co_cellvars
                )
                writes_items = writes_items or any(map(_writes_items, instructions))
                reached += _at_hand(value, instructions)
        seen.update(found)
        reached += [each for value in found.values() for each in _leads_to(value, names)]
        found.update((id(each), each) for each in reached if not isinstance(each, _ATOMS))
    if writes_items:
        changes.update(key for key, value in found.items() if isinstance(value, (np.ndarray, list, dict)))
    return changes
