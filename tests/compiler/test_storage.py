"""Writes go in place, and whatever would read the old contents is set aside first."""

import re

import numpy as np
import pytest

import varjit
from support.compiled import check, random

X = random(300, 200)


def in_place(x):
    x *= 2
    x[1:] += np.sin(x[1:])
    x[:100] = x[200:]


def shifted(x):
    x[1:] = x[:-1] + 1


def transposed(x):
    x[:200] += x[:200].T


def read_before_write(x):
    before = x * 3
    x[::2] = 0
    return before + x


def eliminate(a):
    for k in range(199):
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :]) / 1000


def shortest_paths(d):
    for k in range(200):
        np.minimum(d, d[:, k, None] + d[k], out=d)


def leapfrog(previous, current):
    for _ in range(40):
        previous, current = current, 0.5 * (np.roll(current, 1, 0) + previous)
    return previous, current


def old_version_outlives_loop(x):
    y = x + 1
    first = y.copy()
    for i in range(40):
        if y[i, 0] > 2:
            y[i] = first[i + 1] + y[i - 1]
    return first, y


def grows(x):
    kept = x[0]
    for i in range(1, 40):
        kept = np.concatenate([kept, x[i][x[i] > 1]])
    return kept


@pytest.mark.parametrize(
    ("function", "most_bytes"),
    [
        (in_place, 0),
        (shifted, X.nbytes),
        (transposed, X.nbytes),
        (read_before_write, X.nbytes),
        (eliminate, 0),
        (shortest_paths, 0),
        (old_version_outlives_loop, 0),
    ],
)
def test_writes_copy_no_more_than_they_must(function, most_bytes):
    assert check(function, X).temporary_bytes <= most_bytes


def flat_copy_of_an_argument(x):
    before = x.flatten()
    x *= 0
    return before


def flat_copy_of_a_temporary(x):
    y = np.cumsum(x, 0)
    before = y.flatten()
    y[0] = 5
    return before, y


def reshaped_copy_before_a_loop(x):
    y = np.cumsum(x, 0)
    before = y.reshape(100, 600).copy()
    for i in range(len(y)):
        y[i] += y[i - 1]
    return before, y.sum()


def stacked_copy_before_a_branch(x):
    before = x[None][np.arange(1)]
    if x[0, 0] > 0:
        x[1] = 0
    return before


@pytest.mark.parametrize(
    "function",
    [
        flat_copy_of_an_argument,
        flat_copy_of_a_temporary,
        reshaped_copy_before_a_loop,
        stacked_copy_before_a_branch,
    ],
)
def test_a_copy_in_another_shape_keeps_the_old_contents(function):
    assert check(function, X).kernels


def test_carried_arrays_rotate_by_swapping():
    assert "swap" in check(leapfrog, X, X + 1).loop_ir


def test_a_carried_array_may_grow():
    assert check(grows, X).kernels


def test_temporaries_are_planned_by_liveness():
    def chain(x):
        for _ in [0] * 12:
            x = np.exp(-x / x.mean())
        return x.sum()

    explanation = check(chain, X)
    assert explanation.temporary_bytes <= 2 * X.nbytes
    assert len(set(re.findall(r"in slot \d+", explanation.loop_ir))) <= 4


def test_a_temporary_may_belong_to_a_loop_of_no_iterations():
    sort_the_rest = varjit.jit(lambda x: np.sort(x[:, 1:], axis=0), strict=True)
    assert [sort_the_rest(np.ones((n, 1))).shape for n in (16, 6)] == [(16, 0), (6, 0)]
