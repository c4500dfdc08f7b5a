"""Finds the loops that wait for somebody else, such as `while state.running`.

The outside is read when a call begins, so compiled code would never see such a flag change. A test is taken
to be one if it can end a loop, looks at the outside, and has the same value in every iteration.
"""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Callable, Iterator

from varjit.graph.core import Var, reachable
from varjit.tracer.interpreter import Interpreter
from varjit.tracer.tracking.state import State
from varjit.tracer.values import Scalar


@contextlib.contextmanager
def watching(interpreter: Interpreter, node: ast.If | ast.While) -> Iterator[None]:
    """Around the tracing of a statement's test."""
    loops, ended = interpreter.frame.loops, [node] if isinstance(node, ast.While) else []
    for statement in (*node.body, *node.orelse) if isinstance(node, ast.If) else ():
        if isinstance(statement, (ast.Break, ast.Return, ast.Raise)):
            ended += loops[-1:] if isinstance(statement, ast.Break) else loops  # type: ignore[arg-type]
    outer = interpreter.endable
    interpreter.endable = [*outer, *(region for region in interpreter.regions if region.site in ended)]
    try:
        yield
    finally:
        interpreter.endable = outer


def noting(interpreter: Interpreter, test: Callable[[], bool | Scalar]) -> bool | Scalar:
    """Trace one operand of a test's `and`s and `or`s."""
    if not interpreter.endable:
        return test()

    def looks() -> tuple[int, int]:
        return len(interpreter.outside.looks), sum(storage.reads for storage in interpreter.outside.arrays)

    (objects, arrays), truth, after = looks(), test(), looks()
    has_looked = after[0] > objects or (after[1] > arrays and isinstance(truth, Scalar))
    if _is_flag(truth, interpreter.regions[0].entry, has_looked):
        for region in interpreter.endable:
            region.waits = True
    return truth


def _is_flag(truth: bool | Scalar, entry: State, has_looked: bool) -> bool:
    if not isinstance(truth, Scalar):
        return has_looked

    def is_steady(var: Var) -> bool:
        op = var.owner
        return (
            op is not None and not op.blocks and not op.has_effect and entry.are_old_sizes(op.symbols_used())
        )

    found = reachable(
        [truth.read()], lambda var: () if entry.is_old_var(var) or not var.owner else var.owner.inputs
    )
    return has_looked and all(entry.is_old_var(var) or is_steady(var) for var in found)
