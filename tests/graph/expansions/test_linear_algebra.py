import numpy as np
import pytest

from varjit.graph import ops
from varjit.graph.builder import Builder
from varjit.graph.core import Type
from varjit.graph.evaluator import evaluate
from varjit.graph.expansions import linear_algebra
from varjit.graph.ops.routines import LINALG
from varjit.graph.sizes import Symbol
from varjit.graph.verifier import verify

ROUTINES = ["inv", "solve", "solve1", "det", "slogdet", "cholesky_lo"]


def build(function, batch, order, expanded, dtype=np.float64):
    square, sides, vector = (*batch, order, order), (*batch, order, 3), (*batch, order)
    inputs, outputs = {
        "solve": ([square, sides], [sides]),
        "solve1": ([square, vector], [vector]),
        "det": ([square], [batch]),
        "slogdet": ([square], [batch, batch]),
    }.get(function, ([square], [square]))
    builder, dtype = Builder(function), np.dtype(dtype)
    parameters = [builder.parameter(Type(dtype, shape)) for shape in inputs]
    types = tuple(Type(dtype, shape) for shape in outputs)
    primitive = ops.NativeLoop(LINALG, function, types, "det" not in function)
    if expanded:
        results = linear_algebra.expand(builder, primitive, parameters)
        return results and builder.finish(results)
    return builder.finish(builder.emit(primitive, parameters).outputs)


def compare(function, matrix, symbolic=False):
    batch, order = matrix.shape[:-2], matrix.shape[-1]
    sides = np.random.default_rng(1).normal(size=(*batch, order, 3))
    arguments = [matrix, *{"solve": [sides], "solve1": [sides[..., 0]]}.get(function, [])]
    declared = (tuple(Symbol("b") for _ in batch), Symbol("n")) if symbolic else (batch, order)
    graph = build(function, *declared, expanded=True)
    verify(graph)
    expected = evaluate(build(function, batch, order, expanded=False), arguments)
    for got, want in zip(evaluate(graph, arguments), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-12, strict=True)
    return {op.name for op in graph.ordered_ops()}


@pytest.mark.parametrize("function", ROUTINES)
@pytest.mark.parametrize("batch", [(), (2, 3)])
@pytest.mark.parametrize("order", [0, 1, 2, 3, 4, 7])
def test_matches_lapack(function, batch, order):
    matrix = np.random.default_rng(order).normal(size=(*batch, order, order))
    if function == "cholesky_lo":
        matrix = matrix @ matrix.mT + np.triu(matrix, 1)  # The upper triangle is never read.
    names = compare(function, matrix)
    assert function not in names
    assert ("loop" in names) == (order > linear_algebra.UNROLLED_ORDER)
    compare(function, matrix, symbolic=True)


@pytest.mark.parametrize("function", ROUTINES)
@pytest.mark.parametrize("order", [1, 3, 6])
def test_a_singular_matrix_spoils_only_its_own_result(function, order):
    matrices = np.stack([np.eye(order), 2 * np.eye(order), np.eye(order)[::-1]])
    matrices[1, order // 2] = 0
    compare(function, matrices)


def test_a_determinant_survives_partial_products_out_of_range():
    compare("det", np.diag([1e200, 1e200, 1e-200, 1e-200]))


def test_complex_matrices_are_left_to_lapack():
    assert build("inv", (), 2, expanded=True, dtype=np.complex128) is None
