"""The state of the interpreter, and the operations that its parts and `__varjit_trace__` hooks share.

A callable whose class has `__varjit_trace__(interpreter, args, kwargs)` is asked to trace its own call. It
may use `context`, `call`, `host_call`, `plain` and `subgraph`.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

from varjit.graph.core import Block, Op, Source, Var
from varjit.graph.sizes import Size
from varjit.tracer.attempts import MAX_OPS, Attempts
from varjit.tracer.context import Context, Supervisor
from varjit.tracer.errors import NeedsPython, OverLimit, Unsupported
from varjit.tracer.host import host_calls
from varjit.tracer.language import calls, operations
from varjit.tracer.language.scopes import Definition
from varjit.tracer.objects import Choice, Frame, Mirror, like, parts
from varjit.tracer.outside.history import History
from varjit.tracer.outside.reads import Outside
from varjit.tracer.outside.unwinding import Unwinding
from varjit.tracer.parts.handover import Handover
from varjit.tracer.parts.outline import Part
from varjit.tracer.regions import branches
from varjit.tracer.regions.aliases import Aliases
from varjit.tracer.regions.births import Births
from varjit.tracer.regions.loops import Region
from varjit.tracer.regions.state import State
from varjit.tracer.values import Scalar, Storage

_CONTAINERS = (tuple, list, dict, slice)
_MOST_CHOICES = 6
"""In the arguments of one call, which is traced for every combination of their alternatives."""


class Interpreter(Supervisor):
    def __init__(
        self,
        name: str,
        arguments: Sequence[str],
        history: History,
        attempts: Attempts,
        takes_specs: bool,
        hands_over: bool,
        part: Part | None,
    ) -> None:
        self.context, self.attempts = Context(name, self), attempts
        self.outside = Outside(self.context, history, attempts, arguments, takes_specs)
        self.hands_over = hands_over
        """Whether Python can run what is refused. Otherwise the graph has to be the whole call."""
        self.regions: list[Region] = []
        """The loops around the code being traced that are not unrolled, the outermost first."""
        self.endable: list[Region] = []
        """Those that the test being traced can end."""
        self.aliases, self.births = Aliases(self), Births(attempts, self.regions)
        self.unwinding, self.handover = Unwinding(self), Handover(self, part)
        self.frame: Frame = Frame(None, None, None, frozenset())  # type: ignore[arg-type]
        self.active: list[Definition] = []
        """The functions whose calls are being traced."""
        self.recursions = 0
        self.effects = 0
        """How many host calls with effects have been traced."""
        self._counted_ops = 0
        self.missed_rules = 0
        """How many calls had a rule that could not lower them."""
        self.known_tags: dict[Var, int] = {}
        """The value of each choice's tag in the branch being traced."""
        self.identity_tests: set[Var] = set()
        """The comparisons of a tag that stand for `is` in the traced code."""
        self.unrolled: set[Hashable] = set()
        self.loop_forms: dict[Hashable, Any] = {}
        """Those two remember how each loop was last traced."""
        self.open_package: str | None = None
        """The library whose functions are interpreted, because the traced function is one of them."""
        self.needs_rerun: Unsupported | None = None
        """What to raise if the call has effects, which would keep a failed check from starting it again."""
        self.assumes_items = False
        """Whether the call has to start again in Python if a list that became an array is empty."""
        self.held: list[Any] = []
        self._trips: list[Size] = []
        """For each block around the code being traced, how often it is sure to run."""

    def after_check(self, op: Op) -> None:
        self.unwinding.after_check(op)

    def before_write(self, storage: Storage, var: Var) -> None:
        self.outside.before_write(storage, var)
        self.aliases.before_write(storage)

    def note_forced_copy(self, copy: Storage, source: Storage) -> None:
        self.aliases.join_copy(copy, source, self.site)

    def may_overlap(self, first: Storage, second: Storage) -> bool:
        return self.aliases.may_overlap(first, second)

    def call_function(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self.plain(self.call(function, args, kwargs))

    @property
    def depth(self) -> int:
        return len(self.active)

    def require_rerun(self, cause: str, source: Source | None = None) -> None:
        """Note that a check may fail where only Python can go on, which a whole graph's effects rule out."""
        remedy = "move that out of the function"
        self.needs_rerun = Unsupported(
            f"{cause}, in a function with side effects", remedy, source or self.context.source
        )

    @contextlib.contextmanager
    def repeating(self, region: Region) -> Iterator[None]:
        """Trace the body of a loop."""
        self.regions.append(region)
        try:
            with self.outside.repeating():
                yield
        finally:
            self.regions.pop()

    def roots(self) -> list[Any]:
        """The values from which everything that can still be read is reached."""
        return [self.frame, *self.held, *self.outside.stand_ins]

    @property
    def site(self) -> Hashable:
        return self.frame.statement

    @contextlib.contextmanager
    def holding(self, value: Any) -> Iterator[None]:
        """Count a value that no variable refers to as reachable."""
        self.held.append(value)
        depth = len(self.held)
        try:
            yield
        finally:
            del self.held[depth - 1 :]

    @contextlib.contextmanager
    def within(self, frame: Frame) -> Iterator[None]:
        """Run in another frame. The source line stays where tracing stopped if it stops."""
        outer, source = self.frame, self.context.source
        with self.holding(outer):
            self.frame = frame
            try:
                yield
            finally:
                self.frame = outer
        self.context.source = source

    @contextlib.contextmanager
    def running(self, trips: Size) -> Iterator[None]:
        """Trace a block that runs at least this many times."""
        self._trips.append(trips)
        try:
            yield
        finally:
            self._trips.pop()

    def is_certain(self) -> bool:
        """Whether every call gets to the code being traced, short of an error."""
        return all(self.context.facts.ensure(trips - 1) for trips in self._trips)

    def step(self) -> None:
        latest = self.context.builder.block.ops[-1].id if self.context.builder.block.ops else 0
        self.attempts.step(max(latest - self._counted_ops, 0))
        self._counted_ops = max(latest, self._counted_ops)
        if latest > MAX_OPS:
            raise OverLimit(
                f"the program has more than {MAX_OPS:,} operations", "loop over arrays, not lists"
            )

    def settle(self, value: Any) -> Any:
        """A value, or if it is a choice whose outcome is known here, that alternative."""
        while isinstance(value, Choice):
            position, possible = self.known_tags.get(value.tag), value.possible
            if position is None and value.tag.value is not None:
                position = int(value.tag.value)
            if position not in possible and len(possible) > 1:
                break
            value = value.pick(position if position in possible else possible[0])
        return value

    def using(self, values: Sequence[Any], action: Callable[..., Any]) -> Any:
        """`action(*values)`, traced once for each alternative of the choices among them."""
        values = [self.settle(value) for value in values]
        for value in values:
            if isinstance(value, Choice):
                with self.holding(values):
                    return branches.split(self, value, lambda: self.using(values, action))
        return action(*values)

    def using_plain(self, values: Sequence[Any], action: Callable[..., Any], opening: bool = True) -> Any:
        """Like `using`, also for choices inside containers, and giving the action `plain` values."""
        choices: list[Choice] = []
        found = [self._plain(value, choices, opening) for value in values]
        if not choices:
            return action(*found)
        if len({choice.tag for choice in choices}) > _MOST_CHOICES:
            raise NeedsPython("the types of too many of these values depend on the data")
        with self.holding(found):
            return branches.split(self, choices[0], lambda: self.using_plain(values, action, opening))

    def plain(self, value: Any) -> Any:
        """A value for reading, with ordinary lists and dicts in the place of those from outside."""
        return self._plain(value, [], True)

    def _plain(self, value: Any, choices: list[Choice], opening: bool) -> Any:
        if isinstance(value, Choice) and isinstance(value := self.settle(value), Choice):
            choices.append(value)
        if opening and isinstance(value, Mirror):
            value = self.outside.open(value)
        if not isinstance(value, _CONTAINERS):
            return value
        items = [self._plain(item, choices, opening) for item in parts(value)]
        return value if all(new is old for new, old in zip(items, parts(value))) else like(value, items)

    def truth(self, value: Any) -> bool | Scalar:
        return value if value is True or value is False else operations.truth(self, value)

    def call(self, function: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None) -> Any:
        return calls.call(self, function, tuple(args), dict(kwargs or {}))

    def host_call(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Have Python make a call at this place in the program."""
        return host_calls.host_call(self, function, tuple(args), dict(kwargs))

    def subgraph(
        self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], block: Block | None = None
    ) -> tuple[Block, Any]:
        """Trace a call, which must change nothing older than itself, into a block that no op has yet."""
        block = block or self.context.builder.new_block()
        with self.holding((args, dict(kwargs))):
            entry = State(self)
            with self.context.builder.inside(block), self.unwinding.uncovered():
                value = self.call(function, args, kwargs)
            if entry.written() or entry.changes():
                raise Unsupported(
                    "the function changes an array or object that it did not make", "change a copy"
                )
        return block, value
