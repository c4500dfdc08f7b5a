"""Traces a part of a function, and the ways in which it hands back to Python.

A part ends with an *outcome*: the position from which Python goes on, and the variables that it needs there.

- At its end, and at a `return`, `yield` or `break` that leaves it, the outcome is the program's result.
- A statement that cannot be compiled is decided to be Python's, and the trace starts again. Reaching one ends
  the part in the same way. So does a loop that others may be watching, every few milliseconds.
- A failed check leaves through a host call that raises `HandBack`, for the start of its statement, if that
  has changed nothing yet. That is slow to take, but costs a call that succeeds nothing.
"""

from __future__ import annotations

import ast
import contextlib
import types
from collections.abc import Callable, Hashable, Iterator, KeysView, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np

from varjit.graph import ops
from varjit.graph.boundary import Argument, HandBack, Is
from varjit.graph.core import Block, Invocation, Var
from varjit.graph.sizes import Size
from varjit.tracer import gains
from varjit.tracer.attempts import Budget, Decision, TooMuchWork
from varjit.tracer.endings import leaving
from varjit.tracer.errors import NeedsPython, Raises, Unsupported
from varjit.tracer.interpreter import Interpreter
from varjit.tracer.language import attributes, expressions, names, statements
from varjit.tracer.numpy_rules.conversion import as_size
from varjit.tracer.objects import (
    EXIT,
    NOTHING,
    RESULT,
    UNBOUND,
    Choice,
    Closure,
    Exit,
    Frame,
    Indexed,
    Instance,
    Mirror,
    Opaque,
    Resident,
    Run,
    StandIn,
    Value,
    WideInt,
    has_certain_order,
    references,
)
from varjit.tracer.parts.turns import Turns
from varjit.tracer.syntax.outline import VALUE, Loop, Part, Stage, is_handing
from varjit.tracer.syntax.scopes import Names, bound_names, first_line
from varjit.tracer.tracking.handover import Handover
from varjit.tracer.tracking.state import State
from varjit.tracer.values import Array, Method, Scalar, Traced, from_size

_KEPT_FOR_LOOPS = 1_000_000


class _Start(NamedTuple):
    """How things stood when the statement being traced began."""

    position: int
    live: Names
    variables: dict[str, Any]
    state: State
    effects: int
    mark: int
    regions: int


@dataclass
class _Progress:
    """The header of a `for` that is being traced, and how many items it has given before the current one."""

    loop: ast.For
    leaves: dict[str, Any]
    count: Size | None = None


@dataclass(frozen=True)
class _HandingBack:
    """The function of the host call."""

    departure: leaving.Departure

    def __call__(self, *values: Any) -> NoReturn:
        raise HandBack(self.departure(values))


