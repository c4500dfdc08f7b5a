"""Removes the ops, branch results and carried values that no result or effect needs."""

import dataclasses
from collections.abc import Sequence

from varjit.graph import ops
from varjit.graph.builder import Builder
from varjit.graph.core import Block, Graph, Op, Var
from varjit.graph.rewriter import Rewriter
from varjit.graph.sizes import Symbol, symbols_of

Need = Op | Var | Symbol


def remove_dead_code(graph: Graph) -> Graph:
    return _Pruner(graph).copy_graph(graph)


def _needs(graph: Graph) -> dict[Need, list[Need]]:
    """What each op, var and symbol cannot do without."""
    needs: dict[Need, list[Need]] = {}
    for op in graph.body.walk():
        own = needs.setdefault(op, [])
        needs.update((var, [op]) for var in op.outputs)
        needs.update((symbol, [op]) for symbol in op.primitive.defines)
        for block in op.blocks:
            needs.update((inner, [op]) for inner in block.ops)
        if isinstance(op.primitive, ops.If):
            own.append(op.inputs[0])
            for k, var in enumerate(op.outputs):
                needs[var] += [block.results[k] for block in op.blocks]
        elif isinstance(op.primitive, ops.Loop):
            (body,) = op.blocks
            own += [op.inputs[0], body.results[0]]
            own += symbols_of([] if op.primitive.count is None else [op.primitive.count])
            for k, parameter in enumerate(body.parameters):
                needs[op.outputs[k]].append(parameter)
                needs[parameter] = [op.inputs[1 + k], body.results[1 + k]]
        else:
            own += [*op.inputs, *op.symbols_used()]
        for var in op.outputs if op.blocks else ():
            for symbol in symbols_of(var.shape):
                needs[var].append(symbol)
                if symbol in op.primitive.defines:
                    needs[symbol].append(var)
    return needs


class _Pruner(Rewriter):
    def __init__(self, graph: Graph) -> None:
        super().__init__(Builder(graph.name))
        needs = _needs(graph)
        pending: list[Need] = [
            *graph.body.results,
            *(op for op in graph.body.walk() if op.primitive.has_effect),
        ]
        self.live = set(pending)
        while pending:
            found = [need for need in needs.get(pending.pop(), ()) if need not in self.live]
            self.live.update(found)
            pending += found

    def copy_op(self, op: Op) -> None:
        if op not in self.live:
            return
        if not op.blocks:
            return super().copy_op(op)
        primitive = op.primitive
        assert isinstance(primitive, (ops.If, ops.Loop))
        primitive = dataclasses.replace(
            primitive, varying=tuple(s for s in primitive.varying if s in self.live)
        )
        if isinstance(primitive, ops.If):
            kept = [k for k, var in enumerate(op.outputs) if var in self.live]
            primitive = dataclasses.replace(primitive, outputs=tuple(primitive.outputs[k] for k in kept))
            inputs, blocks = [op.inputs[0]], [self._part(block, [], kept) for block in op.blocks]
        else:
            kept = [k for k, var in enumerate(op.blocks[0].parameters) if var in self.live]
            carried = [0, *(1 + k for k in kept)]
            inputs, blocks = [op.inputs[k] for k in carried], [self._part(op.blocks[0], kept, carried)]
        self.builder.source = op.source
        copy = self.builder.emit(primitive, [self.vars[var] for var in inputs], blocks)
        self.bind([op.outputs[k] for k in kept], copy.outputs)

    def _part(self, block: Block, parameters: Sequence[int], results: Sequence[int]) -> Block:
        kept = Block(
            [block.parameters[k] for k in parameters], block.ops, [block.results[k] for k in results]
        )
        return self.copy_block(kept)
