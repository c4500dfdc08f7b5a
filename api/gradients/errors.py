"""The errors of a gradient that is misused or cannot be taken, raised through the tracer."""

from __future__ import annotations

from typing import TYPE_CHECKING, NoReturn

from varjit.errors import CompileError
from varjit.graph.derivatives import NotDifferentiable
from varjit.tracer.errors import Raises

if TYPE_CHECKING:
    from varjit.tracer.interpreter import Interpreter


class Misuse(Exception):
    """An error of the gradient's own, as opposed to one that the function raises."""


class GradientTypeError(Misuse, TypeError):
    pass


class GradientError(Misuse, CompileError):
    pass


def refuse(interpreter: Interpreter, cause: str, remedy: str) -> NoReturn:
    raise Raises(GradientTypeError(str(CompileError(cause, remedy, interpreter.context.source))))


def failure(error: NotDifferentiable) -> Raises:
    return Raises(GradientError(error.cause, error.remedy, error.source))
