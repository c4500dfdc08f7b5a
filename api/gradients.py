"""`grad`, `value_and_grad`, `vjp` and `checkpoint`.

The work is done while tracing, by `tracer.gradients`. Called from plain Python, a gradient is a strict
`jit` of that, since Python has no way to compute it.
"""

from __future__ import annotations

import copy
import functools
import numbers
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar, cast

import numpy as np

from varjit import tracer
from varjit.errors import definition_of
from varjit.graph import sizes
from varjit.graph.core import Graph
from varjit.jit import Jitted
from varjit.specialisations import Specialisations
from varjit.tracer.errors import as_the_function
from varjit.tracer.gradients import rules
from varjit.tracer.gradients.errors import GradientError, Misuse
from varjit.tracer.gradients.recording import MemoryLimit
from varjit.tracer.gradients.rules import Gradient
from varjit.tracer.interpreter import Interpreter
from varjit.tracer.numpy_rules.conversion import static
from varjit.tracer.objects import Partial
from varjit.wrappers import Wrapper

__all__ = ["checkpoint", "grad", "value_and_grad", "vjp"]

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])

_REMEMBERED_FUNCTIONS = 64
"""`vjp` is given its function on every call, so it keeps the compiled forms of this many."""


class _Transformed:
    """`function`, traced by a rule that takes it as its first argument."""

    __varjit_whole__ = True

    def __init__(self, rule: Any, function: Callable[..., Any]) -> None:
        functools.update_wrapper(cast(Any, self), function, updated=())
        del self.__wrapped__  # type: ignore[attr-defined]  # Unwrapping must not lead to another function.
        self.rule, self.function = rule, function

    def __varjit_trace__(
        self, interpreter: Interpreter, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        interpreter.context.source = interpreter.context.source or definition_of(self.function)
        return self.rule.__varjit_trace__(interpreter, (self.function, *args), kwargs)

    def __repr__(self) -> str:
        return f"<{type(self.rule).__name__.lower()} of {self.function!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.rule, self.function)


class _Failing(_Transformed):
    """Python is left only the calls that fail, so as to raise the right error."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            tracer.trace(self, args, kwargs)
        except tracer.Raises as raised:
            if isinstance(raised.error, Misuse):
                raise raised.error from None
        self.function(*_copied(args), **_copied(kwargs))
        cause = "only Python can finish this call, as when an int outgrows 64 bits or an error is caught"
        raise GradientError(cause, "avoid that case in a gradient", definition_of(self.function))


class _Compiled(_Transformed):
    """Stays compiled where `jit` would turn to Python: under `VARJIT_DISABLE` or `np.errstate`."""

    _call: Callable[..., Any] | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._call is None:
            install = functools.partial(setattr, self, "_call")
            failing = _Failing(self.rule, self.function)
            self._specialisations = Specialisations(failing, install, strict=True, fastmath=False, cache=True)
        assert self._call is not None
        with np.errstate(all="ignore"):
            return self._call(*args, **kwargs)


class _Checkpointed(Wrapper[P, R]):
    def __init__(self, function: Callable[P, R]) -> None:
        functools.update_wrapper(cast(Any, self), function, updated=())

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.__wrapped__(*args, **kwargs)

    def __varjit_trace__(
        self, interpreter: Interpreter, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        return rules.Checkpoint().__varjit_trace__(interpreter, (self.__wrapped__, *args), kwargs)


def _copied(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _copied(item) for key, item in value.items()}
    return type(value)(map(_copied, value)) if type(value) in (tuple, list) else copy.deepcopy(value)


class _Traceable:
    """A public function that traced code may call too, where `traced` takes its place."""

    def __init__(self, plain: Callable[..., Any], traced: Callable[..., Any]) -> None:
        functools.update_wrapper(self, plain)
        self._plain, self._traced = plain, traced

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._plain(*args, **kwargs)

    def __varjit_trace__(
        self, interpreter: Interpreter, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        return self._traced(interpreter, *args, **kwargs)

    def __repr__(self) -> str:
        return f"<function varjit.{self._plain.__name__}>"

    def __reduce__(self) -> str:
        return self._plain.__name__


def _in_traces(traced: Callable[..., Any]) -> Callable[[F], F]:
    return lambda plain: cast(Any, _Traceable(plain, traced))


def _callable(function: Any) -> Any:
    if not callable(function):
        raise TypeError(f"expected a function to differentiate, not {type(function).__name__!r}")
    return function


def _temporary_bytes(graph: Graph) -> int:
    from varjit.compiler import temporary_bytes

    return int(sizes.evaluate(temporary_bytes(graph), {}))


def _budget(memory_budget: Any) -> MemoryLimit | None:
    if memory_budget is None:
        return None
    if isinstance(memory_budget, bool) or not isinstance(memory_budget, numbers.Real):
        raise TypeError(f"memory_budget is a number of bytes, not {memory_budget!r}")
    if not 0 <= float(memory_budget) < np.inf:
        raise ValueError(f"memory_budget is a number of bytes, not {memory_budget!r}")
    return MemoryLimit(int(float(memory_budget)), _temporary_bytes)


def _rule(with_value: bool, argnums: Any = 0, has_aux: Any = False, memory_budget: Any = None) -> Gradient:
    several = isinstance(argnums, (tuple, list, range))
    positions = tuple(map(operator.index, argnums)) if several else operator.index(argnums)
    return Gradient(positions, bool(has_aux), with_value, _budget(memory_budget))


def _traced_gradient(
    with_value: bool, interpreter: Interpreter, function: Any, *args: Any, **kwargs: Any
) -> Any:
    options = {name: static(interpreter.plain(value)) for name, value in kwargs.items()}
    with as_the_function():
        return Partial(_rule(with_value, *static(interpreter.plain(args)), **options), (function,))


@_in_traces(functools.partial(_traced_gradient, False))
def grad(
    function: Callable[P, Any],
    /,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    *,
    memory_budget: int | None = None,
) -> Jitted[P, Any]:
    """A function that gives the gradient of `function`'s real scalar result.

    The gradient has the structure of the positional argument `argnums`, or is a tuple for several. With
    `has_aux`, `function` returns `(result, aux)` and this gives `(gradient, aux)`. `memory_budget` is the
    most bytes to hold at once, kept to by recomputing. No argument is changed.
    """
    rule = _rule(False, argnums, has_aux, memory_budget)
    return Jitted(_Compiled(rule, _callable(function)), strict=True, fastmath=False, cache=True)


@_in_traces(functools.partial(_traced_gradient, True))
def value_and_grad(
    function: Callable[P, Any],
    /,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    *,
    memory_budget: int | None = None,
) -> Jitted[P, tuple[Any, Any]]:
    """Like `grad`, giving `(result, gradient)`, or with `has_aux`, `((result, aux), gradient)`."""
    rule = _rule(True, argnums, has_aux, memory_budget)
    return Jitted(_Compiled(rule, _callable(function)), strict=True, fastmath=False, cache=True)


def _traced_vjp(
    interpreter: Interpreter, function: Any, /, *primals: Any, has_aux: Any = False, memory_budget: Any = None
) -> Any:
    with as_the_function():
        budget = _budget(static(memory_budget))
    return rules.vjp(interpreter, function, primals, bool(static(has_aux)), budget)


def _forward_pass(
    function: Callable[..., Any], has_aux: bool, memory_budget: MemoryLimit | None
) -> _Compiled:
    return _Compiled(rules.ForwardPass(has_aux, memory_budget), function)


_remembered_forward_pass = functools.lru_cache(_REMEMBERED_FUNCTIONS)(_forward_pass)


@functools.lru_cache(_REMEMBERED_FUNCTIONS)
def _backward_pass(rule: rules.BackwardPass) -> _Compiled:
    return _Compiled(rule, _pullback)


def _pullback(*_: Any) -> None:
    """Gives the backward pass of a `vjp` its name."""


@_in_traces(_traced_vjp)
def vjp(
    function: Callable[..., Any], /, *primals: Any, has_aux: bool = False, memory_budget: int | None = None
) -> tuple[Any, ...]:
    """`(result, pullback)`, or with `has_aux`, `(result, pullback, aux)`, for `function(*primals)`.

    `pullback(cotangent)` takes a value shaped like the result, and gives a tuple with the cotangent of each
    primal. It may be called many times, and does not run `function` again.
    """
    make = _remembered_forward_pass if isinstance(_callable(function), Hashable) else _forward_pass
    result, aux, rule, saved = make(function, bool(has_aux), _budget(memory_budget))(*primals)
    pullback = functools.partial(_backward_pass(rule), saved)
    return (result, pullback, aux) if has_aux else (result, pullback)


@_in_traces(lambda interpreter, function: Partial(rules.Checkpoint(), (function,)))
def checkpoint(function: Callable[P, R], /) -> Callable[P, R]:
    """The same function, except that a gradient recomputes what happens inside it instead of keeping it."""
    return _Checkpointed(_callable(function))
