"""Where the values of a trace are kept: in the frames, in the outside, or held for the moment."""

import contextlib
from collections.abc import Hashable, Iterator
from typing import Any

from varjit.tracer.attempts import Attempts
from varjit.tracer.context import Context
from varjit.tracer.objects import Frame, Value
from varjit.tracer.outside.reads import Outside


class Workspace:
    """The base of the `Interpreter`, and all of it that the modules here need."""

    def __init__(self, context: Context, outside: Outside, attempts: Attempts, hands_over: bool) -> None:
        self.context, self.outside, self.attempts = context, outside, attempts
        self.hands_over = hands_over
        """Whether Python can run what is refused. Otherwise the graph has to be the whole call."""
        self.frame: Frame = Frame(None, None, None, frozenset())  # type: ignore[arg-type]
        self.held: list[Any] = []

    def roots(self) -> list[Any]:
        """The values from which everything that can still be read is reached."""
        return [self.frame, *self.held, *self.outside.stand_ins]

    @property
    def site(self) -> Hashable:
        return self.frame.statement

    @contextlib.contextmanager
    def holding(self, value: Value) -> Iterator[None]:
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