class PartHandover(Handover):
    can_hand_back = True

    def __init__(self, interpreter: Interpreter, part: Part) -> None:
        super().__init__(interpreter, interpreter.regions)
        self._interpreter, self.part = interpreter, part
        self.frame: Frame | None = None
        self.reach: tuple[ast.stmt, ...] = ()
        self._given: dict[str, Any] = {}
        self._start: _Start | None = None
        self._loops: list[_Progress] = []
        self._within: list[tuple[Block, ast.stmt | None, int]] = []
        """The body of each loop that a failed check leaves for the start of the statement around it."""
        self._first_ops: dict[ast.stmt, int] = {}
        self._turns = Turns(interpreter)

    def run(self, function: types.FunctionType, values: Sequence[object], most: int) -> Value:
        """Trace at most so many of the part's statements, given its inputs, and give the outcome."""
        interpreter, part = self._interpreter, self.part
        outline, definition = part.outline, part.outline.definition
        self.reach = self._reach(part, most)
        changed = frozenset(outline.set_by(self.reach))
        self.is_protected = not changed.isdisjoint(definition.on_error[self.reach[0]] | outline.outliving)
        if outline.handles_interrupt(self.reach[0]):
            self.saved_on_interrupt = changed & definition.on_error[self.reach[0]]
        interpreter.outside.refuse_closures(function, changed | outline.shared)
        self.frame = frame = Frame(definition, function, None, definition.locals)
        frame.invocation = Invocation(definition.name, first_line(definition.node), None)
        frame.protected = outline.always_live
        self._given = self._inputs(part, values)
        frame.variables.update(dict.fromkeys(definition.locals, NOTHING) | self._given)
        interpreter.active.append(definition)
        with interpreter.within(frame):
            statements.run_block(interpreter, self.reach)
            last = self.reach[-1]
            statements.finish(interpreter, lambda: self._outcome(outline.end[last], definition.after[last]))
        return interpreter.settle(frame.variables[RESULT])

    def _reach(self, part: Part, most: int) -> tuple[ast.stmt, ...]:
        for count, statement in enumerate(part.statements[:most]):
            if cause := self._left(statement):
                if count == 0:
                    raise cause
                return part.statements[:count]
        return part.statements[:most]

    def _left(self, statement: ast.stmt) -> Unsupported | None:
        cause = self._interpreter.attempts.cause
        return cause(Decision.LEAVE_TO_PYTHON, statement) or cause(Decision.STOP_BEFORE, statement)

    def _inputs(self, part: Part, values: Sequence[object]) -> dict[str, Any]:
        outside, local, given = self._interpreter.outside, part.outline.definition.locals, {}
        used = part.outline.used_by(self.reach)
        for position, (name, real) in enumerate(zip(part.inputs, values, strict=True)):
            if real is UNBOUND:
                outside.guard(Is, Argument(position), real)
                given[name] = real
            elif name in used or name not in local:
                given[name] = outside.read_or_hold(Argument(position), real)
        return given

    def leave_to_python(self, cause: Unsupported) -> NoReturn:
        """Start again without the statement that caused a refusal."""
        statement = self.part.outline.anchor(cause.statement or self.reach[-1], self.part)
        self._interpreter.attempts.retry(Decision.LEAVE_TO_PYTHON, statement, cause)

    @contextlib.contextmanager
    def tracing(self, statement: ast.stmt) -> Iterator[None]:
        interpreter, is_own, outer = self._interpreter, self._interpreter.frame is self.frame, self.statement
        if is_own:
            self.statement = statement
            if statement in self.reach:
                self._first_ops[statement] = next(interpreter.context.builder.graph.op_ids)
            self.begin(Stage.BEGUN)
        try:
            with super().tracing(statement):
                yield
        except Unsupported as cause:
            self.blaming(self.statement, cause)
            raise
        except Raises:
            if is_own and self.is_protected:
                raise self.blaming(statement, NeedsPython("the function may catch this error")) from None
            raise
        finally:
            if is_own:
                self.statement, self._start = outer, None

    def _has_stores(self) -> bool:
        variables = self.frame.variables if self.frame else {}
        are_set = (variables[name] is not self._given.get(name, NOTHING) for name in self.saved_on_interrupt)
        return any(are_set) or super()._has_stores()

    def _stop_before(self, statement: ast.stmt, cause: NeedsPython) -> NoReturn:
        if self._interpreter.frame is not self.frame or not self._is_reachable(statement):
            raise cause
        self._interpreter.attempts.retry(Decision.STOP_BEFORE, statement, cause)

    def _is_reachable(self, statement: ast.stmt) -> bool:
        return self.part.outline.anchor(statement, self.part) is statement

    def begin(self, stage: Stage, value: Value = NOTHING) -> None:
        interpreter, statement, self._start = self._interpreter, self.statement, None
        if interpreter.frame is not self.frame or not interpreter.attempts.cause(
            Decision.COVER_CHECKS, statement
        ):
            return
        assert statement is not None
        outline = self.part.outline
        if self._is_reachable(statement):
            live = (outline.definition.head if stage is Stage.ITERATING else outline.definition.before)[
                statement
            ]
            self._start = _Start(
                outline.start[statement] + stage,
                live | {VALUE},
                interpreter.frame.variables | {VALUE: value},
                State(interpreter),
                interpreter.effects,
                interpreter.memory.mark(),
                len(interpreter.regions),
            )

    def prepared(self, value: Value) -> Value:
        start, is_own = self._start, self._interpreter.frame is self.frame
        is_split = self.statement and self.part.outline.prepared_value(self.statement)
        if is_own and start and is_split and not self._is_unchanged(start):
            self.begin(Stage.PREPARED, value)
        return value

    def _is_unchanged(self, start: _Start) -> bool:
        return start.effects == self._interpreter.effects and not (
            start.state.written() or start.state.stores() or self._interpreter.memory.has_changed(start.mark)
        )

    def takes(self, statement: ast.stmt) -> bool:
        interpreter, part = self._interpreter, self.part
        if interpreter.frame is not self.frame:
            return False
        outline, value = (
            part.outline,
            part.outline.prepared_value(statement) if is_handing(statement) else None,
        )
        start, before = outline.start[statement], outline.definition.before[statement]
        is_return = isinstance(statement, ast.Return)
        leaves_loop = isinstance(statement, (ast.Break, ast.Continue)) and not interpreter.frame.loops
        if cause := self._left(statement):
            self.causes.append(cause)
            is_offered = interpreter.attempts.cause(Decision.STOP_BEFORE, statement) is not None
            self._end(self._outcome(start + (Stage.OFFERED if is_offered else Stage.BEGUN), before))
        elif outline.is_pythons(statement) or (value and not is_return and interpreter.regions):
            raise Unsupported("only Python can run this statement")
        elif not (value or is_return or leaves_loop):
            return False
        elif not self._is_reachable(statement):
            raise NeedsPython("a jump leaves a `with` or `try` that native code has entered")
        elif value:
            given = {VALUE: expressions.evaluate(interpreter, value)}
            live = (outline.definition.on_error if is_return else outline.definition.after)[statement]
            self._end(self._outcome(start + Stage.PREPARED, live, given=given, resumes_loops=not is_return))
        else:
            self._end(self._outcome(start + Stage.BEGUN, before, resumes_loops=not is_return))
        return True

    def _end(self, outcome: tuple[Value, ...]) -> None:
        self._interpreter.frame.variables.update({EXIT: Exit.RETURN, RESULT: outcome})

    def hand_back_unless(self, holds: Var) -> bool:
        start = self._start
        if start is None or not self._is_unchanged(start):
            return False
        interpreter = self._interpreter

        def plan() -> tuple[Any, list[Var]]:
            departure, inputs = leaving.departure(
                interpreter, self._outcome(start.position, start.live, start.variables)
            )
            return _HandingBack(departure), inputs

        leaving.unless(interpreter, holds, "hand back", plan)
        self._within += [
            (region.body, self.statement, start.mark) for region in interpreter.regions[start.regions :][:1]
        ]
        return True

    def _outcome(
        self,
        position: int,
        live: Names,
        variables: dict[str, Value] | None = None,
        given: dict[str, Value] | None = None,
        resumes_loops: bool = True,
    ) -> tuple[Any, ...]:
        assert self.frame is not None
        outline, variables = self.part.outline, variables or self.frame.variables
        values = {name: variables[name] for name in (live | outline.always_live) & variables.keys()}
        for loop in self._loops if resumes_loops else ():
            if position >= outline.start[loop.loop] + Stage.PREPARED:
                if loop.count is None:
                    cause = NeedsPython("Python could not go on from the middle of this loop")
                    raise self.blaming(loop.loop, cause)
                is_begun = position > outline.start[loop.loop] + Stage.ITERATING
                values |= loop.leaves | {outline.headers[loop.loop].count: from_size(loop.count + is_begun)}
        values |= given or {}
        changed = {
            name: value
            for name, value in values.items()
            if name in self.part.outputs
            and value is not NOTHING
            and value is not self._given.get(name, NOTHING)
        }
        for name, value in changed.items():
            if not all(map(_can_leave, references([value], stop=lambda each: not _can_leave(each)))):
                self._leave_makers(name)
        iterations = from_size(sum(region.index for region in self._interpreter.regions))
        progress = iterations if self._interpreter.regions and resumes_loops else UNBOUND
        return (position, progress, *(changed.get(name, UNBOUND) for name in self.part.outputs))

    def _leave_makers(self, name: str) -> NoReturn:
        """Have Python set a variable, since only it can make the function, iterator or set for it."""
        outline, cause = (
            self.part.outline,
            NeedsPython("Python needs a function, iterator or set that is made here"),
        )
        for statement in outline.within(self.reach):
            own = [statement.target] if isinstance(statement, ast.For) else [statement]
            is_simple = isinstance(statement, ast.For) or outline.within([statement]) == [statement]
            is_maker = (is_simple and name in bound_names(own)) or name in outline.hidden(statement)
            is_maker &= name != VALUE or statement is self.statement
            if is_maker and not self._left(anchor := outline.anchor(statement, self.part)):
                self._interpreter.attempts.retry(Decision.LEAVE_TO_PYTHON, anchor, cause)
        raise cause

    @contextlib.contextmanager
    def iterating(
        self, loop: ast.For, evaluate: Callable[[ast.expr], Any]
    ) -> Iterator[tuple[Any, Size, Any]]:
        interpreter, part = self._interpreter, self.part
        if interpreter.frame is not self.frame:
            yield evaluate(loop.iter), 0, None
            return
        header, variables = part.outline.headers[loop], interpreter.frame.variables
        is_remainder = part.is_remainder and loop is part.statements[0]
        leaves = {
            name: self._given[name] if is_remainder else evaluate(leaf)
            for name, leaf in header.leaves.items()
        }
        variables.update(leaves)
        items = evaluate(header.items)
        for name in leaves:
            del variables[name]
        self._loops.append(progress := _Progress(loop, leaves))
        try:
            skipped = as_size(names.load(interpreter, header.count)) if is_remainder else 0
            can_resume = all(
                _can_be_resumed(value, name in header.reversed) for name, value in leaves.items()
            )
            yield items, skipped, lambda count: setattr(progress, "count", count if can_resume else None)
        finally:
            self._loops.pop()

    def require_turns(self, loop: Hashable, cause: NeedsPython) -> None:
        interpreter = self._interpreter
        if isinstance(loop, Loop) and interpreter.frame is self.frame and self._is_reachable(loop):
            if not interpreter.attempts.cause(Decision.TAKE_TURNS, loop):
                interpreter.attempts.retry(Decision.TAKE_TURNS, loop, cause)
        else:
            super().require_turns(loop, cause)

    def takes_turns(self, loop: Loop) -> bool:
        interpreter = self._interpreter
        is_region = bool(interpreter.regions) and interpreter.regions[-1].site is loop
        is_decided = interpreter.attempts.cause(Decision.TAKE_TURNS, loop) is not None
        return is_decided and is_region and interpreter.frame is self.frame

    def take_turn(self, loop: Loop) -> bool | Scalar:
        outline, counted = self.part.outline, {}
        if isinstance(loop, ast.For) and (count := self._loops[-1].count) is not None:
            counted[outline.headers[loop].count] = from_size(count + 1)

        def leave() -> bool:
            position, live = outline.start[loop] + Stage.PREPARED, outline.definition.head[loop]
            self._end(self._outcome(position, live, given=counted))
            return False

        return self._turns.leave_when_over(leave)

    def require_affordable(self, body: Block, budget: Budget) -> None:
        """Code outside loops leaves some of the budget for a later loop."""
        has_loop = any(isinstance(op.primitive, ops.Loop) for op in body.walk())
        first = gains.first_unaffordable(body, budget.left - (0 if has_loop else _KEPT_FOR_LOOPS))
        if first is not None:
            begun = [statement for statement, id in self._first_ops.items() if id <= first]
            raise self.blaming(begun[-1] if begun else None, TooMuchWork())

    def finish(self, body: Block) -> None:
        """Refuse a way back that would repeat a draw of an earlier iteration."""
        blocks = {block for op in body.walk() for block in op.blocks}
        for block, statement, mark in self._within:
            calls = (op.primitive for op in block.walk() if isinstance(op.primitive, ops.HostCall))
            has_effect = any(not (call.pure or call.before_error) for call in calls)
            if block in blocks and (has_effect or self._interpreter.memory.has_changed(mark, block)):
                raise self.blaming(statement, NeedsPython("this may have to go on in Python after an effect"))


def _can_be_resumed(items: Any, is_reversed: bool) -> bool:
    """Whether a new iterator that skips some items goes on as the old would, whatever Python does."""
    if isinstance(items, Choice):
        return all(_can_be_resumed(items.alternatives[k], is_reversed) for k in items.possible)
    kind = attributes.class_of(items)
    if kind is list:
        return not is_reversed  # That begins from the length that the list has then.
    return isinstance(items, (Traced, int, tuple)) or kind in (range, str, bytes, np.ndarray)


def _can_leave(value: Value) -> bool:
    """Whether a value can be made into an object of Python's."""
    if isinstance(value, (Closure, Indexed)):
        return (value.path if isinstance(value, Closure) else value.bounds) is not None
    if isinstance(value, Array):
        return value.type is not np.flatiter
    if isinstance(value, set):
        return has_certain_order(value)
    if isinstance(value, Frame):
        return True  # Of a closure from outside.
    return isinstance(value, (Choice, Instance, Mirror, Opaque, Resident, Run, WideInt)) or not isinstance(
        value, (StandIn, Method, KeysView)
    )
