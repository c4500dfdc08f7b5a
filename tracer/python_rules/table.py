"""The table of Python's own functions that the interpreter traces itself.

An entry takes the interpreter and the call's arguments. It may answer `NotImplemented` to have the call
treated like any other.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from varjit.tracer.errors import Unsupported
from varjit.tracer.interpreter import Interpreter
from varjit.tracer.objects import Value

PYTHON_RULES: dict[Any, Callable[..., Any]] = {}


def stands_for(*functions: Any, settles: int = 0) -> Callable[[Any], Any]:
    """List a function, which is traced for each alternative of its first `settles` arguments."""

    def register(rule: Any) -> Any:
        signature = inspect.signature(rule)

        def entry(interpreter: Interpreter, /, *args: Value, **kwargs: Value) -> Any:
            try:
                signature.bind(interpreter, *args, **kwargs)
            except TypeError as error:
                raise Unsupported(f"these arguments of {functions[0].__name__} cannot be compiled") from error
            first, rest = args[:settles], args[settles:]
            return interpreter.using(first, lambda *given: rule(interpreter, *given, *rest, **kwargs))

        PYTHON_RULES.update(dict.fromkeys(functions, entry))
        return rule

    return register
