"""The ops that carry something along an axis: reductions, scans and the positions of a mask."""

from collections.abc import Sequence

import numpy as np

from varjit.compiler.loops.ir import (
    Bind,
    Body,
    Buffer,
    Convert,
    For,
    Literal,
    Load,
    Origin,
    Store,
    Writer,
    neutral,
)
from varjit.compiler.lowering.nests import Nest
from varjit.compiler.lowering.storage import Storage
from varjit.graph import ops, sizes
from varjit.graph.core import INDEX, Op
from varjit.graph.index_map import unflatten
from varjit.graph.ops.functions import identity
from varjit.graph.sizes import Shape, Symbol

_WORD_BITS, _UNSIGNED = 64, np.dtype(np.uint64)


def _kept(items: Shape, axes: Sequence[int]) -> Shape:
    return tuple(item for axis, item in enumerate(items) if axis not in axes)


def _start_then_run(nest: Nest, start: Body, axes: Sequence[int], op: Op) -> Body:
    """Each total is started as late as it can be: just outside the first loop that adds to it."""
    order = nest.best_order()
    split = next((place for place, axis in enumerate(order) if axis in axes), len(order))
    starts = nest.around(start, [axis for axis in order[split:] if axis not in axes])
    run = nest.around(nest.body, order[split:])
    return (
        nest.label(nest.around([*starts, *run], order[:split]), op) if split else starts + nest.label(run, op)
    )


def lower_reduce(storage: Storage, op: Op, reduce: ops.Reduce) -> Buffer:
    (operand,), total = op.inputs, storage.output_buffer(op.outputs[0])
    nest = Nest(storage, operand.shape)
    index = _kept(nest.index, reduce.axes)
    nest.add(Store(total, index, nest.element(operand), reduce.function))
    start = Store(total, index, Literal(identity(reduce.function, total.dtype), total.dtype))
    storage.body += _start_then_run(nest, [start], reduce.axes, op)
    return total


def lower_scan(storage: Storage, op: Op, scan: ops.Scan) -> Buffer:
    (operand,), result = op.inputs, storage.output_buffer(op.outputs[0])
    running = storage.allocate(result.dtype, _kept(result.shape, [scan.axis]), "the running total")
    nest = Nest(storage, operand.shape)
    index, element = _kept(nest.index, [scan.axis]), nest.element(operand)
    total = nest.apply(scan.function, nest.add(Load(running, index)), element)
    # A sum can start from -0.0, which changes nothing. Other functions need their first element as it is.
    if scan.function != "add":
        is_first = nest.apply("equal", nest.position(nest.index[scan.axis]), Literal(0, INDEX))
        total = nest.apply("where", is_first, element, total)
    nest.add(Store(running, index, total))
    nest.add(Store(result, nest.index, total))
    start = Store(running, index, neutral("add", result.dtype))
    storage.body += _start_then_run(nest, [start], [scan.axis], op)
    return result


def lower_count(storage: Storage, op: Op, nonzero: ops.Nonzero) -> None:
    (mask,), counter = op.inputs, storage.register(Literal(0, INDEX))
    nest = Nest(storage, mask.shape)
    nest.add(Store(counter, (), nest.add(Convert(nest.element(mask), INDEX)), "add"))
    storage.body += nest.label(nest.around(nest.body, nest.best_order()), op)
    storage.add(Bind(nonzero.count, storage.add(Load(counter))))


def lower_nonzero(storage: Storage, op: Op, nonzero: ops.Nonzero) -> Buffer:
    """Count, then pack the mask into words with vectors and visit only the bits that are set."""
    lower_count(storage, op, nonzero)
    (mask,), cursor = op.inputs, storage.register(Literal(0, INDEX))
    positions, words = storage.new_buffer(op.outputs[0]), (mask.size + _WORD_BITS - 1) // _WORD_BITS
    word, each, one = Symbol("word", 0, words - 1), Writer(), Literal(1, INDEX)

    bits, pack, flat = each.register(Literal(0, INDEX)), Nest(storage, ()), Symbol("i", 0, mask.size - 1)
    bit = pack.add(Convert(pack.element(mask, unflatten(flat, mask.shape)), INDEX))
    pack.add(
        Store(bits, (), pack.apply("left_shift", bit, pack.position(flat - word * _WORD_BITS)), "bitwise_or")
    )
    stop = sizes.minimum((word + 1) * _WORD_BITS, mask.size)
    each.add(For(flat, stop, pack.body, Origin.NEST, word * _WORD_BITS)).trips = _WORD_BITS

    packed, first, visit = each.add(Load(bits)), each.add(Load(cursor)), Writer()
    left, start = each.register(packed), each.bind(first, "start")
    found = each.bind(
        each.add(Convert(each.apply("bitwise_count", each.add(Convert(packed, _UNSIGNED))), INDEX)),
        "found",
        0,
        _WORD_BITS,
    )
    step, rest = Symbol("step", 0, found - 1), visit.add(Load(left))
    without_lowest = visit.apply("subtract", rest, one)
    below = visit.add(
        Convert(visit.apply("bitwise_and", without_lowest, visit.apply("invert", rest)), _UNSIGNED)
    )
    offset = visit.add(Convert(visit.apply("bitwise_count", below), INDEX))
    visit.add(
        Store(positions, (start + step,), visit.apply("add", visit.position(word * _WORD_BITS), offset))
    )
    visit.add(Store(left, (), visit.apply("bitwise_and", rest, without_lowest)))
    each.add(For(step, found, visit.body, Origin.INTERNAL))
    each.add(Store(cursor, (), each.position(start + found)))
    storage.body += pack.label([For(word, words, each.body, Origin.INTERNAL)], op)
    return positions
