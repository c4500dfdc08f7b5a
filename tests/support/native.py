"""Runs a graph as native code beside the evaluator."""

import numpy as np

from varjit import backend
from varjit.compiler import compile_graph
from varjit.graph.evaluator import evaluate


def build(graph):
    return backend.link(graph, backend.code_for(graph).object_code)


def check_graph(graph, arguments, target=None):
    """Assert that both give the same results and leave the same arguments, and return the compilation."""
    compilation = compile_graph(graph, target)
    expected_arguments, actual_arguments = ([np.array(a) for a in arguments] for _ in range(2))
    expected = evaluate(graph, expected_arguments)
    actual = backend.link(graph, compilation.object_code).run(actual_arguments)
    for want, got in zip([*expected, *expected_arguments], [*actual, *actual_arguments], strict=True):
        assert (want.dtype, want.shape) == (got.dtype, got.shape)
        np.testing.assert_allclose(got, want, rtol=1e-12 if want.dtype.itemsize >= 8 else 1e-5)
    return compilation
