"""Keeps the stores that precede an error, although stores wait for the end of the call.

A check is exposed if stores are pending where it stands. When one fails, the call starts again in Python,
which makes the stores and raises the error. That is impossible once an argument has been written or a host
call has had an effect, so an exposed check that may follow either is mended in one of two ways:

    x *= 2                  check(k != 0)           x *= 2
    check(k != 0)           x *= 2                  if k == 0: host call that makes the stores
                                                    check(k != 0)
    as traced               moved up                guarded

Moving costs nothing, but needs a condition that the inputs alone decide. Guarding takes another attempt.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from varjit.graph import ops
from varjit.graph.core import Block, Op, Parameter
from varjit.tracer.attempts import CAREFUL, Restart
from varjit.tracer.errors import Unsupported
from varjit.tracer.host import host_calls
from varjit.tracer.regions import raising
from varjit.tracer.regions.forms import emit_if

if TYPE_CHECKING:
    from varjit.tracer.interpreter import Interpreter

_MOVABLE = (ops.Constant, ops.Index, ops.Elementwise, ops.Cast, ops.View, ops.Reduce, ops.ElementNote)
"""With no lookups and only entry symbols, these are safe to compute whatever an earlier check would say."""


class Unwinding:
    def __init__(self, interpreter: Interpreter) -> None:
        self._interpreter = interpreter
        self._exposed: set[Op] = set()
        self._may_guard = True

    @contextlib.contextmanager
    def unguarded(self) -> Iterator[None]:
        """Around the tracing of ops that a transform will copy, whose copies are guarded instead."""
        outer, self._may_guard = self._may_guard, False
        try:
            yield
        finally:
            self._may_guard = outer

    def after_check(self, check: Op) -> None:
        interpreter, builder = self._interpreter, self._interpreter.context.builder
        if not interpreter.outside.changed():
            return
        if not self._may_guard or _reruns(check) or not interpreter.attempts.caution[Unwinding, check.source]:
            self._exposed.add(check)
            return
        builder.block.ops.pop()
        passed, failed = builder.new_block(), builder.new_block()
        with builder.inside(failed):
            host_calls.store_before_error(interpreter)
        emit_if(check.inputs[0], [passed, failed])
        builder.block.ops.append(check)

    def finish(self, body: Block) -> None:
        """Mend the exposed checks of a finished graph, or start again to guard them."""
        if not self._exposed:
            return
        self._move_up(body)
        # A check that reruns by nature is no error of the function's, and a guard would rule the rerun out.
        late = {(Unwinding, op.source) for op in self._late(body, False) if not _reruns(op)}
        caution = self._interpreter.attempts.caution
        for site in late:
            if caution[site]:
                cause = "an error may be raised after an attribute or global is set, and after other effects"
                raise Unsupported(cause, "set it last", site[1])
            caution[site] = CAREFUL
        if late:
            raise Restart
        raising.leave_to_python(body.ops, (BaseException,), may_call_host=True)

    def _changes_outside(self, op: Op) -> bool:
        return any(
            inner in self._interpreter.outside.updates
            or (isinstance(call := inner.primitive, ops.HostCall) and not (call.pure or call.before_error))
            for inner in op.walk()
        )

    def _late(self, block: Block, has_changed: bool) -> Iterator[Op]:
        """The exposed checks that may run after the outside has changed."""
        for op in block.ops:
            if has_changed and op in self._exposed:
                yield op
            repeats_change = isinstance(op.primitive, ops.Loop) and self._changes_outside(op)
            for inner in op.blocks:
                yield from self._late(inner, has_changed or repeats_change)
            has_changed = has_changed or self._changes_outside(op)

    def _move_up(self, body: Block) -> None:
        """Put the exposed checks that can go there, and what they need, before the first change."""
        first = next((k for k, op in enumerate(body.ops) if self._changes_outside(op)), len(body.ops))
        early, later = body.ops[:first], body.ops[first:]
        entry_symbols, ready = self._interpreter.context.facts.samples.keys(), set(early)
        for op in later:
            is_safe = op in self._exposed or isinstance(op.primitive, _MOVABLE)
            has_lookups = isinstance(op.primitive, ops.View) and len(op.inputs) > 1
            has_inputs = all(isinstance(var, Parameter) or var.owner in ready for var in op.inputs)
            if is_safe and has_inputs and not has_lookups and op.symbols_used() <= entry_symbols:
                ready.add(op)
        moved = self._exposed.intersection(ready)
        for op in reversed(later):
            if op in moved:
                moved.update(var.owner for var in op.inputs if var.owner)
        body.ops[first:] = sorted(later, key=lambda op: op not in moved)


def _reruns(check: Op) -> bool:
    return isinstance(check.primitive, ops.Check) and check.primitive.rerun
