"""Carries out a trace with no native code: the meaning that dispatch and the compiler must keep."""

from collections.abc import Mapping, Sequence
from typing import Any

from varjit.graph.boundary import Trace
from varjit.graph.evaluator import evaluate
from varjit.runtime.guards import bind
from varjit.runtime.templates import Assembler


class GuardsFailed(Exception):
    """A trace is not right for a call."""


def accepts(trace: Trace, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None) -> bool:
    return bind(trace, args, kwargs or {}) is not None


def run(trace: Trace, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None) -> Any:
    """Check the guards, evaluate the graph with NumPy, and build the effects and the result."""
    binding = bind(trace, args, kwargs or {})
    if binding is None:
        raise GuardsFailed(f"the trace of {trace.graph.name} is not right for these arguments")
    assembler = Assembler(trace, binding)
    return assembler.finish(evaluate(trace.graph, binding.arguments))
