"""Building, printing, verifying, copying and evaluating graphs."""

import numpy as np
import pytest

from varjit.graph import ops
from varjit.graph.builder import Builder
from varjit.graph.core import Block, GraphError, Source, Type, Var
from varjit.graph.evaluator import evaluate
from varjit.graph.index_map import IndexMap, axes
from varjit.graph.ownership import argument_versions
from varjit.graph.printer import print_graph
from varjit.graph.rewriter import Rewriter
from varjit.graph.sizes import Symbol
from varjit.graph.verifier import verify

FLOAT = np.dtype(float)
WITH_BLOCKS = {"custom", "if", "loop"}
GOLDEN = """\
graph running_sum(x.0: f64[n]):
  v1: bool = constant True
  v2: f64[n] = loop(v1, x.0, index=i, count=n - 1)
    block(v3: f64[n]):
      v4: f64 = view(v3, map=[i + 1])
      v5: f64 = view(v3, map=[i])
      v6: f64 = add(v4, v5)
      v7: f64 = constant 100.0
      v8: bool = less(v6, v7)
      v9: i64 = index(map=[i + 1])
      check(v8, v9, exception=OverflowError, message='sum {0} is too large')
      v10: f64[n] = update(v3, v6, map=[i + 1])
      yield v1, v10
  v11: f64 = view(v2, map=[0])
  v12: bool = signbit(v11)
  v13: f64[n] = if(v12)
    block():
      v14: f64[n] = view(v2, map=[n - i0 - 1])
      yield v14
    block():
      yield v2
  sink x.0 = v2
  return v13"""


def running_sum(length="n", limit=100.0):
    """`for i in range(1, n): x[i] += x[i - 1]`, checking each sum, then `x[::-1] if x[0] < 0 else x`."""
    builder, n = Builder("running_sum"), Symbol(length, 1)
    x = builder.parameter(Type(FLOAT, (n,)), "x")
    i, always, body = Symbol("i", 0, n - 2), builder.constant(True), builder.new_block([x.type])
    with builder.inside(body):
        builder.source = Source("user.py", 7)
        here, before = IndexMap((), (i + 1,)), IndexMap((), (i,))
        total = builder.elementwise("add", *(builder.view(body.parameters[0], at) for at in (here, before)))
        fits = builder.elementwise("less", total, builder.constant(limit))
        builder.emit(ops.Check(OverflowError, "sum {0} is too large"), [fits, builder.index(i + 1)])
        body.results = [always, builder.apply(ops.Update(here), body.parameters[0], total)]
    (summed,) = builder.emit(ops.Loop(i, n - 1), [always, x], [body]).outputs
    with builder.inside(Block()) as backwards:
        backwards.results = [builder.view(summed, IndexMap((n,), (n - 1 - axes((n,))[0],)))]
    negative = builder.elementwise("signbit", builder.view(summed, IndexMap((), (0,))))
    chosen = builder.emit(ops.If((x.type,)), [negative], [backwards, Block(results=[summed])])
    return builder.finish(chosen.outputs, [(x, summed)])


def first(graph, name):
    return next(op for op in graph.ordered_ops() if op.name == name)


@pytest.mark.parametrize("kind", sorted(set(ops.PRIMITIVES) - WITH_BLOCKS))
def test_every_primitives_samples_infer_verify_and_evaluate(kind):
    samples = list(ops.PRIMITIVES[kind].samples(np.random.default_rng(0)))
    assert samples
    for primitive, inputs in samples:
        builder, untouched = Builder(kind), [array.copy() for array in inputs]
        op = builder.emit(primitive, [builder.parameter(Type(array.dtype, array.shape)) for array in inputs])
        graph = builder.finish(op.outputs)
        verify(graph)
        results = evaluate(graph, inputs)  # It raises if an output lacks its inferred type.
        assert [result.dtype for result in results] == [var.dtype for var in op.outputs]
        np.testing.assert_equal(list(inputs), untouched)
        assert primitive.name in str(graph)
        assert print_graph(Rewriter(Builder("copy")).copy_graph(graph), exact=True) == print_graph(
            graph, exact=True
        )

        folded = builder.emit(primitive, [builder.constant(array) for array in inputs])
        for var, result in zip(folded.outputs, results):
            if var.value is not None:
                np.testing.assert_array_equal(var.value, result, strict=True)


