"""A range or an iterator that a branch on the data picks."""

import numpy as np
import pytest

from support.drawing import check, function_of

X = np.array([3.0, -1.0, 4.0, -1.0, 5.0, -9.0, 2.0, 6.0, -5.0, 3.0, 5.0, -8.0])


@pytest.mark.parametrize(
    "choice",
    [
        "range(n) if x[i] > 0 else range(n - 1, -1, -1)",
        "range(i) if x[i] > 0 else range(i, n, 2)",
        "range(int(x[i])) if x[i] > 0 else range(-int(x[i]), 0, int(x[i]))",
        "range(i) if x[i] > 0 else reversed(range(n))",
        "range(3) if x[i] > 0 else (1, 2)",
        "x if x[i] > 0 else reversed(x)",
    ],
)
def test_in_an_expression(choice):
    body = f"""
n, total = len(x), 0.0
for i in range(n):
    for k in {choice}:
        total = total / 2 + k
return total"""
    check(function_of(body, "x"), (X,), (-X,), (np.tile(X, 3),), (X[:11],))


def test_in_a_statement():
    def sweep(x, y):
        for level in y:
            if level > 0:
                pairs = enumerate(x)
            elif level < -5:
                pairs = zip(range(4), y)
            else:
                pairs = enumerate(reversed(y))
            for k, value in pairs:
                x[k] += value / 8
        return x

    check(sweep, (X, X[::-1].copy()), (np.tile(X, 2), np.tile(-X, 2)))


def test_a_range_that_is_carried_and_returned():
    def longest_rise(x):
        best, start = range(0), 0
        for i in range(1, len(x)):
            if x[i] < x[i - 1]:
                start = i
            if i + 1 - start > len(best):
                best = range(start, i + 1)
        return best, len(best), best.stop

    check(longest_rise, (X,), (np.sort(X),), (np.tile(X, 4),))
