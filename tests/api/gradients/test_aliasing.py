"""A gradient works on copies, and is refused where the function could tell."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import varjit

REFUSAL = "(another name|overlaps).*Pass a copy"


def doubles_first(a, b):
    a *= 2
    return np.sum(a * b)


@pytest.mark.parametrize("argnums", [0, 1, (0, 1)])
@pytest.mark.parametrize("same", [lambda x: x, lambda x: x[::-1]], ids=["identical", "overlapping"])
def test_a_written_argument_that_is_another_too(argnums, same):
    x, gradient = np.arange(3.0), varjit.value_and_grad(doubles_first, argnums)
    assert gradient(x, same(x.copy()))[0] == doubles_first(x.copy(), same(x))
    with pytest.raises(varjit.CompileError, match=REFUSAL):
        gradient(x, same(x))
    assert_array_equal(x, [0, 1, 2])


def test_an_argument_that_is_captured_too():
    x = np.arange(100.0)
    for function in (lambda a: doubles_first(a, x), lambda b: doubles_first(x, b)):
        with pytest.raises(varjit.CompileError, match=REFUSAL):
            varjit.grad(function)(x)
    assert_array_equal(x, np.arange(100))


def test_inside_another_transform():
    x, inner = np.arange(4.0), varjit.grad(doubles_first)
    for outer in (varjit.jit(lambda a, b: inner(a, b)), varjit.grad(lambda a, b: inner(a, b).sum())):
        with pytest.raises(varjit.CompileError, match=REFUSAL):
            outer(x, x)
    assert_array_equal(varjit.jit(lambda x: inner(x[:2], x[2:]), strict=True)(x), [4, 6])
    with pytest.raises(varjit.CompileError, match=REFUSAL):
        varjit.jit(lambda x: inner(x[:3], x[1:]), strict=True)(x)


def test_two_names_that_are_not_differentiated_stay_one_array():
    x = np.arange(3.0)
    assert varjit.value_and_grad(lambda k, a, b: k * doubles_first(a, b))(1.0, x, x) == (20, 20)


def test_a_loaded_gradient(tmp_path):
    x = np.arange(3.0)
    varjit.export(varjit.grad(doubles_first), x, x + 1).save(tmp_path / "gradient.vj")
    loaded = varjit.load(tmp_path / "gradient.vj")
    assert_array_equal(loaded(x, x + 1), [2, 4, 6])
    with pytest.raises(ValueError, match="overlap"):
        loaded(x, x)


def test_a_written_list_that_is_another_argument_too():
    def f(a, b):
        a[0] *= 2
        return a[0] * b[0]

    numbers, gradient = [1.0, 2.0], varjit.value_and_grad(f)
    assert gradient(numbers, [1.0, 2.0])[0] == 2
    with pytest.raises(varjit.CompileError, match=REFUSAL):
        gradient(numbers, numbers)
