"""Corners of Python in which a tracer easily gives a different answer without a word."""

import collections
import enum
import functools
import itertools
import math
import types

import numpy as np
import pytest

import varjit
from support.tracing import Traced, assert_same, check, wave
from varjit.tracer import Unsupported, trace

X = wave(4)


def test_a_captured_bound_method_acts_on_its_object():
    options, log, weights = {"gain": 1}, [], np.ones(4)
    get, append, dot = options.get, log.append, weights.dot

    def f(x):
        options["gain"] += 1
        weights[0] += 1
        append(0)
        return get("gain"), len(log), dot(x)

    traced = Traced(f)
    for count in (1, 2, 3):
        assert_same(traced(X), (count + 1, count, X.sum() + count * X[0]))


def test_a_flattened_slice_is_a_view_once_its_gaps_close():
    def f(m, k):
        m[:, :k].ravel()[0] = 99
        m[:, 1 : k + 1].reshape(-1)[0] = 55
        m.T.ravel()[-1] = 77

    shapes = [(3, 4, 2), (4, 5, 3), (5, 6, 2), (4, 4, 4), (4, 5, 1), (3, 7, 4)]
    check(f, *((wave(rows * columns).reshape(rows, columns), k) for rows, columns, k in shapes))


def test_a_subclass_is_asked_first_for_its_reflected_operator():
    class Base:
        def __add__(self, other):
            return 1

        def __radd__(self, other):
            return 2

        def __lt__(self, other):
            return 3

        def __gt__(self, other):
            return 4

    class Heir(Base):
        pass

    class Rival(Base):
        def __radd__(self, other):
            return 5

    check(lambda x: (x * (Base() + Heir()), Base() + Rival(), Rival() + Base(), Base() < Heir()), X)


def test_patterns_take_tuples_and_objects_apart():
    def f(x):
        match x:
            case float():
                return x
            case np.ndarray(ndim=2, shape=(_, 1)):
                return x[:, 0]
        match x.shape, bool(x[0] > 0):
            case ((1 | 2 as n,), _):
                return x * n
            case ((n,), True) if n > 3:
                return x + n
        return -x

    check(f, 1.5, X[:, None], X[:2], X, -X, wave(3), wave(7), -wave(8))


def test_a_vectorized_function_has_the_type_of_its_first_result():
    rectify = np.vectorize(lambda v: v if v > 0 else 0)
    check(lambda x: rectify(x), X, -X, wave(6), -wave(7))


def test_a_check_between_a_store_and_a_write_compiles():
    def step(state, x):
        state.steps += 1
        assert x[0] > 0
        x *= 2

    check(step, (types.SimpleNamespace(steps=0), X))


def test_super_sees_a_method_added_to_a_class_in_between():
    class Top:
        def apply(self, x):
            return x + 1

    class Middle(Top):
        pass

    class Bottom(Middle):
        def apply(self, x):
            return super().apply(x)

    traced, model = Traced(Bottom.apply), Bottom()
    assert_same(traced(model, X), X + 1)
    Middle.apply = lambda self, x: x - 1
    assert_same(traced(model, X), X - 1)


def test_an_error_keeps_its_cause():
    @varjit.jit(strict=True)
    def f(x):
        if x[0] < 0:
            raise ValueError("negative") from KeyError("why")

    f(X)
    with pytest.raises(ValueError, match="negative") as caught:
        f(-X)
    assert isinstance(caught.value.__cause__, KeyError)


def test_a_caught_write_to_a_locked_array_is_tried_again_on_an_open_one():
    def f(x):
        try:
            x[0] = 1
        except ValueError:
            return False
        return True

    traced, locked = Traced(f), X.copy()
    locked.flags.writeable = False
    assert [traced(locked), traced(X.copy()), traced(locked)] == [False, True, False]


def test_a_returned_view_is_locked_only_if_its_base_is():
    tail, locked = varjit.jit(lambda x: x[1:], strict=True), X.copy()
    locked.flags.writeable = False
    assert [tail(x).flags.writeable for x in (locked, X, locked)] == [False, True, False]


def reads_a_message(x, state):
    try:
        return x[9]
    except IndexError as error:
        return str(error)


def grows_a_dict(x, state):
    items = {"a": x}
    for key in items:
        items[key + "b"] = x


def locks(x, state):
    x.setflags(write=False)


@pytest.mark.parametrize("function", [reads_a_message, grows_a_dict, locks])
def test_what_only_python_can_do_is_refused(function):
    with pytest.raises(Unsupported):
        trace(function, (X.copy(), types.SimpleNamespace(steps=0)))


def test_patching_numpy_or_math_is_noticed(monkeypatch):
    jitted, x = varjit.jit(lambda x: np.sin(x) * math.pi, strict=True), np.ones(3)
    assert np.allclose(jitted(x), np.sin(1) * math.pi)
    monkeypatch.setattr(np, "sin", np.cos)
    monkeypatch.setattr(math, "pi", 3.0)
    assert np.allclose(jitted(x), np.cos(1) * 3)


def test_a_write_that_changes_nothing_still_needs_a_writeable_array():
    def f(x):
        x[:] = x

    jitted, locked = varjit.jit(f, strict=True), X.copy()
    locked.flags.writeable = False
    jitted(X.copy())
    with pytest.raises(ValueError, match="read-only"):
        jitted(locked)


