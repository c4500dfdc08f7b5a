"""Checks that everything is defined before it is used, and that every op has the types it should."""

from varjit.graph import ops
from varjit.graph.core import Block, Graph, GraphError, Op, Var, require
from varjit.graph.printer import Printer
from varjit.graph.sizes import Symbol, symbols_of


def verify(graph: Graph) -> None:
    """Raise `GraphError`, showing the offending op, unless the graph is well formed."""
    symbols = set(graph.symbols)
    used = symbols_of([*graph.assumptions, *(extent for var in graph.parameters for extent in var.shape)])
    require(used <= symbols, f"no parameter gives a value to {set(used - symbols)}")
    _verify_block(graph, graph.body, set(), symbols)
    require(len(set(graph.written)) == len(graph.written), "a parameter has two sinks")
    for parameter, value in graph.sinks:
        require(parameter.type == value.type, f"the sink of {parameter} is given {value}")


def _verify_block(graph: Graph, block: Block, visible: set[Var], symbols: set[Symbol]) -> None:
    visible, symbols = visible | set(block.parameters), set(symbols)
    for op in block.ops:
        symbols.update(op.primitive.defines)
        for inner in op.blocks:
            _verify_block(graph, inner, visible, symbols)
        try:
            _verify_op(graph, op, visible, symbols)
        except GraphError as error:
            raise GraphError(f"{error}\n  in {Printer().head(op)}\n  from {op.source}") from None
        if isinstance(op.primitive, ops.Loop):
            symbols.discard(op.primitive.index)
        visible.update(op.outputs)
    require(visible.issuperset(block.results), f"a block gives {block.results}, not all defined there")


def _verify_op(graph: Graph, op: Op, visible: set[Var], symbols: set[Symbol]) -> None:
    require(visible.issuperset(op.inputs), "an input is not defined here")
    require(op.symbols_used() <= symbols, f"{set(op.symbols_used() - symbols)} has no value here")
    for var in op.outputs:
        require(var not in visible and var.owner is op and var.graph is graph, f"{var} belongs elsewhere")
    expected = list(op.primitive.infer([var.type for var in op.inputs], op.blocks))
    require(expected == [var.type for var in op.outputs], f"expected outputs {expected}")
