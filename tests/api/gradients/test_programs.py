"""Gradients of whole programs, by the evaluator and as native code, against finite differences."""

import numpy as np
import pytest

import varjit
from support.differences import assert_matches_differences
from support.differentiable import PROGRAMS, arguments
from varjit.graph.verifier import verify
from varjit.runtime import reference

each_program = pytest.mark.parametrize("function", PROGRAMS, ids=lambda function: function.__name__)


def evaluated(gradient, args):
    trace = gradient.trace(args, {})
    verify(trace.graph)
    return reference.run(trace, args)


@each_program
def test_evaluated(function):
    args = arguments()
    value, gradients = evaluated(varjit.value_and_grad(function, (0, 1)), args)
    np.testing.assert_allclose(value, function(*arguments()), rtol=1e-12)
    assert_matches_differences(function, args, dict(enumerate(gradients)))


@each_program
def test_native(function):
    gradient = varjit.value_and_grad(function, (0, 1))
    for size in (7, 5, 9):
        args = arguments(size)
        value, gradients = gradient(*args)
        np.testing.assert_equal(args, arguments(size))
        np.testing.assert_allclose(value, function(*arguments(size)), rtol=1e-10)
        assert_matches_differences(function, args, dict(enumerate(gradients)))
    assert not gradient.explain(*args).host_calls