def test_loops_branches_and_sinks_evaluate():
    graph = running_sum()
    verify(graph)
    for start, expected in [(1, [1, 3, 6]), (-1, [4, 1, -1])]:
        x = np.array([start, 2.0, 3.0])
        assert evaluate(graph, [x])[0].tolist() == expected
        assert x.tolist() == [start, start + 2, start + 5]


def test_a_failed_check_leaves_the_writes_before_it():
    x = np.array([1.0, 2.0, 200.0, 4.0])
    with pytest.raises(OverflowError, match="sum 2 is too large"):
        evaluate(running_sum(), [x])
    assert x.tolist() == [1, 3, 200, 4]


def test_the_versions_of_an_argument_are_followed_through_a_loop():
    graph = running_sum()
    loop = first(graph, "loop")
    chain = {*graph.parameters, *loop.blocks[0].parameters, *first(graph, "update").outputs, *loop.outputs}
    assert set(argument_versions(graph)) == chain


def test_small_known_values_are_inferred():
    builder = Builder("known")
    steps = builder.index(axes((4,))[0], (4,))
    assert builder.apply(ops.Reduce("add", (0,)), builder.elementwise("square", steps)).value == 14
    assert builder.full((10_000,), 1, FLOAT).value is None
    assert builder.index(Symbol("n")).value is None


def test_a_view_may_not_leave_its_base():
    builder = Builder("outside")
    outside = builder.view(builder.parameter(Type(FLOAT, (3,))), IndexMap((), (-1,)))
    with pytest.raises(GraphError, match="leaves its base"):
        evaluate(builder.finish([outside]), [np.zeros(3)])


def test_printing():
    assert str(running_sum()) == GOLDEN


def test_the_exact_text_ignores_names_and_nothing_else():
    text = print_graph(running_sum(), exact=True)
    assert text == print_graph(running_sum(length="size"), exact=True)
    assert text == print_graph(Rewriter(Builder("copy")).copy_graph(running_sum()), exact=True)
    assert text != print_graph(running_sum(limit=np.nextafter(100, 0)), exact=True)


def use_before_definition(graph):
    first(graph, "loop").blocks[0].ops.reverse()


def leak_from_a_block(graph):
    graph.body.results[0] = first(graph, "add").outputs[0]


def use_an_index_after_its_loop(graph):
    graph.body.ops[-3].primitive = first(graph, "view").primitive


def change_a_function(graph):
    first(graph, "add").primitive = ops.Elementwise("less")


def carry_another_type(graph):
    first(graph, "loop").blocks[0].results[1] = first(graph, "add").outputs[0]


def sink_another_type(graph):
    graph.body.results[-1] = first(graph, "signbit").outputs[0]


def borrow_a_var(graph):
    first(graph, "if").outputs = (Var(running_sum(), graph.parameters[0].type),)


def assume_of_a_stranger(graph):
    graph.assumptions.append(Symbol("stranger") - 1)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (use_before_definition, "an input is not defined here"),
        (leak_from_a_block, "not all defined there"),
        (use_an_index_after_its_loop, r"\{i\} has no value here"),
        (change_a_function, r"expected outputs .*\n  in .* = less\(.*\n  from user.py:7"),
        (carry_another_type, "expected .* got"),
        (sink_another_type, "the sink of"),
        (borrow_a_var, "belongs elsewhere"),
        (assume_of_a_stranger, "no parameter gives a value"),
    ],
)
def test_the_verifier_names_each_fault(damage, message):
    graph = running_sum()
    damage(graph)
    with pytest.raises(GraphError, match=message):
        verify(graph)


@pytest.mark.parametrize(
    ("primitive", "types"),
    [
        (ops.Elementwise("add"), [("f8", (3,)), ("f4", (3,))]),
        (ops.Elementwise("add"), [("f8", (3,)), ("f8", (1,))]),
        (ops.Reduce("subtract", (0,)), [("f8", (3,))]),
        (ops.Reduce("add", (1,)), [("f8", (3,))]),
        (ops.MatrixProduct(), [("f8", (2, 3)), ("f8", (2, 3))]),
        (ops.Concatenate(0), [("f8", (2, 3)), ("f8", (2, 4))]),
        (ops.View(IndexMap.identity((3,))), [("f8", (3, 3))]),
        (ops.Update(IndexMap.identity((3,))), [("f8", (3,)), ("i8", ())]),
    ],
)
def test_an_op_refuses_inputs_that_do_not_fit(primitive, types):
    builder = Builder("misfit")
    with pytest.raises(GraphError):
        builder.emit(primitive, [builder.parameter(Type(np.dtype(code), shape)) for code, shape in types])
