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


LONG_SUMS = {
    "sum": (lambda x: x.sum(), lambda term, n: term * n),
    "mean": (lambda x: x.mean(), lambda term, n: term),
    "norm": (lambda x: np.linalg.norm(x), lambda term, n: term * n**0.5),
    "deviation": (lambda x: np.concatenate([x, -x]).std(), lambda term, n: term),
    "dot": (lambda x: x @ x, lambda term, n: term * term * n),
    "rows": (lambda x: np.stack([x, 2 * x]).sum(1), lambda term, n: [term * n, 2 * term * n]),
    "two axes": (lambda x: np.stack([x, 2 * x], 1).sum(), lambda term, n: 3 * term * n),
    "matrix and vector": (
        lambda x: np.stack([x, -x]) @ x,
        lambda term, n: [term * term * n, -term * term * n],
    ),
    "vector and matrix": (
        lambda x: x @ np.stack([x, -x], 1),
        lambda term, n: [term * term * n, -term * term * n],
    ),
    "complex": (lambda x: (x + 2j * x).sum(), lambda term, n: (1 + 2j) * term * n),
}
"""Functions of `n` equal terms, and their values."""


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", LONG_SUMS)
def test_the_error_of_a_sum_does_not_grow_with_its_length(model_of, name, dtype):
    function, exact = LONG_SUMS[name]
    model, _ = model_of(function, Spec(("n",), dtype))
    for n in (2, 64, 65, 4200, 1_000_003):
        x = np.full(n, 0.1, dtype)
        assert_close(model(x)[0], np.array(exact(float(x[0]), n), function(x[:1]).dtype), ulps=32)


@pytest.mark.parametrize("axis", [0, 1, 2, (0, 2), None])
def test_sums_in_blocks_take_every_term_once(model_of, axis):
    model, _ = model_of(lambda x: x.sum(axis), Spec(("a", "b", "c")))
    for shape in [(0, 3, 70), (70, 0, 3), (2, 130, 0), (1, 1, 1), (129, 2, 65), (3, 9000, 2), (64, 128, 5)]:
        x = np.random.default_rng(0).integers(-9, 10, shape).astype(float)
        assert_close(model(x)[0], x.sum(axis), ulps=0)


def test_many_float32_terms_scattered_to_one_place_add_up(model_of):
    def total(x):
        sums = np.zeros(2, x.dtype)
        np.add.at(sums, (x > 1).astype(int), x)
        return sums

    model, _ = model_of(total, Spec(("n",), np.float32))
    assert_close(model(np.full(10**6, 0.1, np.float32))[0], np.float32([10**5, 0]), ulps=2)
