"""Graph-to-graph optimisations that hold on any target. None changes a result by a single bit."""

from varjit.compiler.passes.dead_code import remove_dead_code
from varjit.compiler.passes.invariants import hoist_invariants
from varjit.compiler.passes.notes import remove_notes
from varjit.compiler.passes.redundancy import fold_constants, merge_common_subexpressions
from varjit.compiler.passes.simplify import simplify
from varjit.graph.core import Graph, Pass

PASSES: list[Pass] = [
    remove_notes,
    fold_constants,
    simplify,
    hoist_invariants,
    merge_common_subexpressions,
    remove_dead_code,
]


def optimise(graph: Graph) -> Graph:
    for step in PASSES:
        graph = step(graph)
    return graph
