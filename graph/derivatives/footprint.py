"""Estimates the most memory that a block holds at once, before it is compiled.

The model is the compiler's, roughly: a view or an elementwise value with one use takes no room but keeps
its inputs alive, a write reuses its base, and everything else is held from its op to its last use.
"""

import math
from collections import Counter
from collections.abc import Callable

from varjit.graph import ops
from varjit.graph.core import Block, Op, Var
from varjit.graph.derivatives.editing import is_control, liveness
from varjit.graph.derivatives.nests import Nest
from varjit.graph.sizes import Size

_FUSIBLE = (ops.Elementwise, ops.Cast, ops.Index)
_FUSING = (*_FUSIBLE, ops.Reduce, ops.Update)


def peak_bytes(block: Block, largest: Callable[[Size], float]) -> float:
    """Not counting the block's own results. Infinite if `largest` is for a size that matters."""
    live = liveness(block)

    def used_by(op: Op) -> list[Var]:
        return [var for var in dict.fromkeys(op.vars_used()) if var in live]

    def peak(current: Block, free: Callable[[Var], bool]) -> float:
        steps = [op for op in current.ops if op in live]
        uses = Counter(var for op in steps for var in used_by(op))
        uses.update(var for op in steps if not isinstance(op.primitive, _FUSING) for var in used_by(op))
        last_use = dict.fromkeys((var for var in current.results if var in live), len(steps))
        held: dict[Var, float] = {}
        for position, op in reversed(list(enumerate(steps))):
            outputs = [var for var in op.outputs if var in live or not is_control(op)]
            lazy = isinstance(op.primitive, ops.View) or (
                isinstance(op.primitive, _FUSIBLE) and uses[outputs[0]] < 2
            )
            lazy = lazy and outputs[0] not in current.results
            until = last_use.get(outputs[0], position) if lazy else position
            for var in used_by(op):
                last_use[var] = max(last_use.get(var, 0), until)
            if not lazy:
                held.update(
                    (v, largest(v.size) * v.dtype.itemsize) for v in outputs if v.shape and not free(v)
                )
        if math.inf in held.values():
            return math.inf
        ending: dict[int, list[Var]] = {}
        total = most = 0.0
        for position, op in enumerate(steps):
            for var in op.outputs:
                ending.setdefault(last_use.get(var, position), []).append(var)
            made = sum(held.get(var, 0) for var in op.outputs)
            over = [var for var in ending.get(position, ()) if var not in op.outputs]
            writes = isinstance(op.primitive, (ops.Update, ops.Loop, ops.If))
            reused = min(made, sum(held.get(var, 0) for var in over if var in _bases(op))) if writes else 0
            inner = max((peak(child, _in_place(child, op)) for child in op.blocks), default=0)
            most = max(most, total + made - reused + inner)
            total += made - sum(held.get(var, 0) for var in ending.get(position, ()))
        return most

    return peak(block, lambda var: var in block.results)


def _bases(op: Op) -> list[Var]:
    """The arrays whose room an op's outputs may take."""
    if isinstance(op.primitive, ops.If):
        return [Nest().history(var, Block(ops=[op]))[0] for var in op.outputs]
    return list(op.inputs[1:] if isinstance(op.primitive, ops.Loop) else op.inputs[:1])


def _in_place(block: Block, op: Op) -> Callable[[Var], bool]:
    """Tells the vars of an inner block that lie in room which is counted outside it."""
    own = set(block.ops)
    results = block.results if isinstance(op.primitive, ops.If) else []
    return lambda var: var in results or Nest().history(var, block)[0].owner not in own
