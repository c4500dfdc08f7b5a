"""Drops the overflow checks of ints that only count.

    hits = 0                        def search(low, high):
    for ...:                            middle = (low + high) // 2
        if ...: hits += 1               return search(middle + 1, high) if ... else ...

No call lasts long enough to take 2**51 small steps. So each int gets a *reach*: what it can be at most but
for such steps, through any loops, branches, containers and calls, and no less than they could add. It then
stays within twice that. Without its check, such a loop needs no way back to Python, and may write arguments
in vectors and threads.
"""

import math
from collections.abc import Callable, Mapping, Sequence

from varjit.graph import ops, sizes
from varjit.graph.core import INDEX, Block, Op, Var, reachable
from varjit.graph.sizes import Expression, Symbol
from varjit.tracer.context import current
from varjit.tracer.numpy_rules.integer_bounds import bounds

_SMALL_STEP, _LEAST_REACH = 2**7, 2**58
_SUMS = ("add", "subtract")

Rule = tuple[Sequence[Var], Callable[[list[float]], float]]
"""The vars that a reach follows from, and how."""


def drop_checks(body: Block, stored: Mapping[Var, Sequence[Var]]) -> None:
    """`stored` has, for a word that is read from the heap, all that may have been put there."""
    checks = {op: found for op in body.walk() if (found := _checked(op))}
    if not checks:
        return
    earlier = {**stored, **dict(pair for op in body.walk() for pair in op.primitive.continuations(op))}
    bound = {op.primitive.symbol: op.inputs[0] for op in body.walk() if isinstance(op.primitive, ops.Bind)}
    rules: dict[Var, Rule] = {}

    def sources(var: Var) -> Sequence[Var]:
        rules[var] = (earlier[var], _greatest) if var in earlier and not var.shape else _rule(var, bound)
        return rules[var][0]

    needed = reachable([var for (terms, _), _ in checks.values() for var in terms], sources)
    reaches, is_settled = dict.fromkeys(sorted(needed, key=lambda var: var.id), 0.0), False

    def reach(rule: Rule) -> float:
        most = max(rule[1]([reaches[var] for var in rule[0]]), _LEAST_REACH)
        return math.inf if most > 2**62 else most

    while not is_settled:
        is_settled = True
        for var, before in reaches.items():
            reaches[var] = max(before, reach(rules[var]))
            is_settled &= reaches[var] == before
    needless = {op for op, (rule, limit) in checks.items() if 2 * reach(rule) < limit}
    for block in (body, *(inner for op in body.walk() for inner in op.blocks)):
        block.ops[:] = [op for op in block.ops if op not in needless]


def _greatest(reaches: list[float]) -> float:
    return max(reaches, default=0)


def _checked(op: Op) -> tuple[Rule, int] | None:
    """What an op checks to be an int of less than some magnitude, if it does."""
    test = op.inputs[0].owner if isinstance(op.primitive, ops.Check) else None
    parts = [var.owner for var in test.inputs] if test else []
    if not (test and parts and parts[0] and parts[0].inputs and parts[0].inputs[0].dtype == INDEX):
        return None
    if test.name == "logical_not" and parts[0].name.endswith("_overflows"):
        rule = _arithmetic(parts[0].name.removesuffix("_overflows"), parts[0].inputs)
        return rule and (rule, 2**63)
    if test.name == "logical_and" and parts[1] and (parts[0].name, parts[1].name) == ("greater", "less"):
        (var, low), (other, high) = parts[0].inputs, parts[1].inputs
        if var is other and not var.shape and low.value is not None and high.value is not None:
            return ([var], _greatest), min(-int(low.value), int(high.value))
    return None


def _arithmetic(function: str, operands: Sequence[Var]) -> Rule | None:
    if function in ("where", "minimum", "maximum"):
        return operands[-2:], _greatest
    if function not in (*_SUMS, "multiply", "floor_divide", "right_shift"):
        return None
    for term, other in (operands, operands[::-1]):
        most = max(abs(end) for each in bounds(other) for end in sizes.interval(each))
        if function in _SUMS and most <= _SMALL_STEP:
            return [term], _greatest
        if function == "multiply" and most <= _SMALL_STEP:
            return [term], lambda reaches: reaches[0] * max(most, 1)  # noqa: B023
    if function in _SUMS:
        return operands, sum
    if function in ("floor_divide", "right_shift") and (known := operands[1].value) is not None and known > 0:
        return operands[:1], lambda reaches: reaches[0] / (2 if function == "right_shift" else min(known, 2))
    return None


def _rule(var: Var, bound: Mapping[Symbol, Var]) -> Rule:
    facts, op = current().facts, var.owner
    ends = bounds(var)
    if all(facts.cannot_overflow(end * (2**63 // _LEAST_REACH)) for end in ends):
        return [], _greatest
    if op and isinstance(op.primitive, ops.Index) and not var.shape:
        size = op.primitive.map.indices[0]
        if (
            isinstance(size, Expression)
            and abs(size.constant) <= _SMALL_STEP
            and size - size.constant in bound
        ):
            return [bound[size - size.constant]], _greatest  # type: ignore[index]
    if op and var.dtype == INDEX and not var.shape and (rule := _arithmetic(op.name, op.inputs)):
        return rule
    is_low = all(facts.cannot_overflow(2 * end) for end in ends)
    return [], lambda reaches: 2**62 - 2**57 if is_low else math.inf
