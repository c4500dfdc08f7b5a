"""Stores wait for the end of a call, yet an error must leave those that precede it."""

import copy
import types

import numpy as np
import pytest
import scipy.linalg

import varjit
from support.tracing import assert_same, wave
from varjit.graph import ops
from varjit.tracer import trace

GOOD, BAD = np.arange(30) % 4, np.arange(30) // 5


def new_state():
    return types.SimpleNamespace(steps=0, total=np.zeros(4), table={"gone": 1, "kept": 2}, items=[0, 1])


def divides_by_an_input(state, x, positions):
    state.steps += 1
    x *= 2
    state.total = x / (1 / (5 - int(positions[-1])))


def fails_in_a_late_iteration(state, x, positions):
    for k in positions:
        state.steps += 1
        state.total = state.total + x
        x[k] += 1


def asserts_after_a_write(state, x, positions):
    state.table["new"] = state.table.pop("gone")
    x += positions[-1]
    state.items.append(x.sum())
    assert x.sum() < 16
    state.steps = 1


def stores_on_the_way_to_a_raise(state, x, positions):
    x[0] = positions[-1]
    if x[0] > 4:
        state.steps = -1
        del state.total
        raise ValueError(f"{x[0]} is too large")


def stores_on_some_paths(state, x, positions):
    for k in positions:
        if x[k] > 0:
            state.best = max(0, x[k])
            state.items.append(k)
        x[k] = 1


def fails_in_a_host_call(state, x, positions):
    state.steps += 1
    state.total = x * 2
    return scipy.linalg.cholesky(np.eye(2) * (4.0 - positions[-1]))


@varjit.custom_op(infer=lambda x, positions: positions)
def picked(x, positions):
    return np.arange(len(x))[positions]


def fails_in_a_custom_op(state, x, positions):
    state.steps += 1
    return picked(x, positions)


def fails_after_a_host_call(state, x, positions):
    state.steps += 1
    print(end="")
    return x[positions]


def outcome(function, *args):
    try:
        return function(*args)
    except (ArithmeticError, AssertionError, IndexError, ValueError) as error:
        return error


@pytest.mark.parametrize(
    "function",
    [
        divides_by_an_input,
        fails_in_a_late_iteration,
        asserts_after_a_write,
        stores_on_the_way_to_a_raise,
        stores_on_some_paths,
        fails_in_a_host_call,
        fails_in_a_custom_op,
        fails_after_a_host_call,
    ],
)
def test_an_error_leaves_the_stores_before_it(function):
    jitted = varjit.jit(function, strict=True)
    for positions in (GOOD, BAD):
        mine, theirs = ((new_state(), wave(4), positions) for _ in range(2))
        expected = outcome(function, *theirs)
        assert isinstance(expected, Exception) == (positions is BAD)
        assert_same(outcome(jitted, *mine), expected)
        assert_same(mine, theirs)


def test_stored_arrays_keep_their_identity_and_their_views():
    @varjit.jit(strict=True)
    def f(state, x, positions):
        local = x * 2
        state.items = [x, x[::-1, 1], local, local.T[1:]]
        for k in positions:
            x[k] = 0

    state, x = new_state(), wave(12).reshape(4, 3)
    with pytest.raises(IndexError):
        f(state, x, BAD)
    same, column, local, part = state.items
    x[:], local[:] = np.arange(12).reshape(4, 3), wave(12, 1).reshape(4, 3)
    assert same is x
    assert_same((column, part), (x[::-1, 1], local.T[1:]))


def test_a_check_on_inputs_is_moved_and_needs_no_guard():
    graph = trace(divides_by_an_input, (new_state(), wave(4), GOOD)).graph
    assert not any(isinstance(op.primitive, (ops.If, ops.HostCall)) for op in graph.ordered_ops())


def test_a_guard_is_no_host_call_to_the_user(tmp_path):
    args = new_state(), wave(4), GOOD
    assert not varjit.jit(fails_in_a_late_iteration).explain(*args).host_calls

    def count(state, x, positions):
        for k in positions:
            state["total"] += x[k]
            x[k] = 1

    mine, theirs = (copy.deepcopy(({"total": 0.5}, *args[1:])) for _ in range(2))
    varjit.export(count, *mine).save(tmp_path / "count.vj")
    varjit.load(tmp_path / "count.vj")(*mine)
    count(*theirs)
    assert_same(mine, theirs)
