"""Tells a long loop when its turn is over, so that Python can make its stores and read its flags."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from varjit.graph import ops
from varjit.graph.core import INDEX, Type, Var
from varjit.graph.work import work
from varjit.tracer.facts import Condition
from varjit.tracer.interpreter import Interpreter
from varjit.tracer.numpy_rules.conversion import apply
from varjit.tracer.regions.branches import branch
from varjit.tracer.values import Scalar, scalar

_TURN_NANOSECONDS = 30_000_000
_WORK_PER_LOOK = 2**12
"""Between two looks at the clock, so that they cost a hundredth."""


class Turns:
    def __init__(self, interpreter: Interpreter) -> None:
        self._interpreter = interpreter
        self._began: Var | None = None

    def leave_when_over(self, leave: Callable[[], bool]) -> bool | Scalar:
        """At the end of an iteration of the innermost loop: what `leave` gives if it is time, else True."""
        interpreter = self._interpreter
        context, region = interpreter.context, interpreter.regions[-1]
        each = work(region.body.ops, frozenset(), _WORK_PER_LOOK)
        period = 1 << (_WORK_PER_LOOK // max(int(each), 1)).bit_length() - 1  # type: ignore[arg-type]
        if self._began is None:
            with context.builder.inside(interpreter.outside.preamble):
                self._began = _clock(interpreter)

        def look() -> Any:
            is_early = apply("less", apply("subtract", _clock(interpreter), self._began), _TURN_NANOSECONDS)
            return branch(interpreter, scalar(is_early, bool), lambda: True, leave, (region.site, "leave"))

        is_due = scalar(context.test(Condition((region.index + 1) % period, "==")), bool)
        return branch(interpreter, is_due, look, lambda: True, (region.site, "look"))


def _clock(interpreter: Interpreter) -> Var:
    call = ops.NativeCall(
        "clock", lambda: [time.monotonic_ns()], (Type(INDEX),), pure=True, symbol="varjit_clock"
    )
    return interpreter.context.builder.emit(call).outputs[0]
