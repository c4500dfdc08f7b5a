"""Whose code a function or class is, which decides whether it is interpreted, folded or called as it is."""

import builtins
import functools
import inspect
import sys
import types
from typing import Any

import numpy as np

_NUMERICAL = frozenset({"numpy", "scipy"})
_NOT_INTERPRETED = _NUMERICAL | sys.stdlib_module_names | {"pandas", "matplotlib"}
_PURE_MODULES = _NUMERICAL | {
    "math", "cmath", "operator", "_operator", "itertools", "string", "fractions", "statistics",
    "typing", "numbers",
}  # fmt: skip
_IMPURE_MODULES = ("numpy.random", "numpy.testing", "numpy.ctypeslib", "scipy.io", "scipy.datasets")
_IMPURE_NUMPY = frozenset(
    """save savez savez_compressed savetxt load loadtxt genfromtxt fromfile fromregex memmap tofile dump
    seterr geterr seterrcall geterrcall setbufsize set_printoptions get_printoptions printoptions array2string
    array_str array_repr info show_config show_runtime nditer ndenumerate broadcast rvs setflags""".split()  # noqa: SIM905
)
_PURE_BUILTINS = frozenset(
    """abs all any ascii bin bool bytes chr complex divmod float format frozenset hex int issubclass len max
    min oct ord pow range repr round set slice sorted str sum""".split()  # noqa: SIM905
)
_IMMUTABLE = (str, bytes, int, float, complex, tuple, frozenset, range, slice, np.generic, np.dtype, np.ufunc)
_HEAP_TYPE = 1 << 9
_OBSERVERS = frozenset({"logging", "warnings", "_warnings", "pprint"})


def module_of(thing: Any) -> str:
    owner = getattr(thing, "__objclass__", None)
    name = getattr(owner or thing, "__module__", None)
    if not isinstance(name, str):
        name = type(getattr(thing, "__self__", thing)).__module__
    return name


def name_of(function: Any) -> str:
    return getattr(function, "__name__", type(function).__name__)


def package_of(thing: Any) -> str:
    return module_of(thing).partition(".")[0]


def is_library(thing: Any) -> bool:
    """Whether a function or class belongs to Python or to a library that is called, not looked into."""
    if inspect.isfunction(thing):  # A decorator's wrapper borrows `__module__`.
        return is_library_module(thing.__globals__.get("__name__") or "")
    if isinstance(thing, type) and thing.__module__ == "builtins":  # So says a class that `exec` made.
        return not thing.__flags__ & _HEAP_TYPE or hasattr(builtins, thing.__name__)
    return is_library_module(module_of(thing))


@functools.cache
def is_library_module(name: str) -> bool:
    package = name.partition(".")[0]
    if package in sys.stdlib_module_names:  # Users name their own files `signal.py` or `code.py`.
        file = getattr(sys.modules.get(package), "__file__", None)
        return package in sys.modules and (file is None or file.startswith(sys.base_prefix))
    return package in _NOT_INTERPRETED


def is_pure_module(module: Any) -> bool:
    """Whether a module keeps no state of its own."""
    return module.__name__.partition(".")[0] in _PURE_MODULES and not module.__name__.startswith(
        _IMPURE_MODULES
    )


def is_pure(function: Any) -> bool:
    """Whether a call changes at most the arrays that it is given, and depends only on its arguments."""
    if isinstance(function, np.ufunc):
        return True
    name, module = name_of(function), module_of(function)
    package = module.partition(".")[0]
    if package in _NUMERICAL:
        return not (name in _IMPURE_NUMPY or module.startswith(_IMPURE_MODULES) or _may_draw(function))
    owner = getattr(function, "__objclass__", None) or getattr(function, "__self__", None)
    if owner is not None and not inspect.ismodule(owner):
        return issubclass(owner if isinstance(owner, type) else type(owner), _IMMUTABLE)
    if package == "builtins":
        return name in _PURE_BUILTINS
    return package in _PURE_MODULES or (package == "_bisect" and name.startswith("bisect"))


def _may_draw(function: Any) -> bool:
    try:
        return not {"rng", "seed", "random_state"}.isdisjoint(inspect.signature(function).parameters)
    except (TypeError, ValueError):
        return False


def only_observes(function: Any) -> bool:
    """Whether a call with effects neither changes nor keeps its arguments."""
    is_writer = package_of(function) in ("numpy", "_io") and name_of(function).startswith(("save", "write"))
    return function is print or is_writer or package_of(function) in _OBSERVERS


def is_plain_class(kind: type) -> bool:
    """Whether all the state of an instance is in attributes, and all its behaviour in the user's code."""
    if kind is types.SimpleNamespace:
        return True
    harmless = ("builtins.object", "abc.ABC", "typing.Generic", "typing.Protocol", "argparse.")
    bases = (base for base in kind.__mro__ if is_library(base))
    is_dataclass = hasattr(kind, "__dataclass_fields__")  # `make_dataclass` claims the module `types`.
    is_own = all(
        f"{b.__module__}.{b.__name__}".startswith(harmless) or (b is kind and is_dataclass) for b in bases
    )
    return is_own and kind.__getattribute__ is object.__getattribute__
