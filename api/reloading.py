"""Has IPython's `%autoreload` give a decorated function its new body, as it does for a plain one.

It reloads a module, and then updates each old object in place by the first of its rules that applies. So a
name that was imported from the module follows the file.
"""

import functools
import inspect
import sys
import types
from typing import Any

from varjit.wrappers import Wrapper


def follow_reloads() -> None:
    if "IPython" in sys.modules:
        _add_rule()


@functools.cache
def _add_rule() -> None:
    from IPython.extensions import autoreload

    def applies(old: Any, new: Any) -> bool:
        # An edit may also add the decorator or take it away.
        pair = _unbound(old), _unbound(new)
        are_functions = all(isinstance(each, (Wrapper, types.FunctionType)) for each in pair)
        return are_functions and any(isinstance(each, Wrapper) for each in pair)

    def update(old: Any, new: Any) -> None:
        # Compiled callers hold the old body, and notice when its code changes.
        autoreload.update_generic(inspect.unwrap(old), inspect.unwrap(new))
        if type(_unbound(old)) is type(_unbound(new)) and _unbound(old) is not _unbound(new):
            _unbound(old)._become(_unbound(new))

    autoreload.UPDATE_RULES.insert(0, (applies, update))


def _unbound(function: Any) -> Any:
    return function.__func__ if isinstance(function, types.MethodType) else function
