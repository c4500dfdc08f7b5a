"""Graphs that pass the verifier but break the tracer's promises. Unconfined, each would leave its arrays."""

import numpy as np
import pytest

from support import native
from support.exporting import assert_close, graph_of, primitive_samples
from varjit.graph import ops
from varjit.graph.builder import Builder
from varjit.graph.core import INDEX, Type
from varjit.graph.evaluator import evaluate
from varjit.graph.index_map import IndexMap, axes, lookup
from varjit.graph.serialisation import FormatError
from varjit.graph.serialisation.confinement import confine
from varjit.graph.sizes import Symbol
from varjit.graph.verifier import verify

FAR = 2**40
FLOAT = np.dtype(np.float64)
N = Symbol("n")


def element(builder, x, index):
    return builder.view(x, IndexMap((), (index,)))


def far_slice(builder, x, k):
    return builder.view(x, IndexMap((N,), (axes((N,))[0] * FAR,)))


def far_store(builder, x, k):
    return builder.apply(ops.Update(IndexMap((), (-FAR,))), x, builder.constant(1.0))


def false_bound(builder, x, k):
    builder.emit(ops.Bind(bound := Symbol("k", 0, N - 1)), [k])
    return element(builder, x, bound)


def overflowing_index(builder, x, k):
    builder.emit(ops.Bind(bound := Symbol("k")), [k])
    return element(builder, x, bound * bound * 3 % N)


def zero_divisor(builder, x, k):
    return element(builder, x, 7 % (N - 3))


def negative_extent(builder, x, k):
    return builder.apply(
        ops.Concatenate(0), builder.full((N - 1000,), 1, FLOAT), builder.full((1000,), 1, FLOAT)
    )


def wrapping_allocation(builder, x, k):
    builder.emit(ops.Bind(bound := Symbol("k")), [k])
    huge = builder.apply(ops.Empty(FLOAT, (bound, 2**24)))
    return builder.apply(ops.Update(IndexMap((), (99, 0))), huge, builder.constant(1.0))


def false_loop_bound(builder, x, k):
    always, index, body = builder.constant(True), Symbol("i", 0, N - 1), builder.new_block([x.type])
    with builder.inside(body):
        stored = builder.apply(ops.Update(IndexMap((), (index,))), body.parameters[0], builder.constant(1.0))
        body.results = [always, stored]
    return builder.emit(ops.Loop(index, FAR), [always, x], [body]).outputs[0]


def false_count(builder, x, k):
    found = builder.apply(ops.Nonzero(Symbol("count", FAR)), builder.cast(x, np.dtype(bool)))
    return element(builder, found, FAR - 1)


def unequal_core_axes(builder, x, k):
    matrix = builder.broadcast(x, (500, N))
    return builder.apply(ops.NativeLoop("numpy.linalg._umath_linalg", "inv", (Type(FLOAT, (N, N)),)), matrix)


def build(make):
    builder = Builder(make.__name__)
    graph = builder.finish(
        [make(builder, builder.parameter(Type(FLOAT, (N,))), builder.parameter(Type(INDEX)))]
    )
    verify(graph)
    return graph


@pytest.mark.parametrize(
    "make",
    [
        far_slice,
        far_store,
        false_bound,
        overflowing_index,
        zero_divisor,
        negative_extent,
        false_loop_bound,
        false_count,
        unequal_core_axes,
    ],
)
def test_a_broken_promise_raises(make):
    with pytest.raises(ValueError, match="out of range"):
        native.build(confine(build(make))).run([np.arange(3.0), FAR])


def test_an_allocation_cannot_wrap_round():
    def first_row(builder, x, k):
        return builder.apply(ops.Reduce("add", (0, 1)), wrapping_allocation(builder, x, k))

    with pytest.raises(ValueError, match="out of range"):
        native.build(confine(build(first_row))).run([np.arange(3.0), FAR])


def test_lookups_are_clamped():
    def gather(builder, x, k):
        return builder.view(x, IndexMap((), (3 * lookup(0) // 2,)), k)

    program = native.build(confine(build(gather)))
    assert [program.run([np.arange(5.0), k])[0] for k in (-FAR, 2, FAR)] == [0, 3, 4]


def test_ranks_are_clamped():
    def select(builder, x, k):
        return builder.apply(ops.Select(), x, builder.broadcast(k, (1,)))

    program = native.build(confine(build(select)))
    assert [program.run([np.arange(5.0), k])[0].item() for k in (-FAR, 2, FAR)] == [0, 2, 4]


def test_one_symbol_cannot_stand_for_two_extents():
    def branch(builder, x, k):
        blocks, extent = (builder.new_block(), builder.new_block()), Symbol("m")
        for block in blocks:
            block.results = [x, builder.full((FAR,), 0, FLOAT)]
        op = builder.emit(ops.If((Type(FLOAT, (extent,)),) * 2, (extent,)), [builder.constant(True)], blocks)
        return op.outputs[0]

    with pytest.raises(FormatError, match="one extent"):
        confine(build(branch))


def test_sound_graphs_keep_their_values_and_with_fixed_shapes_gain_no_check():
    for primitive, inputs in primitive_samples():
        graph = graph_of(primitive, inputs)
        confined = confine(graph)
        checks = [op for op in confined.body.walk() if isinstance(op.primitive, ops.Check)]
        assert len(checks) == isinstance(primitive, ops.Check) or isinstance(primitive, ops.Bind)
        for got, expected in zip(evaluate(confined, inputs), evaluate(graph, inputs), strict=True):
            assert_close(got, expected, ulps=0)
