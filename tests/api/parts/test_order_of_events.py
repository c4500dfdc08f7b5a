"""Iterators, attributes and containers behave as in Python where the order of events decides the result."""

import collections
import functools
import itertools
import math
import types

import numpy as np
import pytest

import varjit
from support.sharing import compare
from support.tracing import wave

pytestmark = pytest.mark.filterwarnings("ignore::varjit.FallbackWarning")
X = wave(300)
unknown = functools.lru_cache(maxsize=0)(lambda: 1)


def grows_a_reversed_list(x):
    items = list(range(100))
    for item in reversed(items):
        x[item] += item * 2
        if x[item] > 190:
            items.append(unknown())
    return items


def grows_a_dict(x):
    x += 1
    table = dict.fromkeys(range(20), 1)
    for key in table:
        x[key] += key * 2
        if x[key] > 20:
            table[unknown() + 100] = 1


def rotates_a_dict(x):
    table = dict.fromkeys(range(7), 1)
    for key in table:
        x[key] += table.pop(key)
        table[key] = 2


def grows_a_set(x):
    items = {1, 5}
    for item in items:
        x[item] += 1
        items.add(0)


def formats_before_popping(x):
    items = [1, 2]
    return f"{items} {items.pop()}", x * 2


def extends_by_looking(x):
    items = [1]
    items.extend(len(items) for _ in range(3))
    return items, x * 2


def adds_an_array_to_a_list(x):
    items = same = [1.0, 2.0]
    items += x[:2]
    return items, same, x * 2


def names_a_wrapper(x):
    @functools.wraps(grows_a_dict)
    def wrapper():
        pass

    return wrapper.__name__, x * 2


def takes_the_next_of_a_list(x):
    return next([1, 2]), x * 2


def stops_a_map(x):
    return list(map(lambda k: next(iter([])) if k == 2 else k, range(5))), x * 2  # noqa: C417


def lists_a_set(x):
    items = set(range(0, 400, 8))
    for item in range(0, 360, 8):
        items.discard(item)
    return list(items), x * 2


def keys_between_items(x):
    log = []
    return max((log.append(k) or k for k in range(3)), key=lambda k: log.append(-k) or k), log, x * 2


def accumulates_between_items(x):
    log = []
    for total in itertools.accumulate(log.append(k) or k for k in range(4)):
        x[total] = len(log)


@pytest.mark.parametrize(
    "function",
    [
        grows_a_reversed_list,
        grows_a_dict,
        rotates_a_dict,
        grows_a_set,
        formats_before_popping,
        extends_by_looking,
        adds_an_array_to_a_list,
        names_a_wrapper,
        takes_the_next_of_a_list,
        stops_a_map,
        lists_a_set,
        keys_between_items,
        accumulates_between_items,
    ],
)
def test_iterators_and_containers_are_looked_at_when_python_would(function):
    compare(function, X)


def test_a_returned_set_has_pythons_order():
    def multiples(x):
        return set(range(0, 40, 8)), x * 2

    assert list(varjit.jit(multiples)(X)[0]) == list(multiples(X)[0])


def test_kinds_of_dict_keep_their_own_operators():
    compare(lambda x, table: (table | {1: 2}, x * 2), (X, collections.defaultdict(int)))
    forward, backward = collections.OrderedDict(a=1, b=2), collections.OrderedDict(b=2, a=1)
    compare(lambda x, first, second: (first == second, x * 2), (X, forward, backward))


def test_a_dict_from_outside_is_updated_with_one_in_the_heap():
    def merges(table, key):
        extra = {}
        while key < 15:
            key += key
        table.update(extra)
        return table.pop(key, 1)

    compare(merges, (collections.defaultdict(int), 6), ({24: 2}, 3))


def test_equal_values_are_told_apart_by_is():
    is_same, pair = varjit.jit(lambda x, first, second: (first is second, x * 2)), tuple(range(2))
    assert is_same(X, pair, pair)[0] and not is_same(X, pair, tuple(range(2)))[0]
    assert is_same(X, math.nan, math.nan)[0] and not is_same(X, math.nan, float("nan"))[0]


