"""Which lines of a function that is not compiled whole are native code, and which are Python's.

Parts are compiled for the values that reach them, and a survey runs nothing. So it tells what earlier calls
of this kind have found, and of the rest, what the arguments alone decide.
"""

from __future__ import annotations

import ast
import contextlib
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from varjit import tracer
from varjit.graph.core import Graph, Source
from varjit.plans import Plan
from varjit.specialisations import Specialisations
from varjit.tracer import gains
from varjit.tracer.objects import UNBOUND
from varjit.tracer.syntax.outline import Loop, Part, Stage

_NO_GAIN = tracer.NeedsPython("compiling would not gain")
_UNREACHED = tracer.NeedsPython("until a call shows what values get here")


class Share(NamedTuple):
    source: Source
    last_line: int
    found: Graph | Exception
    """What is compiled for these lines, or why nothing is."""


def survey(subject: Specialisations, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Share]:
    function = subject.original.function
    plan = subject.plan_for(args, kwargs) or (inspect.isfunction(function) and subject.plans.new(function))
    if not plan:
        return []
    known: dict[str, Any] = {}
    with contextlib.suppress(TypeError):
        bound = inspect.signature(function, follow_wrapped=False).bind(*args, **kwargs)
        bound.apply_defaults()
        known = dict.fromkeys(plan.outline.definition.locals, UNBOUND) | bound.arguments
    plans, shares = [plan], list[Share]()
    for each in plans:
        shares += _Survey(each).block(each.outline.definition.body, known if each is plan else {})
        helpers = (site.plan for site in each.sites.values() if site.is_open and site.plan)
        plans += [helper for helper in dict.fromkeys(helpers) if helper not in plans and helper.gains()]
    return _joined(shares)


def _joined(shares: list[Share]) -> list[Share]:
    joined: list[Share] = []
    for share in shares:
        if joined and share.found is joined[-1].found and share.source.line > joined[-1].source.line:
            joined[-1] = joined[-1]._replace(last_line=share.last_line)
        else:
            joined.append(share)
    return joined


class _Survey:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.outline, self.left = plan, plan.outline, dict(plan.left)
        self.budget = None if plan.plans.account.strict else tracer.Budget()

    def block(self, statements: Sequence[ast.stmt], known: dict[str, Any]) -> Iterator[Share]:
        """`known` holds the variables whose values the arguments decide."""
        outline, position = self.outline, 0
        while position < len(statements):
            statement, start = statements[position], outline.start[statements[position]]
            stages = (Stage.OFFERED, Stage.PREPARED)
            parts = [outline.parts[start + stage] for stage in stages if start + stage in outline.parts]
            graph, reach = next(filter(None, (self._code(part, known) for part in parts)), (None, 1))
            covered = statements[position : position + reach]
            known = {name: known[name] for name in known.keys() - set(outline.set_by(covered))}
            if graph:
                yield Share(self._source(statement), covered[-1].end_lineno or 0, graph)
                inside = (
                    each
                    for each in outline.within(covered)
                    if each in self.left and (each not in covered or isinstance(each, Loop))
                )
                yield from (
                    Share(self._source(each), each.end_lineno or 0, self.left[each]) for each in inside
                )
            else:
                yield from self._pythons(statement, any(part in self.plan.reaches for part in parts), known)
            position += reach

    def _pythons(self, statement: ast.stmt, is_open: bool, known: dict[str, Any]) -> Iterator[Share]:
        blocks = self.outline.blocks(statement)
        last_line = max(blocks[0][0].lineno - 1, statement.lineno) if blocks else statement.end_lineno or 0
        yield Share(
            self._source(statement),
            last_line,
            self.left.get(statement) or (_UNREACHED if is_open else _NO_GAIN),
        )
        for block in blocks:
            yield from self.block(block, known)

    def _source(self, statement: ast.stmt) -> Source:
        return Source(self.outline.definition.file, statement.lineno)

    def _code(self, part: Part, known: dict[str, Any]) -> tuple[Graph, int] | None:
        """The graph of a part, and how many statements it covers."""
        plan = self.plan
        if (most := plan.reaches.get(part)) is None:
            return None
        if compiled := plan.parts[part.position].compiled:
            return compiled[0].trace.graph, most
        is_known = [
            self.outline.used_by([each]).intersection(part.inputs) <= known.keys() for each in part.statements
        ]
        most = min(most, [*is_known, False].index(False))
        if not most or (part.is_remainder and not known.keys() >= set(part.inputs)):
            return None
        values = [known.get(name) for name in part.inputs]
        try:
            found = tracer.trace_part(
                plan.function,
                part,
                values,
                tracer.History(),
                self.budget,
                most,
                self.left,
                8,
                takes_specs=True,
            )
        except tracer.Unsupported as cause:
            self.left.setdefault(part.statements[0], cause)
            return None
        except tracer.Raises:
            return None
        self.left |= found.left
        if found.saved < gains.needed(found.trace):
            self.left.setdefault(part.statements[0], _NO_GAIN)
            return None
        return found.trace.graph, found.reach