def test_a_write_that_was_skipped_on_a_locked_array_is_made_on_an_open_one():
    def f(x, y):
        y[0] = 1
        if y[1] > 0:
            x[0] = 5

    traced, locked, x = Traced(f), X.copy(), X.copy()
    locked.flags.writeable = False
    traced(locked, -np.ones(2))
    traced(x, np.ones(2))
    assert x[0] == 5


def test_a_broadcast_argument_does_not_get_the_order_of_a_strided_one():
    def f(x):
        return x + 1, x.copy("K")

    jitted, strided = varjit.jit(f, strict=True), wave(24).reshape(4, 6)[:, ::2]
    for x in (strided.T, np.broadcast_to(wave(8)[::2], (3, 4)), strided.T):
        assert [each.strides for each in jitted(x)] == [each.strides for each in f(x)]


@pytest.mark.parametrize(
    "function",
    [lambda m: (m + 1)[::2, ::-1], lambda m: (m + 1)[:, 1], lambda m: (m * 1j).imag, lambda m: (m + 1).T],
)
def test_a_view_of_a_local_array_has_its_strides(function):
    traced = Traced(function)
    for m in (wave(12).reshape(4, 3), wave(20).reshape(5, 4)):
        assert_same(traced(m), function(m))
        assert traced(m).strides == function(m).strides


def test_two_results_are_one_array_if_the_data_says_so():
    def f(x):
        first = last = x * 2
        while last[0] > 2:
            last = last / 2
        return first, last

    traced = Traced(f)
    assert [first is last for first, last in (traced(X), traced(-X))] == [False, True]


def test_each_side_raises_its_own_error():
    def f(x):
        x[3] = 0
        if x[0] > 0:
            if x[1] > 0:
                x[2] = 1
                raise KeyError("both")
            raise ValueError("first")

    check(f, -X, X, np.abs(X))


def test_a_memoised_function_is_not_called_on_a_branch_not_taken():
    @functools.cache
    def gain(n):
        return 2.0

    traced = Traced(lambda x: x * gain(len(x)) if x[0] > 0 else x)
    traced(-X)
    assert gain.cache_info().misses == 0
    assert_same(traced(X), X * 2)


def test_what_an_enums_member_holds_is_never_stale():
    shift = 1.0

    class Filter(enum.Enum):
        SHORT = [1.0, 2.0]  # noqa: RUF012

        @property
        def shifted(self):
            return self.gain + shift

    def f(x):
        return x * Filter.SHORT.value[0] + Filter.SHORT.shifted, Filter.SHORT.name

    traced = Traced(f)
    for shift in (1.0, 2.0, 3.0):
        Filter.SHORT.gain = Filter.SHORT.value[0] = shift * 5
        assert_same(traced(X), f(X))


def keeps_values(x):
    table = {"a": x}
    values = table.values()
    table["b"] = -x
    return sum(values)


def keeps_an_enumeration(x):
    items = [x]
    numbered = enumerate(items)
    items.append(x)
    return [k for k, _ in numbered]


def writes_under_a_zipped_generator(x):
    for k, value in zip(range(1, 4), (2 * each for each in x)):
        x[k] = value


def shortens_a_list(x):
    items = [x, x]
    for _ in items:
        items.pop()


def writes_between_pairs(x):
    for k, (before, _) in enumerate(itertools.pairwise(x)):
        x[k + 1] = before


@pytest.mark.parametrize(
    "function",
    [
        keeps_values,
        keeps_an_enumeration,
        writes_under_a_zipped_generator,
        shortens_a_list,
        writes_between_pairs,
    ],
)
def test_an_iterator_that_has_read_ahead_is_not_used_stale(function):
    with pytest.raises(Unsupported, match="read ahead"):
        trace(function, (X.copy(),))


def test_a_slice_of_an_iterator_sees_writes():
    def f(x):
        for k, value in enumerate(itertools.islice(x, 1, len(x) - 1), 2):
            x[k] += value
        return list(itertools.islice(itertools.count(3), 1, 6, 2))

    check(f, X, wave(30))


def test_a_defaultdict_gains_only_the_keys_that_are_asked_for():
    def f(x, totals):
        totals["sum"] += x.sum()
        return totals.get("other")

    check(lambda x, totals: totals.get("other"), (X, collections.defaultdict(float)))
    check(f, (X, collections.defaultdict(float)), (X, collections.defaultdict(int, other=1)))


def test_deleting_what_is_not_there():
    def attribute(x, state):
        if x[0] > 0:
            state.value = 1
        del state.value

    def variable(x):
        if x[0] > 0:
            y = 2
        del y

    check(attribute, *((x, types.SimpleNamespace()) for x in (X, -X)))
    check(variable, X, -X)


def test_an_item_taken_from_a_long_list_is_the_array_that_was_put_in():
    def f(x):
        y, items = x * 2, []
        for _ in range(20):
            items.append(y)
        first = items[0]
        y += 1
        return first + 0, first is y, dict.fromkeys("ab", y)["b"] is y

    check(f, X)


def test_sequences_compare_by_their_first_difference():
    def f(x):
        best = (-1.0, 0)
        for k in range(len(x)):
            best = max(best, (x[k], k))
        return best, [x[0], 1] < [x[0], 2], (x[0],) >= (x[0], 1), [x[0]] != [x[1]]

    check(f, wave(20), -np.abs(X) - 1)
