"""The points at which the interpreter asks whether Python should take over.

This class answers for the trace of a whole call, which can only refuse what would need that.
`parts.handover` answers for a part.
"""

import ast
import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from varjit.graph.core import Block, Op, Var
from varjit.graph.sizes import Size
from varjit.graph.work import work
from varjit.tracer import gains
from varjit.tracer.attempts import Budget, TooMuchWork
from varjit.tracer.errors import NeedsPython, Unsupported
from varjit.tracer.objects import NOTHING, Value
from varjit.tracer.syntax.outline import Loop, Stage
from varjit.tracer.syntax.scopes import Names
from varjit.tracer.tracking.state import Region
from varjit.tracer.tracking.workspace import Workspace
from varjit.tracer.values import Scalar

LONG_WORK = 2**27
"""Element operations that take about as long as native code waits before it runs signal handlers."""


class Handover:
    can_hand_back = False

    def __init__(self, workspace: Workspace, regions: list[Region]) -> None:
        self._workspace, self._regions = workspace, regions
        self.statement: ast.stmt | None = None
        """The innermost statement of the part's own function that is being traced."""
        self.is_protected = False
        """Whether, after an error in the part, the function may read a variable that the part sets."""
        self.saved_on_interrupt: Names = frozenset()
        """Those variables, if the function handles Ctrl-C. Setting one is then like a store."""
        self.sites: dict[Op, ast.stmt | None] = {}
        """The statement of each host call."""
        self.causes: list[Unsupported] = []
        """One for each time that tracing has got to a statement of Python's."""

    def blaming(self, site: Hashable, cause: Unsupported) -> Unsupported:
        cause.statement = cause.statement or (site if isinstance(site, ast.stmt) else None)
        return cause

    @contextlib.contextmanager
    def tracing(self, statement: ast.stmt) -> Iterator[None]:
        """Around each statement of any function."""
        context = self._workspace.context
        has_stores = self._workspace.hands_over and not self._regions and self._has_stores()
        block = context.builder.block
        first = len(block.ops)
        yield
        if has_stores and not self.is_short(block.ops[first:]):
            cause = NeedsPython("the stores before a long statement are made first", "", context.source)
            self._stop_before(statement, cause)

    def _has_stores(self) -> bool:
        return bool(self._workspace.outside.changed())

    def _stop_before(self, statement: ast.stmt, cause: NeedsPython) -> None:
        raise cause

    def is_short(self, program: Sequence[Op]) -> bool:
        """Whether these ops are sure to end soon, if need be under a guard on sizes."""
        facts = self._workspace.context.facts
        return facts.ensure(LONG_WORK - 1 - work(program, facts.samples.keys(), LONG_WORK))

    def begin(self, stage: Stage, value: Value = NOTHING) -> None:
        """Note that Python could go on from this stage of the current statement, if a check needs that."""

    def prepared(self, value: Value) -> Value:
        """The value of an assignment. If working it out had effects, Python would go on from after that."""
        return value

    def takes(self, statement: ast.stmt) -> bool:
        """Trace a statement that ends the part, or else answer False."""
        return False

    def hand_back_unless(self, holds: Var) -> bool:
        """Go on in Python from the start of the statement unless a condition holds. False if impossible."""
        return False

    @contextlib.contextmanager
    def iterating(
        self, loop: ast.For, evaluate: Callable[[ast.expr], Any]
    ) -> Iterator[tuple[Any, Size, Any]]:
        """Gives what a `for` iterates over, how many items to skip, and a function to tell of each count."""
        yield evaluate(loop.iter), 0, None

    def require_turns(self, loop: Hashable, cause: NeedsPython) -> None:
        """See that a long loop hands back now and then, or else that one around it does."""
        if not self._regions:
            raise cause

    def takes_turns(self, loop: Loop) -> bool:
        return False

    def take_turn(self, loop: Loop) -> bool | Scalar:
        """At the end of an iteration, end the part if it is time. Tells whether the loop goes on."""
        return True

    def require_affordable(self, body: Block, budget: Budget) -> None:
        """See that the budget covers compiling."""
        if gains.first_unaffordable(body, budget.left) is not None:
            raise TooMuchWork()
