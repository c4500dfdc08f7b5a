"""The source that a pickled function takes with it.

cloudpickle sends a function from a script, a notebook or a closure as bytecode alone, perhaps to a machine
that lacks its file. The tracer needs the text for loops and branches, so the text goes along.
"""

import functools
import inspect
import linecache
import sys
import types
from collections.abc import Iterator
from typing import Any

from varjit.wrappers import Wrapper


def source_texts(function: Any) -> dict[str, str]:
    """The files or cells that define the functions of its module, unless a receiver would import that."""
    while isinstance(function, functools.partial):
        function = function.func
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
