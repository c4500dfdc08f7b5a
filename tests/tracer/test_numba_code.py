"""Functions that were written for Numba, which is what they are compared with."""

import math
import warnings

import numpy as np
import pytest

import varjit
from support.compiled import check
from support.sharing import compare, python_lines

numba = pytest.importorskip("numba")

X = np.linspace(0.5, 3, 400)


@numba.njit
def energy(x, i):
    return 0 if i == 0 else x[i] * x[i - 1], x[i] > 1


@numba.njit("float64(float64[:], float64)")
def scaled_sum(x, factor):
    return x.sum() * factor


@numba.vectorize(["float64(float64, float64)"])
def leaky(x, slope):
    return x if x > 1 else slope * x


@numba.vectorize
def inferred(x):
    return x > 2 or x < 1


def quietly(function, *calls):
    with warnings.catch_warnings(action="ignore", category=varjit.FallbackWarning):
        return compare(function, *calls)


def test_prange_is_a_range():
    def f(x):
        out = np.zeros(len(x))
        for i in numba.prange(1, len(x)):
            out[i] = x[i] - x[i - 1]
        return out

    assert check(f, X).kernels
    assert check(numba.njit(parallel=True)(f), X).kernels


def test_helpers_are_compiled_and_give_pythons_numbers():
    def f(x):
        total = 0.0
        for i in range(len(x)):
            total += energy(x, i)[0]
        return total, energy(x, int(x[0])), scaled_sum(x, 2)

    assert check(f, X).kernels


def test_ufuncs_fuse():
    assert len(check(lambda x: leaky(x, 0.1) * inferred(x) + 1, X).kernels) == 1
    grid = np.asfortranarray(X.reshape(20, 20))
    assert check(lambda x: (leaky(x, x[0]), leaky(x[0, 0], 2), leaky(np.arange(9), 3)), grid).kernels
    assert varjit.jit(lambda x: leaky(x, 0.1), strict=True)(grid).flags.f_contiguous
    np.testing.assert_array_equal(varjit.grad(lambda x: leaky(x, 0.25).sum())(X), np.where(X > 1, 1, 0.25))


def test_other_ufuncs_are_called():
    threaded = numba.vectorize(["float64(float64)"], target="parallel")(lambda x: x + 1)
    plain = leaky.ufunc

    def f(x):
        return threaded(x) + plain(x, 2.0), leaky(x, 2.0, out=x), leaky.reduce(x), inferred(x.astype(int))

    quietly(f, X)


def test_what_numba_computes_otherwise_is_left_to_it():
    pair = numba.njit(lambda x, i: x[i] + x[i - 1])
    root = numba.njit(lambda x, i: math.sqrt(x[i]))
    wrapped = numba.njit(lambda x, i: (i + 3) * 2**62)
    truncated = numba.njit("int64(float64[:], int64)")(lambda x, i: x[i])

    def calling(helper):
        def f(x):
            out = np.zeros(len(x))
            for i in range(len(x)):
                out[i] = helper(x, i)
            return out

        return f

    pixels = np.full(400, 200, np.uint8)
    assert "helper(x, i)" in python_lines(quietly(calling(pair), pixels), pixels)
    for helper, x in [(root, X), (root, X - 2), (wrapped, X), (truncated, X)]:
        quietly(calling(helper), x)


def test_numba_keeps_its_own_random_stream():
    seed, draw = numba.njit(lambda n: np.random.seed(n)), numba.njit(lambda: np.random.rand())

    def f(n):
        seed(3)
        return sum(draw() for _ in range(n))

    before = np.random.get_state()
    quietly(f, 300)
    np.testing.assert_equal(np.random.get_state(), before)
