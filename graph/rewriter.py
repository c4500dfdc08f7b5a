"""Copies ops into a builder, one at a time, so that a pass only says what it does differently."""

from collections.abc import Mapping, Sequence

from varjit.graph import sizes
from varjit.graph.builder import Builder
from varjit.graph.core import Block, Graph, Op, Primitive, Type, Var
from varjit.graph.sizes import Size, Symbol


class Rewriter:
    """`vars` maps the old graph's vars to the new one's, and `symbols` its symbols to sizes."""

    def __init__(self, builder: Builder, symbols: Mapping[Symbol, Size] | None = None) -> None:
        self.builder = builder
        self.vars: dict[Var, Var] = {}
        self.symbols = dict(symbols or {})

    def rewrite(self, op: Op, primitive: Primitive, inputs: list[Var]) -> Sequence[Var]:
        """What stands for the outputs of `op`, given its primitive and inputs in the new graph."""
        return self.builder.emit(primitive, inputs, [self.copy_block(block) for block in op.blocks]).outputs

    def copy_graph(self, graph: Graph) -> Graph:
        parameters = [self.builder.parameter(p.type, p.name, p.layout, p.symbol) for p in graph.parameters]
        outputs = self.inline(graph.body, parameters)
        written = [parameters[graph.parameters.index(parameter)] for parameter in graph.written]
        self.builder.graph.unshared = [parameters[graph.parameters.index(var)] for var in graph.unshared]
        self.builder.graph.assumptions = list(graph.assumptions)
        count = len(graph.results)
        return self.builder.finish(outputs[:count], list(zip(written, outputs[count:])))

    def copy_block(self, block: Block) -> Block:
        copy = self.builder.new_block([self.copy_type(var.type) for var in block.parameters])
        with self.builder.inside(copy):
            copy.results = self.inline(block, copy.parameters)
        return copy

    def copy_type(self, type: Type) -> Type:
        return Type(type.dtype, tuple(sizes.substitute(extent, self.symbols) for extent in type.shape))

    def inline(self, block: Block, arguments: Sequence[Var]) -> list[Var]:
        """Copy the ops of `block` to where the builder is, and return its results."""
        self.bind(block.parameters, arguments)
        for op in block.ops:
            self.copy_op(op)
        return [self.vars[var] for var in block.results]

    def copy_op(self, op: Op) -> None:
        outer, self.builder.source = self.builder.source, op.source
        primitive = op.primitive.substitute(self.symbols) if self.symbols else op.primitive
        self.bind(op.outputs, self.rewrite(op, primitive, [self.vars[var] for var in op.inputs]))
        self.builder.source = outer

    def bind(self, old: Sequence[Var], new: Sequence[Var]) -> None:
        for before, after in zip(old, new, strict=True):
            self.vars[before] = after
            after.name = after.name or before.name
