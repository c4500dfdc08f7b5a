"""Two returned arrays that the data may have made one are one exactly when they are in Python."""

import itertools

import numpy as np
import pytest

import varjit
from support.tracing import check, wave
from varjit.tracer.attempts import MAX_UNROLLED


def search(moves, start):
    best = current = start * 1
    for first, second in moves:
        if first:
            current = current * 1
        if second:
            best = current
    return best, current


def converge(moves, start):
    x = start
    for first, second in moves:
        new = x * 1
        if first and second:
            break
        x = new
    return x, new, start


def nested(moves, start):
    best = current = start * 1
    for first, _ in moves[-2:]:
        for _, second in moves:
            if first and second:
                current = current * 1
            elif second:
                best = current
    return best, current


def history(moves, start):
    y = start * 1
    kept = [y, y]
    for first, second in moves:
        if first:
            y = y * 1
        if second:
            kept.append(y)
    return kept[-1], kept[-2], y, np.array(kept)


def all_moves():
    for ending in itertools.product([False, True], repeat=4):
        yield np.array([False] * 2 * MAX_UNROLLED + [*ending]).reshape(-1, 2)


def sharing(arrays):
    return [(a is b, np.shares_memory(a, b)) for a, b in itertools.combinations(arrays, 2)]


@pytest.mark.parametrize("function", [search, converge, nested, history])
def test_equal_contents_do_not_make_arrays_one(function):
    jitted, start, seen = varjit.jit(function, strict=True), np.arange(3.0), set()
    for moves in all_moves():
        actual, expected = jitted(moves, start), function(moves, start)
        assert [a.tolist() for a in actual] == [a.tolist() for a in expected]
        assert sharing(actual) == sharing(expected)
        seen.add(actual[0] is actual[1])
    assert seen == {False, True}
    assert not jitted.explain(moves, start).host_calls


def test_they_export_and_differentiate(tmp_path):
    def loss(start, moves):
        best, current = search(moves, start)
        return best @ current, (best, current)

    start, moves = np.arange(3.0), [*all_moves()][-1]
    (_, (best, current)), gradient = varjit.value_and_grad(loss, has_aux=True)(start, moves)
    assert best is current and gradient.tolist() == [0, 2, 4]
    varjit.export(search, moves, start).save(tmp_path / "search.vj")
    assert np.array_equal(varjit.load(tmp_path / "search.vj")(moves, start), [start, start])


def test_views_that_may_be_one_are_refused():
    def f(moves, start):
        rows = start * np.ones((4, 1))
        best = current = start * 1
        for k, (first, second) in enumerate(moves):
            if first:
                current = rows[k % 4]
            if second:
                best = current
        return best, current

    with pytest.raises(varjit.CompileError, match="may or may not be another"):
        varjit.jit(f, strict=True)(next(all_moves()), np.arange(3.0))


def test_a_copy_forced_by_gaps_is_returned_beside_its_source():
    def f(x):
        rows = x[x[:, 0] > 0]
        return rows, rows[:, 0].ravel(), rows[:, :2].reshape(-1)

    check(f, wave(24).reshape(6, 4), wave(32).reshape(8, 4))
