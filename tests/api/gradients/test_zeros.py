"""A derivative is the true value, or NaN where the chain rule cannot tell. It is never a wrong number."""

import itertools
import math

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import varjit
from varjit import grad
from varjit.graph import ops

A = np.array([[1.0, 2], [3, 4], [5, 7]])


def derivative(function, order):
    for _ in range(order):
        function = grad(function)
    return function


def hessian(function, x):
    product = grad(lambda x, direction: np.sum(grad(function)(x) * direction))
    return np.array([product(x, row.reshape(x.shape)).ravel() for row in np.eye(x.size)])


@pytest.mark.parametrize(
    ("function", "order", "expected"),
    [
        (lambda x: x * x * x, 3, 6),
        (lambda x: x**3.0, 4, 0),
        (lambda x: np.exp(-(x**2)), 4, 12),
        (np.sinc, 2, -(np.pi**2) / 3),
        (np.sinc, 4, np.pi**4 / 5),
        (lambda x: np.sinc(x + 1e-9), 2, -(np.pi**2) / 3),
        (lambda x: np.abs(x) ** 2, 2, 2),
        (lambda x: abs(x) * abs(x), 2, 2),
        (lambda x: np.abs(x) ** 4, 4, 24),
        (lambda x: np.abs(x * (3 + 4j)) ** 2, 2, 50),
        (lambda x: math.hypot(x, 2 * x) ** 2, 2, 10),
        (lambda x: np.std(x * A[0]) ** 2, 2, 0.5),
        (lambda x: np.sum(np.linalg.norm(x * A, axis=1, keepdims=True) ** 2), 2, 2 * np.sum(A**2)),
        (lambda x: 1 / (1 + np.exp(1000 - x)), 1, 0),
        (lambda x: np.float64(x) ** 0.5, 1, np.inf),
    ],
)
def test_at_zero(function, order, expected):
    assert derivative(function, order)(0.0) == pytest.approx(expected, rel=1e-13)


def test_a_zero_that_an_inner_gradient_holds_fixed_may_vary_in_an_outer_one():
    assert grad(grad(grad(lambda x, w: x * x * w, 0), 0), 1)(1.0, 0.0) == 2
    assert grad(grad(lambda x, w: w * np.where(x > 0, np.sqrt(x), 0), 0), 1)(-1.0, 0.0) == 0
    assert grad(lambda seed: varjit.vjp(np.exp, 1.0)[1](seed)[0])(0.0) == pytest.approx(np.e)


@pytest.mark.parametrize(
    ("function", "order"),
    [
        (lambda x: np.cos(np.sqrt(x)), 1),
        (lambda x: np.cbrt(x) ** 3, 1),
        (lambda x: np.logaddexp(np.log(x) + 1, np.log(0.5)), 1),
        (lambda x: np.cos(np.linalg.norm(np.sqrt(x * A))), 1),
        (lambda x: np.cos(np.abs(x)), 2),
        (lambda x: np.abs(x * x), 2),
        (lambda x: np.cos(np.linalg.norm(x * A)), 2),
        (lambda x: np.cos(np.hypot(x, x)), 2),
        (lambda x: np.maximum(x, 0) ** 2 + np.fmin(x, 0) ** 2, 2),
        (lambda x: np.max(x * np.array([1, -1])) ** 2, 2),
        (lambda x: np.maximum(x, 0) + np.log1p(np.exp(-abs(x))), 2),
    ],
)
def test_where_the_chain_rule_cannot_tell(function, order):
    assert np.isnan(derivative(function, order)(0.0))


def test_the_hessian_of_a_squared_norm_at_an_exact_fit():
    x = np.array([1.0, -2])
    b = A @ x
    assert_allclose(hessian(lambda x: np.linalg.norm(A @ x - b) ** 2, x), 2 * A.T @ A)


def test_the_hessian_of_a_shifted_softmax_at_a_tie():
    def log_sum(x):
        most = x.max()
        return most + np.log(np.exp(x - most).sum())

    assert_allclose(hessian(log_sum, np.zeros(3)), np.eye(3) / 3 - 1 / 9)


def test_the_hessian_of_distances_that_include_each_points_own():
    x = np.array([[0.0, 0], [3, 4]])
    across = 2 * np.outer([0.8, -0.6], [0.8, -0.6]) / 5
    found = hessian(lambda x: np.linalg.norm(x[:, None] - x, axis=-1).sum(), x)
    assert_allclose(found, np.kron([[1, -1], [-1, 1]], across))


def minor(matrix, rows, columns):
    return float(mpmath.det(np.delete(np.delete(matrix, rows, 0), columns, 1).tolist()))


