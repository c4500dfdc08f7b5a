"""Leaves a program early: makes the pending stores, and builds the objects that Python goes on with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from varjit.graph import ops
from varjit.graph.assembly import Assembly
from varjit.graph.boundary import Template
from varjit.graph.core import Var
from varjit.tracer.endings.results import Results
from varjit.tracer.interpreter import Interpreter
from varjit.tracer.objects import Value
from varjit.tracer.regions.forms import emit_if


@dataclass(frozen=True)
class Departure:
    """Given what its vars hold, it makes the stores and gives its value. It refers to nothing traced."""

    templates: tuple[Template, ...]

    def __call__(self, values: Sequence[Any]) -> Any:
        return Assembly({}, {}).make(self.templates, values)[-1]


def departure(interpreter: Interpreter, value: Value = None) -> tuple[Departure, list[Var]]:
    results = Results(interpreter, knows_arguments=False)
    effects, result = results.describe(value)
    return Departure((*effects, result)), results.vars


def unless(
    interpreter: Interpreter, holds: Var, label: str, plan: Callable[[], tuple[Any, list[Var]]]
) -> None:
    """Emit a host call for the path that fails a check. `plan` gives its function and inputs."""
    builder = interpreter.context.builder
    passed, failed = builder.new_block(), builder.new_block()
    with builder.inside(failed):
        function, inputs = plan()
        builder.emit(ops.HostCall(label, function, before_error=True), inputs)
    emit_if(holds, [passed, failed])
