"""The size algebra against brute force: whatever it simplifies or proves holds at every point."""

import itertools
import operator
import random

import numpy as np
import pytest

from varjit.graph import sizes
from varjit.graph.sizes import Symbol, is_at_most, is_less, is_nonnegative, maximum, minimum, proofs

n, m = Symbol("n", 1), Symbol("m", 0)
i, shift = Symbol("i", 0, n - 1), Symbol("shift", None)
j, k = Symbol("j", 0, i), Symbol("k", 0, 3)
RANGES = {
    n: (1, 2, 3, 7, 12),
    m: (0, 1, 5, 30),
    i: range(12),
    j: range(12),
    k: range(4),
    shift: (-9, -1, 0, 4),
}
_grid = np.array([point for point in itertools.product(*RANGES.values()) if point[3] <= point[2] < point[0]])
POINTS = dict(zip(RANGES, _grid.T))
OPERATIONS = [
    *[(operation, operation) for operation in (operator.add, operator.sub, operator.mul) * 2],
    (minimum, np.minimum),
    (maximum, np.maximum),
]


def drawn(source, depth):
    """A size, and its values at every point computed without the algebra."""
    if depth == 0 or source.random() < 0.15:
        leaf = source.choice([*POINTS, *POINTS, -3, -1, 0, 1, 2, 4, 6])
        return leaf, POINTS.get(leaf, leaf)
    left, left_values = drawn(source, depth - 1)
    if source.random() < 0.35:
        operation = source.choice([operator.floordiv, operator.mod])
        divisor = source.choice([2, 3, 4, 12, n, 2 * n, m + 1, n * (m + 2), n - i])
        return operation(left, divisor), operation(left_values, sizes.evaluate(divisor, POINTS))
    (symbolic, numeric), (right, right_values) = source.choice(OPERATIONS), drawn(source, depth - 1)
    return symbolic(left, right), numeric(left_values, right_values)


@pytest.fixture(scope="module")
def examples():
    source = random.Random(0)
    return [drawn(source, depth) for depth in (2, 3) for _ in range(500)]


def test_simplifying_keeps_every_value_within_the_interval(examples):
    for size, values in examples:
        assert np.all(sizes.evaluate(size, POINTS) == values), size
        low, high = sizes.interval(size)
        assert low <= np.min(values) and np.max(values) <= high, size


def test_no_false_bound_is_proved(examples):
    for size, values in examples:
        assert not is_less(int(np.min(values)), size), size
        assert not is_less(size, int(np.max(values))), size
    for (left, left_values), (right, right_values) in itertools.pairwise(examples):
        assert not is_at_most(left, right) or np.all(left_values <= right_values), (left, right)


def test_substituting_agrees_with_evaluating(examples):
    replaced = {**POINTS, m: 2 * POINTS[i] + POINTS[k], shift: POINTS[m] - 5}
    for size, _ in examples:
        substituted = sizes.substitute(size, {m: 2 * i + k, shift: m - 5})
        assert np.all(sizes.evaluate(substituted, POINTS) == sizes.evaluate(size, replaced)), size


def test_a_linear_split_puts_the_size_together_again(examples):
    for size, _ in examples:
        if parts := sizes.split_linear(size, j):
            assert parts[0] * j + parts[1] == size
            assert j not in sizes.symbols_of(parts)
    assert sizes.split_linear(n * i + 3 * i + j, i) == (n + 3, j)
    assert sizes.split_linear(i // 2, i) is None


@pytest.mark.parametrize(
    ("size", "simplified"),
    [
        ((n + 1) * (n - 1), n * n - 1),
        (n - n, 0),
        ((m * n + i) // n, m),
        ((m * n + i) % n, i),
        (m // n * n + m % n, m),
        ((4 * m + k) // 12, m // 3),
        (m // 2 // 3, m // 6),
        (minimum(j, n - 1), j),
        (maximum(n - i, 0), n - i),
        (minimum(n, m), minimum(m, n)),
    ],
    ids=str,
)
def test_normal_forms(size, simplified):
    assert size == simplified and hash(size) == hash(simplified)


@pytest.mark.parametrize(
    "size",
    [n - 1 - j, n * n - 1 - (i * n + j), n - 1 - shift % n, shift % n, m - m // 2, n - minimum(n, m)],
    ids=str,
)
def test_bounds_that_indexing_needs_are_proved(size):
    assert is_nonnegative(size)


def test_unknown_is_neither_true_nor_false():
    assert not is_at_most(n, m) and not is_less(m, n)
    assert Symbol("n", 1) != n
    with pytest.raises(TypeError, match="no truth value"):
        bool(n)


def test_a_size_that_keeps_doubling_is_refused():
    size = m
    with pytest.raises(sizes.TooLong, match="5,000 parts"):
        for _ in range(20):
            size = minimum(size, n) + (size + 1) // 2


def test_a_proof_that_branches_gives_up(monkeypatch):
    """Each maximum offers two bounds, of which neither will do."""
    steps, split = itertools.count(), proofs.divide_terms
    size = sum(maximum(Symbol("a"), Symbol("b")) for _ in range(12)) - 1
    monkeypatch.setattr(proofs, "divide_terms", lambda *args: (next(steps), split(*args))[1])
    assert not is_nonnegative(size)
    assert 0 < next(steps) < 300


def test_sizes_print_as_python():
    assert repr(2 * n * m - (i + 1) // 2 - 3) == "2*n*m - ((i + 1) // 2) - 3"
