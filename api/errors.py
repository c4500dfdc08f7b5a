"""How varjit says that a function cannot be compiled."""

import types
from typing import Any

from varjit.graph.core import Source
from varjit.graph.errors import CompileError, Refusal

BUG_REMEDY = "This is a bug in varjit; please report it with this function."


class FallbackWarning(UserWarning):
    """A function runs in Python, or keeps being recompiled. Its results are still right."""


def definition_of(function: Any) -> Source | None:
    code = getattr(function, "__code__", None)
    return Source(code.co_filename, code.co_firstlineno) if isinstance(code, types.CodeType) else None


def as_compile_error(error: Exception, function: Any = None) -> CompileError:
    """What to tell the user about an exception from tracing, compiling or loading a function."""
    if isinstance(error, CompileError):
        return error
    place = getattr(error, "source", None) or definition_of(function)
    if isinstance(error, Refusal):
        return CompileError(error.cause, error.remedy, place)
    if isinstance(error, (RecursionError, MemoryError, OSError)):
        return CompileError(f"the process lacks what compiling needs ({error!r})", "", place)
    return CompileError(f"internal error ({type(error).__name__}: {error})", BUG_REMEDY, place)