@pytest.mark.parametrize(
    "matrix",
    [[[1, 2], [2, 4]], np.arange(1, 10).reshape(3, 3), np.ones((3, 3)), np.diag([2, 3, 0, 5, 7, 1])],
    ids=["rank 1", "rounded", "rank 1 of 3", "large"],
)
def test_the_determinant_of_a_singular_matrix(matrix):
    matrix = np.array(matrix, float)
    cofactors = [(-1) ** (i + j) * minor(matrix, i, j) for i, j in np.ndindex(matrix.shape)]
    assert_allclose(grad(np.linalg.det)(matrix).ravel(), cofactors, atol=1e-12)
    batch = grad(lambda stack: np.linalg.det(stack).sum())(np.array([np.eye(len(matrix)), matrix]))
    assert_allclose(batch.ravel(), [*np.eye(len(matrix)).flat, *cofactors], atol=1e-12)


@pytest.mark.parametrize("matrix", [np.ones((3, 3)), np.arange(1, 10).reshape(3, 3) / 10])
def test_the_hessian_of_a_determinant_that_is_zero_or_nearly(matrix):
    expected = [
        0
        if i == k or j == m
        else (-1) ** (i + j + k + m + ((i < k) != (j < m))) * minor(matrix, [i, k], [j, m])
        for (i, j), (k, m) in itertools.product(np.ndindex(3, 3), repeat=2)
    ]
    assert_allclose(hessian(np.linalg.det, matrix).ravel(), expected, atol=1e-12)


MASK = np.array([0.0, 0, 1])


def stepped(x):
    y = np.sqrt(x)
    for _ in range(20):
        y = y * np.cos(0 * y)
    return y[2] ** 2


def overwritten(x):
    y = np.sqrt(x)
    for i in range(len(x)):
        if x[i] <= 0:
            y[i] = 1
    return np.sum(y**2)


@varjit.custom_op(infer=lambda x: x, scalar=np.sqrt, derivative=lambda g, y, x: g * 0.5 / y)
def root(x):
    return np.sqrt(x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.sqrt(x)[2] ** 2,
        lambda x: np.sum(np.sqrt(x)[np.array([2, 2])] ** 2) / 2,
        lambda x: np.sum(np.where(x > 0, np.sqrt(x), 0) ** 2),
        lambda x: np.sum(np.where(x > 0, root(x), 0) ** 2),
        lambda x: np.sum(np.sqrt(np.abs(x)) * MASK) ** 2,
        lambda x: np.sum(np.sqrt(x * MASK)) ** 2,
        lambda x: np.cumsum(np.sqrt(x)[::-1])[0] ** 2,
        lambda x: np.concatenate([np.sqrt(x), x])[2] ** 2,
        lambda x: np.sum((np.diag(MASK) @ np.sqrt(np.abs(x))) ** 2),
        lambda x: (np.sqrt(np.abs(x))[:, None] * A @ A.T)[2, 0] ** 2 / (A[2] @ A[0]) ** 2,
        lambda x: np.fft.fft(np.sqrt(np.abs(x))[:, None] * np.ones(2))[2, 0].real ** 2 / 4,
        lambda x: np.linalg.inv(np.sqrt(np.abs(x))[:, None, None] + 1)[2, 0, 0] ** -2 - 2 * np.sqrt(x[2]),
        lambda x: varjit.checkpoint(np.sqrt)(x)[2] ** 2,
        stepped,
        overwritten,
    ],
)
def test_a_zero_that_does_not_depend_on_the_argument_stops_nan_and_infinity(function):
    """Each function is `x[2]`, plus a constant."""
    x = np.array([-1.0, 0, 4])
    assert_allclose(grad(function)(x), [0, 0, 1], rtol=1e-14)
    assert_allclose(grad(lambda x: grad(function)(x)[2])(x), [0, 0, 0], atol=1e-14)


@pytest.mark.parametrize(
    "axis", [lambda a: np.linalg.eigh(a)[1][:, 2], lambda a: np.linalg.svd(a)[0][:, 0]], ids=["eigh", "svd"]
)
def test_a_vector_whose_own_value_is_not_repeated(axis):
    def tilt(x):
        vector = axis(np.diag([0.0, 0, 2]) + x * (1 - np.eye(3)))
        return vector[0] * vector[2]

    assert grad(tilt)(0.0) == pytest.approx(0.5)


def test_zeros_in_a_cotangent_and_in_data_are_fixed():
    assert_array_equal(varjit.vjp(np.sqrt, np.array([-1.0, 0, 4]))[1](MASK)[0], [0, 0, 0.25])
    assert grad(lambda p, data: np.sum(data**p))(2.0, np.array([0, np.e])) == pytest.approx(np.e**2)


def test_a_loop_whose_every_element_is_read_carries_no_mask():
    def spread(u):
        for _ in range(50):
            u[1:-1] += 0.2 * (u[2:] + u[:-2]) * u[1:-1]
        return np.mean(u**2)

    graph = varjit.trace(grad(spread), varjit.Spec(("n",), np.float64)).optimise()
    loops = [op for op in graph.ordered_ops() if isinstance(op.primitive, ops.Loop)]
    assert len(loops) == 2 and not any(var.dtype == bool for op in loops for var in op.outputs)
