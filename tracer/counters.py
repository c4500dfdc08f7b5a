"""Drops the overflow checks of ints that only count.

    hits = 0
    for ...:
        if ...: hits += 1

No call lasts long enough to take 2**54 steps. So an int that starts within 2**62 and moves by small steps,
through any loops and branches, stays within 64 bits. Without its check, such a loop needs no way back to
Python, and may write arguments in vectors and threads.
"""

from varjit.graph import ops, sizes
from varjit.graph.core import Block, Op, Var, reachable
from varjit.tracer.context import current
from varjit.tracer.numpy_rules.integer_bounds import bounds

_SMALL_STEP = 2**7


def drop_checks(body: Block) -> None:
    checks = {op: terms for op in body.walk() if (terms := _checked_sum(op))}
    if not checks:
        return
    earlier = dict(pair for op in body.walk() for pair in op.primitive.continuations(op))

    def sources(var: Var) -> list[Var]:
        name, inputs = (var.owner.name, var.owner.inputs) if var.owner else ("", ())
        if name in ("add", "subtract") and (counted := _counted(*inputs)):
            return [counted]
        return list(inputs[1:]) if name == "where" else earlier.get(var, [])

    def only_counts(var: Var | None) -> bool:
        return var is not None and all(sources(v) or _starts_low(v) for v in reachable([var], sources))

    needless = {op for op, terms in checks.items() if only_counts(_counted(*terms))}
    for block in (body, *(inner for op in body.walk() for inner in op.blocks)):
        block.ops[:] = [op for op in block.ops if op not in needless]


def _checked_sum(op: Op) -> tuple[Var, ...]:
    """The terms of the sum or difference whose overflow an op checks, if it does."""
    negation = op.inputs[0].owner if isinstance(op.primitive, ops.Check) else None
    test = negation.inputs[0].owner if negation and negation.name == "logical_not" else None
    is_sum = test and test.name in ("add_overflows", "subtract_overflows") and test.inputs[0].dtype == "int64"
    return test.inputs if test and is_sum else ()


def _counted(left: Var, right: Var) -> Var | None:
    """The term to which the other adds a small step."""
    for term, step in ((left, right), (right, left)):
        if all(abs(end) <= _SMALL_STEP for bound in bounds(step) for end in sizes.interval(bound)):
            return term
    return None


def _starts_low(var: Var) -> bool:
    return all(current().facts.cannot_overflow(2 * bound) for bound in bounds(var))
