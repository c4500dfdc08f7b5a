"""The ways to trade time for memory, from the fastest to the smallest."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from varjit.graph import ops, sizes
from varjit.graph.core import Block, Graph, Op, Source, Var
from varjit.graph.derivatives.checkpoints import checkpointed, is_repeatable, split_loop
from varjit.graph.derivatives.nests import estimate, is_checkpoint, is_counted

BYTE_PRICE = 2
"""Storing a byte and loading it much later takes about as long as this many vector additions per element."""

_FRUGAL_BYTE_PRICE = 1 << 20
_LONG_LOOP = 64
_STEP_LIMITS = (1 << 20, 1 << 16, 1 << 12, 1 << 9, 1 << 6)


@dataclass(frozen=True)
class Schedule:
    byte_price: int = BYTE_PRICE
    levels: int = 1
    """Each outermost loop becomes this many nested ones, all but the first of them in checkpoints."""
    shortening: int = 1
    """Divides the length of a checkpoint, for steps that save much more than the loop carries."""
    inner_loops: bool = False
    segments: int = 1
    """The region is cut into this many runs of ops, all but the last of them checkpoints."""
    step_limit: int | None = None
    """A loop that does not know its count is allowed this many steps."""

    def apply(self, graph: Graph, region: Block) -> list[tuple[Source | None, str]]:
        """Put this schedule's checkpoints into a region, and say where."""
        remarks = self.split_loops(graph, region)
        *runs, last = _partition(region, self.segments)
        region.ops = [*(op for run in runs for op in checkpointed(graph, run)), *last]
        return remarks

    def split_loops(
        self, graph: Graph, block: Block, outermost: bool = True
    ) -> list[tuple[Source | None, str]]:
        remarks = []
        for op in block.ops if self.levels > 1 else ():
            loop = op.primitive
            if isinstance(loop, ops.If):
                remarks += [r for inner in op.blocks for r in self.split_loops(graph, inner, outermost)]
            elif isinstance(loop, ops.Loop) and loop.count is not None and is_counted(op):
                if self.inner_loops or not is_repeatable(op):
                    remarks += self.split_loops(graph, op.blocks[0], outermost=False)
                most = sizes.interval(loop.count)[1]
                if is_repeatable(op) and (2 if outermost else _LONG_LOOP) <= most < math.inf:
                    lengths = self._lengths(int(most))
                    split_loop(graph, op, lengths)
                    every = ", then every ".join(f"{length:,}" for length in lengths)
                    remarks.append((op.source, f"this loop keeps its state every {every} steps"))
        return remarks

    def _lengths(self, count: int) -> list[int]:
        shortest = max(1, round((count / self.shortening ** (self.levels - 1)) ** (1 / self.levels)))
        fan = math.ceil((count / shortest) ** (1 / (self.levels - 1)))
        return [shortest * fan**level for level in reversed(range(self.levels - 1))]


def candidates(region: Block) -> Iterator[Schedule]:
    """The schedules that can make a difference to a region, in order of the work that they repeat."""
    loops = [op for op in region.walk() if isinstance(op.primitive, ops.Loop)]
    nested = any(isinstance(op.primitive, ops.Loop) for loop in loops for op in loop.blocks[0].walk())
    arrays = sum(any(var.shape for var in op.outputs) for op in region.ops if not is_checkpoint(op))
    cuts = [count for count in (2, 3, 4, 6, 8, 12, 16, 32) if count <= arrays // 2]
    for limit in (None,) if all(map(is_counted, loops)) else _STEP_LIMITS:
        yield Schedule(step_limit=limit)
        if loops:
            yield Schedule(_FRUGAL_BYTE_PRICE, step_limit=limit)
            yield Schedule(levels=2, step_limit=limit)
            for shortening in (1, 4, 16):
                yield Schedule(_FRUGAL_BYTE_PRICE, 2, shortening, step_limit=limit)
        yield from (Schedule(segments=count, step_limit=limit) for count in cuts)
        for levels in (2, 3, 4, 6) if loops else ():
            for inner, segments in itertools.product({False, nested}, [1, *cuts[2:3]]):
                yield Schedule(_FRUGAL_BYTE_PRICE, levels, 1, inner, segments, limit)


def _bytes(var: Var) -> int:
    return estimate(var.size) * var.dtype.itemsize


def _partition(region: Block, count: int) -> list[list[Op]]:
    """Runs that make about equally many bytes, cut where the fewest are needed afterwards."""
    if count == 1:
        return [region.ops]
    last_use = {var: position for position, op in enumerate(region.ops) for var in op.vars_used()}
    made, crossing = [], [0] * (len(region.ops) + 1)
    for position, op in enumerate(region.ops):
        made.append(0 if isinstance(op.primitive, ops.View) else sum(map(_bytes, op.outputs)))
        for var in op.outputs:
            crossing[position] += _bytes(var)
            crossing[last_use.get(var, position)] -= _bytes(var)
    made, crossing = list(itertools.accumulate(made)), list(itertools.accumulate(crossing))
    share, ends = made[-1] / count, {0, len(made)}
    for part in range(1, count):
        near = [k for k, total in enumerate(made) if abs(total - part * share) <= share / 2]
        if near:
            ends.add(1 + min(near, key=lambda k: (crossing[k], abs(made[k] - part * share))))
    return [region.ops[start:end] for start, end in itertools.pairwise(sorted(ends))]
