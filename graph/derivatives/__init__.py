"""Reverse-mode differentiation, as a transform of ops that are already in a graph.

`differentiate` takes the last ops of the block being built as the forward pass. It changes them in place
to save what is needed, and returns a `Pullback` that appends the backward pass wherever it is called.

It reads nothing but the graph, whose notes (`ops/notes.py`) say what the other ops cannot. `smoothing` adds
some more. `sweep` applies each op's derivative; `keeping` chooses between saving and recomputing; `tapes`
stores what is saved; `zeros` decides which zeros stop NaN. Under a `budget`, the first of `schedules` that
fits places `checkpoints`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from varjit.graph.builder import Builder
from varjit.graph.core import Block, Var
from varjit.graph.derivatives.activity import varied_vars
from varjit.graph.derivatives.budget import MemoryBudget
from varjit.graph.derivatives.checkpoints import place_noted_checkpoints
from varjit.graph.derivatives.editing import Copier
from varjit.graph.derivatives.errors import NotDifferentiable
from varjit.graph.derivatives.reverse import Differentiation
from varjit.graph.derivatives.schedules import Schedule
from varjit.graph.derivatives.smoothing import smooth
from varjit.graph.derivatives.zeros import release_zeros

__all__ = ["MemoryBudget", "NotDifferentiable", "Pullback", "differentiate"]


@dataclass(frozen=True)
class Pullback:
    backward: Block

    def __call__(self, builder: Builder, cotangents: Sequence[Var]) -> list[Var]:
        return Copier(builder).inline(self.backward, cotangents)


def differentiate(
    builder: Builder,
    start: int,
    inputs: Sequence[Var],
    outputs: Sequence[Var],
    budget: MemoryBudget | None = None,
    is_dense: bool = False,
) -> Pullback:
    """Differentiate the ops of the builder's block from `start` on. `inputs` are defined before those.

    `is_dense` promises that the pullback is given no zero, as a gradient's is not.
    """
    graph, region, schedule = builder.graph, Block([], builder.block.ops[start:], list(outputs)), Schedule()
    varied = varied_vars(region, inputs)
    release_zeros(graph, region, varied)
    smooth(graph, region, varied)
    place_noted_checkpoints(graph, region)
    if budget is not None:
        schedule, peak = budget.choose(region, inputs, is_dense, builder.source)
        remark = f"the gradient's memory peaks at {peak:,} bytes, of a budget of {budget.bytes:,}"
        graph.remarks.append((builder.source, remark))
    differentiation = Differentiation(graph, schedule, budget.known if budget else {})
    backward = differentiation.carry_out(region, inputs, is_dense)
    builder.block.ops[start:] = region.ops
    graph.remarks += differentiation.remarks
    return Pullback(backward)
