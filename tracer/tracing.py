"""One trace from start to finish: read the arguments, interpret the call, and describe what it leaves."""

import inspect
import itertools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from varjit.graph import ops
from varjit.graph.boundary import Argument, Root, Trace, are_disjoint
from varjit.graph.core import Source
from varjit.graph.sizes import TooLong
from varjit.tracer import library
from varjit.tracer.attempts import EMPTY_LISTS, MAX_ATTEMPTS, Attempts, OverLimit, Restart
from varjit.tracer.context import Context
from varjit.tracer.errors import Raises, Unsupported
from varjit.tracer.facts import Facts
from varjit.tracer.interpreter import Interpreter
from varjit.tracer.outside.history import History
from varjit.tracer.outside.reads import Outside
from varjit.tracer.outside.results import Results
from varjit.tracer.outside.strides import overlaps_itself


def trace(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    history: History | None = None,
    takes_specs: bool = True,
) -> Trace:
    """Trace a call without making it. With `takes_specs`, any argument may be or hold a `Spec`.

    `Raises` says that the call itself raises, and `Unsupported` that it cannot be compiled. Either has the
    `.source` where tracing stopped.
    """
    kwargs, attempts, history = kwargs or {}, Attempts(), history or History()
    name = getattr(function, "__name__", type(function).__name__)
    names = [*_positional_names(function, len(args)), *kwargs]
    for attempt in itertools.count(1):
        context = Context(name)
        context.source = _first_line(function)
        outside = Outside(context, history, attempts, names, takes_specs)
        try:
            with context.active(), np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                return _attempt(Interpreter(context, outside, attempts), function, args, kwargs)
        except Restart:
            if attempt < MAX_ATTEMPTS:
                continue
            error: Unsupported | Raises = OverLimit(
                "too many arrays may or may not be the same array", "copy them"
            )
        except RecursionError:
            error = OverLimit("calls, loops and branches are nested too deeply")
        except TooLong as refusal:
            error = OverLimit(refusal.cause, refusal.remedy)
        except (Unsupported, Raises) as stopped:
            error = stopped
        error.source = error.source or context.source
        raise error
    raise AssertionError


def _first_line(function: Any) -> Source | None:
    code = getattr(function, "__code__", None)
    return code and Source(code.co_filename, code.co_firstlineno)


def _positional_names(function: Any, count: int) -> list[str]:
    code = getattr(function, "__code__", None)
    names = code.co_varnames[inspect.ismethod(function) : code.co_argcount] if code else ()
    return [names[k] if k < len(names) else f"argument{k}" for k in range(count)]


def _attempt(
    interpreter: Interpreter, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Trace:
    context, outside = interpreter.context, interpreter.outside
    values = [outside.read(Argument(k), real) for k, real in enumerate((*args, *kwargs.values()))]
    if inspect.isfunction(inspect.unwrap(function)) and library.is_library(inspect.unwrap(function)):
        interpreter.open_package = library.package_of(function)
    value = interpreter.call(
        outside.read(Root(function), function), values[: len(args)], dict(zip(kwargs, values[len(args) :]))
    )
    results = Results(interpreter)
    effects, result = results.describe(value)
    sinks = {parameter: s.var for s, (parameter, _) in outside.arrays.items() if outside.is_written(s)}
    graph = context.builder.finish(results.vars, list(sinks.items()))
    graph.body.ops[:0] = outside.preamble.ops
    graph.unshared = [parameter for s, (parameter, _) in outside.arrays.items() if s in context.unshared]
    _require_disjoint(outside)
    _require_general_sizes(context.facts)
    outside.guard_locks()
    calls = (op.primitive for op in graph.body.walk() if isinstance(op.primitive, ops.HostCall))
    can_rerun = not sinks and all(call.pure for call in calls)
    if interpreter.needs_rerun and not can_rerun:
        raise interpreter.needs_rerun
    if interpreter.assumes_items and not can_rerun:
        interpreter.attempts.retry(EMPTY_LISTS, Unsupported("a list may be empty"))
    interpreter.unwinding.finish(graph.body)
    place = interpreter.needs_rerun.source if interpreter.needs_rerun else None
    return Trace(graph, len(args), tuple(kwargs), tuple(context.guards), tuple(effects), result, place)


def _require_disjoint(outside: Outside) -> None:
    arrays = {s: real for s, (_, real) in outside.arrays.items() if isinstance(real, np.ndarray)}
    changed = [s for s in arrays if outside.is_written(s) or s in outside.context.unshared]
    for written, other in itertools.product(changed, arrays):
        name, partner = (outside.arrays[storage][0].name for storage in (written, other))
        if written is other and overlaps_itself(arrays[written]):
            raise Unsupported(f"{name} is written and overlaps itself", "pass a copy")
        if written is not other and not are_disjoint(arrays[written], arrays[other]):
            raise Unsupported(f"{name} is written and overlaps {partner}", "pass a copy")


def _require_general_sizes(facts: Facts) -> None:
    for name, symbol in facts.named.items():
        if facts.proves(facts.samples[symbol] - symbol) and facts.proves(symbol - facts.samples[symbol]):
            raise Unsupported(f"the function needs to know the size {name}", "give it as a number")
