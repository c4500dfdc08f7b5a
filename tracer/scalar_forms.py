"""Applies a function of scalars to every element of some arrays.

The function is traced once, into a block over scalars. If the block has only arithmetic and branches, each
op becomes the same op on arrays and each branch a `where`, which fuse like any others:

    if x > 0: y = x                 y = where(x > 0, x, exp(x) - 1)
    else:     y = exp(x) - 1

Any other block becomes the body of a loop over the elements.
"""

from collections.abc import Callable, Sequence
from typing import Any

from varjit.graph import ops, sizes
from varjit.graph.builder import Builder
from varjit.graph.core import Block, Op, Primitive, Type, Var
from varjit.graph.index_map import IndexMap
from varjit.graph.rewriter import Rewriter
from varjit.graph.sizes import Shape, Symbol
from varjit.tracer.context import current
from varjit.tracer.errors import Unsupported
from varjit.tracer.numpy_rules.broadcasting import aligned
from varjit.tracer.values import Array, scalar

_POINTWISE = (
    ops.Constant,
    ops.Index,
    ops.Elementwise,
    ops.Cast,
    ops.Bitcast,
    ops.If,
    ops.ElementNote,
    ops.Recompute,
)


def _is_pointwise(op: Op) -> bool:
    # A check's details would have to be those of the first element that fails it.
    is_plain_check = isinstance(op.primitive, ops.Check) and len(op.inputs) == 1
    return is_plain_check or (
        isinstance(op.primitive, _POINTWISE) and not any(var.shape for var in op.outputs)
    )


class _Widener(Rewriter):
    """`skipped` marks the elements that would not have come this way, whose checks do not count."""

    def __init__(self, builder: Builder, shape: Shape) -> None:
        super().__init__(builder)
        self.shape, self.skipped = shape, builder.constant(False)

    def rewrite(self, op: Op, primitive: Primitive, inputs: list[Var]) -> Sequence[Var]:
        apply = self.builder.elementwise
        if isinstance(primitive, ops.If):
            outer, results = self.skipped, []
            for block, avoids in zip(op.blocks, (apply("logical_not", inputs[0]), inputs[0])):
                self.skipped = apply("logical_or", outer, avoids)
                results.append(self.inline(block, []))
            self.skipped = outer
            return [apply("where", inputs[0], *pair) for pair in zip(*results)]
        if isinstance(primitive, ops.Check):
            holds = self.builder.broadcast(apply("logical_or", self.skipped, inputs[0]), self.shape)
            current().check(
                holds, primitive.exception, primitive.message, rerun=primitive.rerun, deferrable=True
            )
            return []
        return super().rewrite(op, primitive, inputs)


def _inline(rewriter: Rewriter, block: Block, arguments: Sequence[Var]) -> list[Var]:
    rewriter.vars.update({var: var for var in block.free_vars()})
    return rewriter.inline(block, arguments)


def _loop(builder: Builder, element: Block, operands: Sequence[Var], shape: Shape) -> list[Var]:
    count = sizes.product(shape)
    flatten = IndexMap.reshape(shape, (count,))
    flat = [builder.view(builder.broadcast(var, shape), flatten) for var in operands]

    def step(index: Symbol, *outputs: Var) -> list[Var]:
        place = IndexMap((), (index,))
        values = _inline(Rewriter(builder), element, [builder.view(var, place) for var in flat])
        return [builder.apply(ops.Update(place), *pair) for pair in zip(outputs, values)]

    empty = [builder.apply(ops.Empty(var.dtype, (count,))) for var in element.results]
    filled = builder.loop("element", count, empty, step)
    return [builder.view(var, IndexMap.reshape((count,), shape)) for var in filled]


def map_elements(function: Callable[..., list[Var]], args: Sequence[Any], shape: Shape) -> list[Var]:
    """`function` gets one element of each array, broadcast to `shape`, and other arguments as they are."""
    context = current()
    builder, arrays = context.builder, [value for value in args if isinstance(value, Array)]
    operands = [aligned(array, array.dtype, shape) for array in arrays]
    element, before = builder.new_block([Type(array.dtype) for array in arrays]), context.snapshot()
    with builder.inside(element):
        scalars = map(scalar, element.parameters)
        element.results = function(*(next(scalars) if isinstance(value, Array) else value for value in args))
    if context.written_since(before):
        raise Unsupported("the scalar form of a custom op writes to an array", "return the value instead")
    if not all(map(_is_pointwise, element.walk())):
        return _loop(builder, element, operands, shape)
    return [builder.broadcast(var, shape) for var in _inline(_Widener(builder, shape), element, operands)]
