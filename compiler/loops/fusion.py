"""Merges nests that run over the same range, then shrinks the buffers that only join them.

    for i: m[i] = max(x[i, :])                 for i:
    for i: for j: y[i, j] = x[i, j] - m[i]        m = max(x[i, :])
                                                  for j: y[i, j] = x[i, j] - m

A nest moves up to an earlier one, taking along the statements between them that it needs. Outer loops
merge first and their bodies after, so nests fuse as deeply as their dependences allow.
"""

from __future__ import annotations

import functools
from collections import Counter

from varjit.compiler.loops import dependence
from varjit.compiler.loops.columns import is_wide
from varjit.compiler.loops.footprint import Footprint
from varjit.compiler.loops.ir import (
    Access,
    Allocate,
    Body,
    Buffer,
    Check,
    For,
    If,
    Note,
    Origin,
    Program,
    Role,
    Statement,
    Value,
    defined_symbols,
    substitute,
    walk,
)
from varjit.graph import sizes

WINDOW = 400
"""How many statements back a nest looks for a partner. This keeps compile time linear."""
LARGEST_NEST = 1200
"""Statements in one merged nest. Past this, register spills and LLVM's time outweigh the saved traffic."""
SHORT_AXIS = 32
"""Each of its elements becomes a separate stream through memory when the axis moves inward."""


class _Node:
    def __init__(self, statement: Statement) -> None:
        self.statement, self.footprint = statement, Footprint.of(statement)
        self.nest = statement if _is_nest(statement) and isinstance(statement, For) else None

    @functools.cached_property
    def accesses(self) -> dict[Buffer, list[Access]]:
        return dependence.shared_accesses(self.statement.bodies[0])

    @functools.cached_property
    def is_parallel(self) -> bool:
        assert self.nest
        found = dependence.analyse(self.nest)
        return found.obstacle is None and not any(
            is_wide(self.nest, buffer.size) for buffer in found.reductions
        )


def _is_nest(statement: Statement) -> bool:
    return isinstance(statement, For) and statement.origin is Origin.NEST


def fuse(program: Program) -> None:
    _fuse(program.body)


def _fuse(body: Body) -> None:
    if sum(map(_is_nest, body)) > 1:
        nodes: list[_Node] = []
        for statement in body:
            nodes.append(_Node(statement))
            position: int | None = len(nodes) - 1
            while position is not None and nodes[position].nest:
                merged = _merge_upwards(nodes, position, past_checks=False)
                position = _merge_upwards(nodes, position, past_checks=True) if merged is None else merged
        body[:] = [node.statement for node in nodes]
    for statement in body:
        for inner in statement.bodies:
            _fuse(inner)


def _merge_upwards(nodes: list[_Node], position: int, past_checks: bool) -> int | None:
    """Merge the nest at `position` into an earlier one, and return where they now stand.

    A check cannot move above a write to an argument. The nest can still go `past_checks`, to run only if they
    are going to hold.
    """
    node, needs = nodes[position], Footprint()
    window = range(position - 1, max(position - WINDOW, -1), -1)
    if past_checks and (node.footprint.raises or not any(nodes[k].footprint.has_effect for k in window)):
        return None
    needed: list[_Node] = []
    passed: list[_Node] = []
    conditions: list[Value] = []
    for place in window:
        other = nodes[place]
        shared = [b for b in node.accesses if b.shape and b in other.accesses] if other.nest else []
        if shared and (not past_checks or (conditions and other.footprint.has_effect)):
            blocked = needs.follows(other.footprint)
            refusal = "it needs a value computed from all of that one" if blocked else _refusal(other, node)
            if refusal is None:
                _merge(other, node, conditions)
                nodes[place : position + 1] = [*reversed(needed), other, *reversed(passed)]
                return place + len(needed)
            _record(refusal, other, node, shared)
        if past_checks and isinstance(other.statement, Check) and not needs.follows(other.footprint):
            conditions.append(other.statement.operands[0])
            needs.reads.add(conditions[-1])
            passed.append(other)
        elif node.footprint.follows(other.footprint) or needs.follows(other.footprint):
            needed.append(other)
            needs.absorb(other.footprint)
        else:
            passed.append(other)
    return None


