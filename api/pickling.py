"""What a jitted function needs in order to travel: a name that `pickle` can follow, and its source.

cloudpickle sends a function from a script, a notebook or a closure as bytecode alone, perhaps to a machine
that lacks its file. The tracer needs the text for loops and branches, so the text goes along.
"""

import inspect
import linecache
import operator
import sys
import types
from collections.abc import Iterator
from typing import Any

from varjit.wrappers import Wrapper

TWIN = "._twin"


def named(function: Any, name: str) -> Any:
    """What has this qualified name in the function's module, or None."""
    try:
        return operator.attrgetter(name)(sys.modules[function.__module__])
    except (AttributeError, KeyError):
        return None


def twin_of(function: types.FunctionType) -> types.FunctionType:
    """A copy that is named as the attribute `_twin` of whatever has the function's name."""
    twin = types.FunctionType(
        function.__code__,
        function.__globals__,
        function.__name__,
        function.__defaults__,
        function.__closure__,
    )
    for name in ("__kwdefaults__", "__dict__", "__doc__", "__module__"):
        setattr(twin, name, getattr(function, name))
    twin.__qualname__ = function.__qualname__ + TWIN
    return twin


def source_texts(function: Any) -> dict[str, str]:
    """The files or cells that define the functions of its module, unless a receiver would import that."""
    module = getattr(function, "__module__", "")
    if module != "__main__" and "<" not in getattr(function, "__qualname__", ""):
        return {}
    values = [function, *getattr(sys.modules.get(module), "__dict__", {}).values()]
    files = {
        f.__code__.co_filename for value in values for f in _functions_in(value) if f.__module__ == module
    }
    return {file: text for file in sorted(files) if (text := "".join(linecache.getlines(file)))}


def _functions_in(value: Any) -> Iterator[types.FunctionType]:
    for member in vars(value).values() if isinstance(value, type) else [value]:
        if isinstance(member, (types.FunctionType, Wrapper, staticmethod, classmethod)):
            forms = member, inspect.unwrap(member)  # type: ignore[arg-type]
            yield from (form for form in forms if isinstance(form, types.FunctionType))
