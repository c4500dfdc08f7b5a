"""Whole functions as ONNX models."""

import copy

import numpy as np
import pytest

import varjit
from support.exporting import Model, assert_close
from varjit import Spec

onnx = pytest.importorskip("onnx")

WEIGHT = np.random.default_rng(0).normal(size=(3, 40))


@pytest.fixture
def model_of(tmp_path):
    def make(function, *args):
        varjit.export(function, *args).save(tmp_path / "f.onnx")
        contents = (tmp_path / "f.onnx").read_bytes()
        return Model(contents), {node.op_type for node in onnx.load_from_string(contents).graph.node}

    return make


def settle(state, rows, tolerance):
    """Newton's square root in place, then a branch."""
    target, steps = state.copy(), 0
    while np.abs(state * state - target).max() > tolerance:
        state[:] = (state + target / state) / 2
        steps += 1
    if rows.sum() > 0:
        rows = np.tanh(rows @ WEIGHT / 3)[:, :3]
    return {"steps": steps, "tail": rows[1:].T, "large": state[state > 1]}


def test_named_inputs_dynamic_axes_loops_branches_and_a_written_argument(model_of):
    model, kinds = model_of(settle, Spec("n"), Spec(("m", 3), np.float64), 1e-9)
    assert model.inputs == {"state": ["n"], "rows": ["m", 3], "tolerance": []}
    assert list(model.outputs) == ["result_steps", "result_tail", "result_large", "state_out"]
    assert {"Loop", "If"} <= kinds
    for n, sign in [(1, 1), (9, -1), (30, 1)]:
        random = np.random.default_rng(n)
        args = [random.uniform(0.2, 9, n), sign * random.random((n + 1, 3)), 1e-9]
        got, theirs = model(*args), copy.deepcopy(args)
        for result, expected in zip(got, [*settle(*theirs).values(), theirs[0]], strict=True):
            assert_close(result, expected, ulps=1000)


def lookups(table, keys, weights):
    total = 0.0
    for k in range(len(keys)):
        if weights[k] < 0:
            raise ValueError("a weight is negative")
        total += weights[k] * table[keys[k]]
    return total


def test_what_python_would_raise_fails_the_run_with_its_message(model_of):
    model, _ = model_of(lookups, np.ones(4), Spec("n", np.int64), Spec("n"))
    table, keys = np.arange(4.0), np.array([3, -2])
    assert model(table, keys, np.ones(2)) == [5]
    with pytest.raises(Exception, match="ValueError: a weight is negative"):
        model(table, keys, -np.ones(2))
    with pytest.raises(Exception, match="IndexError"):
        model(table, keys + 1, np.ones(2))
    with pytest.raises(Exception, match="weights must have the size n"):
        model(table, keys, np.ones(3))


def scale_columns(matrix, z):
    matrix *= np.linalg.inv(matrix[:2, :2]).trace()
    return np.exp(z) * matrix[0, 1]


def test_fortran_order_complex_numbers_and_small_linear_algebra(model_of):
    matrix, z = np.asfortranarray(np.arange(1.0, 7).reshape(2, 3)), np.array([1 + 2j, -0.5j])
    model, _ = model_of(scale_columns, matrix, z)
    assert model.inputs == {"matrix": [2, 3], "z": [2, 2]}
    result, written = model(matrix.copy("C"), z)
    assert_close(result, scale_columns(matrix, z))
    assert_close(written, matrix)


def test_a_missing_operator_is_refused_at_its_line(model_of):
    def divisors(a):
        return np.gcd(a, 6)

    with pytest.raises(
        varjit.CompileError, match=f":{divisors.__code__.co_firstlineno + 1}: ONNX has no gcd"
    ):
        model_of(divisors, np.arange(3))
