"""Carries out a trace with no native code: the meaning that dispatch and the compiler must keep."""

from collections.abc import Mapping, Sequence
from typing import Any

from varjit.graph.boundary import Trace
from varjit.graph.evaluator import evaluate
from varjit.runtime.guards import bind, require_binding
from varjit.runtime.templates import Assembler


def accepts(trace: Trace, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None) -> bool:
    return bind(trace, args, kwargs or {}) is not None


def run(trace: Trace, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None) -> Any:
    """Check the guards, evaluate the graph with NumPy, and build the effects and the result."""
    binding = require_binding(trace, args, kwargs or {})
    assembler = Assembler(trace, binding)
    return assembler.finish(evaluate(trace.graph, binding.arguments))