def _refusal(first: _Node, second: _Node) -> str | None:
    """Why two nests cannot merge. If they can, they are left running over the same symbol."""
    earlier, later = first.nest, second.nest
    assert earlier and later
    if earlier.count != later.count and not (
        _sink_short_axis(second, earlier) or _sink_short_axis(first, later)
    ):
        return "their outer axes differ in length"
    if first.footprint.statements + second.footprint.statements > LARGEST_NEST:
        return "the kernel would be too large"
    if first.is_parallel != second.is_parallel:
        return "only one of them can run in parallel"
    if earlier.symbol is not later.symbol:
        substitute([later], {later.symbol: earlier.symbol, earlier.symbol: later.symbol})
    iterations = dependence.Iterations(earlier.symbol, defined_symbols([*earlier.body, *later.body]))
    for buffer, accesses in second.accesses.items():
        before = first.accesses.get(buffer, [])
        if dependence.any_collide(iterations, before, accesses) and not dependence.only_combined(
            before + accesses
        ):
            return f"it uses {buffer.name or 'an array'} at other positions"
    return None


def _merge(first: _Node, second: _Node, conditions: list[Value]) -> None:
    earlier, later = first.nest, second.nest
    assert earlier and later
    body = earlier.body
    for condition in reversed(conditions):
        if not isinstance(body[-1] if body else None, If) or body[-1].operands[0] is not condition:
            body.append(If(condition, [], []))
        body = body[-1].bodies[0]
    body += later.body
    earlier.ops += later.ops
    first.footprint.absorb(second.footprint)
    first.footprint.reads.update(conditions)
    for buffer, accesses in second.accesses.items():
        first.accesses.setdefault(buffer, []).extend(accesses)


def _record(refusal: str, first: _Node, second: _Node, shared: list[Buffer]) -> None:
    assert first.nest and second.nest
    if source := first.nest.source:
        note = Note(second.nest.source, f"not fused with the kernel of line {source.line}: {refusal}")
        for buffer in first.footprint.writes.intersection(shared):
            assert isinstance(buffer, Buffer)
            buffer.reason = buffer.reason or note


def _sink_short_axis(node: _Node, partner: For) -> bool:
    """Turn a nest over (9, h, w) into one over (h, 9, w), if that matches its partner's outer loop."""
    outer = node.nest
    assert outer and outer.count is not None
    inner = outer.body[0] if len(outer.body) == 1 else None
    if not isinstance(inner, For) or inner.count != partner.count or inner.is_innermost:
        return False
    if (
        sizes.interval(outer.count)[1] > SHORT_AXIS
        or not node.is_parallel
        or dependence.analyse(inner).obstacle
    ):
        return False
    outer.symbol, inner.symbol = inner.symbol, outer.symbol
    outer.indices, inner.indices = inner.indices, outer.indices
    return True


def contract(program: Program) -> None:
    """Move a temporary into the one loop that uses it, dropping the axis that the loop runs along."""
    _contract(program.body)


def _contract(body: Body) -> None:
    local = {s.buffers[0]: s for s in body if isinstance(s, Allocate) and s.buffers[0].shape}
    uses = [(statement, _uses(statement, local)) for statement in body] if local else []
    users = Counter(buffer for _, found in uses for buffer in found)
    moved = set()
    for loop, found in uses:
        for buffer, statements in found.items():
            if users[buffer] == 1 and isinstance(loop, For) and _drop_axis(buffer, statements, loop):
                moved.add(local[buffer])
                loop.body.insert(0, Allocate(buffer))
    body[:] = [statement for statement in body if statement not in moved]
    for statement in body:
        for inner in statement.bodies:
            _contract(inner)


def _uses(statement: Statement, local: dict[Buffer, Allocate]) -> dict[Buffer, list[Statement]]:
    found: dict[Buffer, list[Statement]] = {}
    for inner in walk([statement]):
        for buffer in inner.buffers:
            if buffer in local and inner is not local[buffer]:
                found.setdefault(buffer, []).append(inner)
    return found


def _drop_axis(buffer: Buffer, statements: list[Statement], loop: For) -> bool:
    if buffer.role is not Role.TEMPORARY or loop.origin is Origin.ROWS:
        return False
    axis = dependence.axis_of(loop, statements)
    if axis is None:
        return False
    buffer.shape, buffer.reason = buffer.shape[:axis] + buffer.shape[axis + 1 :], None
    for statement in statements:
        statement.indices = statement.indices[:axis] + statement.indices[axis + 1 :]
    return True
