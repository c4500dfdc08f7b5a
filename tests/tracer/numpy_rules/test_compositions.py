"""The rules that are made of other rules, against NumPy."""

import re

import numpy as np
import pytest

import varjit
from support.calls import COMPILED, HOSTED, REFUSED, operands
from support.snippets import assert_same, check, comparisons, function_of, op_names, outcome
from varjit.graph import ops
from varjit.runtime import reference
from varjit.tracer import Unsupported, trace

SUMS = re.compile(
    r"einsum|dot|inner|norm|convolve|correlate|cov|corrcoef|weights=|mean|var|std|sum|power|pinv"
)


def run_once(line, convert=lambda value: value):
    """The trace of a line, and the results and arguments that it and NumPy leave."""
    function, names = function_of(line, operands())
    mine, theirs = ([convert(values[name]) for name in names] for values in (operands(), operands()))
    program = trace(function, mine, {})
    return program, outcome(reference.run, program, mine), outcome(function, *theirs), mine, theirs


def host_calls(program):
    return [op for op in program.graph.ordered_ops() if isinstance(op.primitive, ops.HostCall)]


def as_fortran_single(value):
    if not isinstance(value, np.ndarray):
        return value
    return np.asfortranarray(value, np.float32 if value.dtype == np.float64 else None)


test_matches_numpy, test_raises_what_numpy_raises = comparisons(COMPILED, REFUSED, operands)


@pytest.mark.parametrize("line", COMPILED)
def test_keeps_single_precision_fortran_order_and_rounding(line):
    program, actual, expected, mine, theirs = run_once(line, as_fortran_single)
    assert not host_calls(program) and not isinstance(expected, Exception)
    assert_same(actual, expected, mine, theirs)
    assert_same(mine, theirs)
    if not SUMS.search(line):
        np.testing.assert_equal(actual, expected)


@pytest.mark.parametrize("line", HOSTED)
def test_an_argument_with_no_compiled_form_makes_a_host_call(line):
    program, actual, expected, *_ = run_once(line)
    assert len(host_calls(program)) == 1
    np.testing.assert_equal(actual, expected)


@pytest.mark.parametrize(
    "line",
    [
        "np.roll(m, (1, k), (0, 1))",
        "np.pad(m, 2, 'reflect')",
        "np.pad(m, 2, 'wrap')",
        "np.tile(m, (2, 3))",
        "np.repeat(m, 3, 1)",
        "np.delete(v, k)",
    ],
)
def test_rearranging_is_one_index_map(line):
    assert op_names(line, grow=1) == ["view"]


def test_a_host_call_that_cannot_be_tried_still_gives_back_its_output():
    line = "u = np.zeros(len(np.unique(row))); found = np.median(m * 1j + p, 0, out=u); found += 1; u"
    program, actual, expected, *_ = run_once(line)
    assert len(host_calls(program)) == 2
    assert_same(actual, expected)


def test_the_result_of_a_host_call_keeps_its_memory_order():
    program, actual, expected, *_ = run_once("np.partition(t.transpose(1, 0, 2), 1) * 2")
    assert len(host_calls(program)) == 1
    assert_same(actual, expected)


def test_a_run_time_exponent_adds_no_square_root():
    assert "sqrt" not in op_names("w**x, half**x", grow=1)


def test_interpolation_checks_no_index():
    assert "check" not in op_names("np.interp(m, w, v)", grow=1)


def test_einsum_contracts_matrices_by_a_matrix_product():
    assert op_names("np.einsum('bij,kj->bik', t, m)").count("matrix_product") == 1


def test_as_strided_never_reaches_outside_its_array():
    with pytest.raises(Unsupported, match="outside its array"):
        run_once("np.lib.stride_tricks.as_strided(v, (len(v), 2), (8, 8)).sum()")


@np.vectorize
def stepped(value, limit):
    return 1.0 if value > limit else value / 2


def test_a_function_vectorized_outside_is_a_native_loop():
    def function(values):
        return stepped(values, 0.5)

    compiled, values = varjit.jit(function, strict=True), operands()["m"]
    assert_same(compiled(values), function(values))
    assert not compiled.explain(values).host_calls


def test_native_code_raises_for_a_singular_matrix_and_recovers():
    invert = varjit.jit(lambda matrix: np.linalg.inv(matrix), strict=True)
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        invert(np.zeros((6, 6)))
    np.testing.assert_array_equal(invert(2 * np.eye(6)), np.eye(6) / 2)


@pytest.mark.parametrize(
    "line",
    [
        "np.linalg.cond(np.stack([square, square * np.nan]))",
        "np.linalg.cond(square + np.inf)",
        "np.quantile(t[:0], 0.5, (1, 2))",
        "np.median(t[:0], (1, 2))",
        "np.where(v > 0, np.uint8(1), 300)",
        "np.where(v > 0, np.uint8(1), len(v) - 300)",
    ],
)
def test_follows_the_installed_numpy_where_releases_differ(line):
    function, names = function_of(line, operands())
    check(line, isinstance(outcome(function, *map(operands().get, names)), Exception), operands)
