"""Reverse-mode differentiation, as a transform of ops that are already in a graph.

`differentiate` takes the last ops of the block being built as the forward pass. It changes them in place
to save what is needed, and returns a `Pullback` that appends the backward pass wherever it is called.

`sweep` applies each op's derivative; `keeping` chooses between saving and recomputing; `tapes` stores
what is saved. Under a memory budget, the first of `schedules` whose `footprint` fits places `checkpoints`.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from varjit.graph import sizes
from varjit.graph.builder import Builder
from varjit.graph.core import Block, Graph, Source, Var
from varjit.graph.derivatives.editing import Copier, builder_for
from varjit.graph.derivatives.errors import NotDifferentiable
from varjit.graph.derivatives.footprint import peak_bytes
from varjit.graph.derivatives.reverse import Differentiation
from varjit.graph.derivatives.schedules import Schedule, candidates
from varjit.graph.sizes import Size, Symbol

__all__ = ["NotDifferentiable", "Pullback", "differentiate"]


@dataclass(frozen=True)
class Pullback:
    backward: Block
    peak_bytes: float
    """An estimate for both passes together. Infinite if it depends on the data."""

    def __call__(self, builder: Builder, cotangents: Sequence[Var]) -> list[Var]:
        return Copier(builder).inline(self.backward, cotangents)


def differentiate(
    builder: Builder,
    start: int,
    inputs: Sequence[Var],
    outputs: Sequence[Var],
    memory_budget: int | None = None,
    samples: Mapping[Symbol, int] | None = None,
) -> Pullback:
    """Differentiate the ops of the builder's block from `start` on. `inputs` are defined before those.

    `samples` gives the symbols' values for which memory is counted.
    """
    graph, region, known = builder.graph, Block([], builder.block.ops[start:], list(outputs)), samples or {}
    schedule = Schedule()
    if memory_budget is not None:
        schedule = _first_within(memory_budget, graph, region, inputs, known, builder.source)
    differentiation = Differentiation(graph, schedule)
    pullback = _carry_out(differentiation, region, inputs, known)
    builder.block.ops[start:] = region.ops
    peak = (
        "an amount that depends on the data"
        if math.isinf(pullback.peak_bytes)
        else f"about {pullback.peak_bytes:,.0f} bytes"
    )
    budget = "" if memory_budget is None else f", of a budget of {memory_budget:,}"
    graph.remarks.append((builder.source, f"the gradient's memory peaks at {peak}{budget}"))
    graph.remarks += dict.fromkeys(differentiation.remarks)
    return pullback


def _carry_out(
    differentiation: Differentiation, region: Block, inputs: Sequence[Var], samples: Mapping[Symbol, int]
) -> Pullback:
    def largest(size: Size) -> float:
        return max(sizes.interval(sizes.substitute(size, samples))[1], 0)

    differentiation.remarks += differentiation.schedule.apply(differentiation.graph, region)
    backward = differentiation.backward(region, inputs)
    both = Block([], [*region.ops, *backward.ops], [*region.results, *backward.results])
    return Pullback(backward, peak_bytes(both, largest))


def _first_within(
    budget: int,
    graph: Graph,
    region: Block,
    inputs: Sequence[Var],
    samples: Mapping[Symbol, int],
    source: Source | None,
) -> Schedule:
    least = math.inf
    for schedule in dict.fromkeys(candidates(region)):
        trial = Copier(builder_for(graph)).copy_block(region)
        peak = _carry_out(Differentiation(graph, schedule), trial, inputs, samples).peak_bytes
        if peak <= budget:
            return schedule
        least = min(least, peak)
    if math.isinf(least):
        cause = "memory_budget cannot be kept, because the size of an array or a loop has no bound"
        raise NotDifferentiable(cause, "give it a fixed size", source)
    cause = f"memory_budget={budget:,} cannot be met: this gradient needs at least {least:,.0f} bytes"
    raise NotDifferentiable(cause, "raise the budget", source)