class Counter:
    rate = 3

    def __init__(self):
        self.count, self.log = 0, []

    @functools.cached_property
    def first(self):
        return self.count

    @property
    def absent(self):
        raise AttributeError("absent")

    def __enter__(self):
        pass

    def __exit__(self, kind, error, traceback):
        self.log.append((self.count, kind))


def caches_in_a_loop(x, counter):
    for value in x:
        counter.count += 1
        if value > 0:
            x[0] += counter.first


def may_shadow_its_class(x, counter):
    for k in range(len(x)):
        if x[k] > 1000:
            counter.rate = 1
        x[k] += counter.rate


def asks_a_failing_property(x, counter):
    return x * getattr(counter, "absent", 2) + hasattr(counter, "absent")


def breaks_out_of_a_with(x, counter):
    for _ in yields_within(counter):
        counter.count += 1
        break
    counter.count += 10
    return x * 2


def yields_within(counter):
    with counter:
        yield from range(2)


@pytest.mark.parametrize(
    "function", [caches_in_a_loop, may_shadow_its_class, asks_a_failing_property, breaks_out_of_a_with]
)
def test_a_class_answers_for_an_instance_only_when_python_would_ask(function):
    compare(function, (X, Counter()))


def test_a_subclass_that_gains_an_attribute_hides_the_one_stored_in_its_base():
    base = type("Base", (), {"count": 0})
    derived = type("Derived", (base,), {})

    @varjit.jit
    def step(x):
        base.count = 1
        return x * derived.count

    assert step(np.ones(2))[0] == step(np.ones(2))[0] == 1
    derived.count = 5
    assert step(np.ones(2))[0] == 5


def test_a_static_call_method_is_given_no_instance():
    class Doubler:
        @staticmethod
        def __call__(x):
            return x * 2 + unknown()

    compare(lambda x, double: double(x), (X, Doubler()))


def test_an_error_that_the_data_decides_keeps_its_cause():
    @varjit.jit
    def refuses(x):
        for k in range(len(x)):
            if x[k] > 200:
                raise ValueError(k) from KeyError(k)

    with pytest.raises(ValueError) as raised:
        refuses(np.arange(300))
    assert raised.value.__cause__.args == (201,)


def test_functions_made_for_each_call_share_their_variable():
    def counter():
        count = 0

        def step():
            nonlocal count
            count += 1

        return step, lambda: count

    @varjit.jit
    def fill(x, step, look):
        for k in range(len(x)):
            step()
            x[k] = look()

    for _ in range(3):
        fill(x := np.zeros(200), *counter())
        assert x.tolist() == [*range(1, 201)]


class Longer:
    def __len__(self):
        return 2

    def __getitem__(self, position):
        return (1, 2, 3, 4)[position]

    def __reversed__(self):
        return iter([5, 6, 7])


class Choosy(type):
    def __instancecheck__(cls, instance):
        return len(instance) == 2


Couple = Choosy("Couple", (), {})


@pytest.mark.parametrize(
    "function",
    [
        lambda x, items: x * sum(items),
        lambda x, items: x * sum(reversed(items)),
        lambda x, items: x * isinstance(items, Couple),
    ],
)
def test_an_object_decides_what_it_holds_and_a_class_what_is_its_instance(function):
    compare(function, (X, Longer()))


def sets_through_a_closure(x):
    total, chosen = 0.0, None
    unknown()

    def add(value):
        nonlocal total
        total += value

    for value in x:
        add(value)
    unknown()

    def choose():
        nonlocal chosen
        chosen = lambda: total  # noqa: E731
        return 2

    x *= choose()
    x += 1
    unknown()
    return chosen()


def test_python_gets_the_variables_that_a_compiled_closure_has_set():
    compare(sets_through_a_closure, X)


def test_a_closure_sees_its_variable_as_an_error_left_it():
    @varjit.jit
    def overruns(x, holder):
        count = 0
        holder.look = lambda: count
        unknown()
        for k in range(len(x) + 1):
            count += 1
            x[k] += count

    with pytest.raises(IndexError):
        overruns(X.copy(), holder := types.SimpleNamespace())
    assert holder.look() == len(X) + 1


def test_an_error_that_a_generator_never_gets_to():
    def first_total(x):
        def numbers():
            yield x.sum()
            raise ValueError

        for total in itertools.accumulate(numbers()):
            return total

    compare(first_total, np.ones(3000))
