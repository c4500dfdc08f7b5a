"""Removes the notes that only a gradient reads, and what was computed only for them."""

from varjit.compiler.passes.dead_code import remove_dead_code
from varjit.graph import ops
from varjit.graph.builder import Builder
from varjit.graph.core import Graph, Op
from varjit.graph.rewriter import Rewriter


def remove_notes(graph: Graph) -> Graph:
    if not any(isinstance(op.primitive, ops.Note) for op in graph.body.walk()):
        return graph
    return remove_dead_code(_Remover(Builder(graph.name)).copy_graph(graph))


class _Remover(Rewriter):
    def copy_op(self, op: Op) -> None:
        if not isinstance(op.primitive, ops.Note):
            return super().copy_op(op)
        self.builder.source = op.source
        given = [self.builder.broadcast(self.vars[var], out.shape) for var, out in zip(op.inputs, op.outputs)]
        self.bind(op.outputs, given)
