"""A computation with a derivative that the user supplies."""

from collections.abc import Sequence
from dataclasses import dataclass

from varjit.graph import ops
from varjit.graph.core import Block, Op, Primitive, Type
from varjit.graph.derivatives.editing import builder_for, take_over
from varjit.graph.index_map import IndexMap


@dataclass(frozen=True)
class Custom(Primitive):
    """`custom(*inputs)`: the results of the first block, which reads the inputs as free vars.

    The second block takes the outputs' cotangents, then the outputs, and gives the inputs' cotangents.
    It exists only while a gradient is being traced, so it is not among `ops.PRIMITIVES`.
    """

    label: str

    def infer(self, inputs: Sequence[Type], blocks: Sequence[Block]) -> Sequence[Type]:
        return [var.type for var in blocks[0].results]


def dissolve(block: Block, start: int = 0) -> None:
    """Replace each `Custom`, from the op at `start` on, with its first block."""
    block.ops[start:] = [new for op in block.ops[start:] for new in _dissolved(op)]


def _dissolved(op: Op) -> list[Op]:
    for block in op.blocks:
        dissolve(block)
    if not isinstance(op.primitive, Custom):
        return [op]
    builder = builder_for(op.outputs[0].graph, op.source)
    for output, result in zip(op.outputs, op.blocks[0].results):
        take_over(builder.emit(ops.View(IndexMap.identity(result.shape)), [result]), [output])
    return [*op.blocks[0].ops, *builder.block.ops]
