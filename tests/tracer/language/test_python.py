import abc
import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import itertools
import operator
import types
from typing import NamedTuple

import numpy as np
import pytest
import scipy.optimize
import scipy.spatial

from support.tracing import Traced, assert_same, check, wave
from varjit.tracer import Raises, Unsupported, trace

X = wave(4)


def test_arguments_bind_as_in_python():
    def inner(a, b=2, /, c=3, *rest, d, e=5, **named):
        return a * b + c + sum(rest) + d + e, named

    def f(x, options):
        first, *others = x
        return inner(x, d=1), inner(x, *others, **options), inner(first, c=x, d=0, a=1)

    check(f, (X, {"d": 2.0, "z": None}), (X, {"c": 1}), (X, {}))


class Layer(abc.ABC):
    scale = 2.0

    def __init__(self, weight):
        self.weight, self.__calls = weight, 0

    @abc.abstractmethod
    def forward(self, x): ...

    def __call__(self, x):
        self.__calls += 1
        return self.forward(x) * self.scale

    @property
    def norm(self):
        return np.abs(self.weight).sum()

    @norm.setter
    def norm(self, value):
        self.weight = self.weight * (value / self.norm)

    @functools.cached_property
    def total(self):
        return self.weight.sum()

    @staticmethod
    def clip(x):
        return np.minimum(x, 1)

    @classmethod
    def like(cls, x):
        return cls(x * cls.scale)


class Dense(Layer):
    def __init__(self, weight, bias=0.5):
        super().__init__(weight)
        self.bias = bias

    def forward(self, x):
        return self.clip(x * self.weight + self.bias)


def test_classes_inside_and_outside():
    def f(x, layer):
        layer.norm = 3.0
        made = Dense.like(x)
        return made(layer(x)) + layer.total + layer.total, made, isinstance(made, Layer), type(layer) is Dense

    check(f, (X, Dense(X * 2)), (X, Dense(X * 3, bias=X)))


class Vector:
    __slots__ = ("x", "y")

    def __init__(self, x, y):
        self.x, self.y = x, y

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __rmul__(self, k):
        return Vector(k * self.x, k * self.y)

    def __neg__(self):
        return -1 * self

    def __abs__(self):
        return np.hypot(self.x, self.y)

    def __len__(self):
        return 2

    def __getitem__(self, k):
        return (self.x, self.y)[k]

    def __iter__(self):
        yield self.x
        yield self.y

    def __eq__(self, other):
        return bool(np.all(self.x == other.x))


def test_special_methods():
    def f(x, v):
        w = -(2 * v + Vector(x, x))
        w += v
        a, b = w
        return a, b, abs(w), w[1], len(w), w != v, bool(w), hasattr(w, "z"), getattr(w, "z", 3)

    check(f, (X, Vector(X, X + 1)))


@dataclasses.dataclass(frozen=True)
class Options:
    rate: float
    history: list = dataclasses.field(default_factory=list)
    name: str = "a"

    def __post_init__(self):
        object.__setattr__(self, "name", self.name.upper())


class Point(NamedTuple):
    x: np.ndarray
    y: float = 1.0

    def norm(self):
        return self.x * self.y


class Mode(enum.Enum):
    FAST, EXACT = 1, 2


def test_records():
    def f(x, options, point, mode):
        faster = dataclasses.replace(options, rate=options.rate * x[0])
        moved = point._replace(y=x[1])
        space = types.SimpleNamespace(a=x + 1)
        k = mode.value if mode is Mode.FAST else Mode(2).value
        return faster, Options(x[0]), moved, moved.norm() * k, Point(x)._asdict(), Point._make([x, 2]), space

    check(f, *((X, Options(0.5), Point(X), mode) for mode in Mode))


def test_a_frozen_record_is_not_written():
    def f(options):
        options.rate = 1.0

    with pytest.raises(Raises, match="Frozen"):
        trace(f, [Options(0.5)])


def test_closures_decorators_and_partials():
    def twice(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return 2 * function(*args, **kwargs)

        return wrapper

    @twice
    @np.errstate(all="ignore")
    def outer(x, power=2):
        return x**power

    def f(x):
        import math

        from numpy import linalg as la

        @twice
        def inner(y, shift=x[0]):
            return y + shift + late

        late = math.pi
        adders = [lambda y, k=k: y + k for k in range(3)]
        cube = functools.partial(outer, power=3)
        return inner(x), [add(x) for add in adders], cube(x), la.norm(x), (n := len(x)) + n

    check(f, X)


def test_comprehensions_and_containers():
    def f(x, table):
        scaled = {key: value * x for key, value in sorted(table.items()) if key != "skip"}
        pairs = [(a, b) for a in "ab" for b in range(2)]
        stack = [x, x + 1] + [x * 2] * 2
        stack.insert(0, stack.pop())
        stack[1:2] = []
        stack += (x,)
        merged = {**scaled, "z": 1} | dict(zip("uv", stack))
        merged.setdefault("w", len({k % 2 for k in range(5)}))
        del merged["z"]
        order = sorted(table, key=lambda key: -len(key))
        both = [a * b for a, b in itertools.combinations(stack, 2)]
        return merged, pairs, order, "a" in table, x[0] in (1, 2), both, functools.reduce(operator.add, stack)

    check(f, (X, {"skip": 1.0, "b": 2.0, "a": X}))


def test_copies():
    def f(state):
        shallow, deep = copy.copy(state), copy.deepcopy(state)
        deep["x"] += 1
        shallow["y"] = 2
        return shallow["x"] is state["x"], deep, shallow

    check(f, {"x": X})


def test_recursion_that_sizes_decide():
    def total(x):
        return x[0] if len(x) == 1 else total(x[: len(x) // 2]) + total(x[len(x) // 2 :])

    check(total, wave(8), wave(5))


def test_recursion_that_data_decides_is_refused():
    def halve(x):
        return x if x < 1 else halve(x / 2)

    with pytest.raises(Unsupported, match="nested"):
        trace(halve, [8.0])


def test_strings_of_known_values_are_folded():
    def f(x, name):
        width = 6
        return f"{name!r:>{width}} {{{x.ndim}}} {x.dtype}", "%s-%d" % (name, len(x)), name.upper().split("B")  # noqa: UP031

    check(f, (X, "abc"))


def test_pure_library_calls_of_known_values_are_folded():
    def f(x):
        window = np.kaiser(4, 2.0)
        return x * window + np.finfo(x.dtype).eps, np.issubdtype(x.dtype, np.floating), np.roots([1, -3, 2])

    check(f, X)


def test_memoised_helpers_give_what_they_hold_now():
    made = []

    @functools.cache
    def table(n):
        made.append(n)
        return np.linspace(0, len(made), n)

    traced = Traced(lambda x: x * table(len(x)))
    for change in (lambda: None, lambda: table(4).fill(3), table.cache_clear, table.cache_clear):
        change()
        assert_same(traced(X), X * table(4))
    assert len(made) == 3 and len(traced.traces) == 2


def test_context_managers():
    class Scaled:
        def __init__(self, layer):
            self.layer = layer

        def __enter__(self):
            self.layer.bias += 1
            return self.layer

        def __exit__(self, *error):
            self.layer.bias -= 1

    def f(x, layer):
        with Scaled(layer) as shifted:
            return shifted(x)

    check(f, (X, Dense(X)))


def test_ordered_and_default_dicts():
    def f(x, weights):
        return sum(x * weight for weight in weights.values()) + weights["a"]

    check(f, (X, collections.OrderedDict(a=X, b=2.0)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.nothing,
        lambda x: x(),
        lambda x: missing,  # noqa: F821
        lambda x: [x][1],
        lambda x: len(x[0]),
        lambda x: {}[0],
    ],
)
def test_certain_errors_are_the_functions_own(function):
    with pytest.raises(Raises) as traced:
        trace(function, [X])
    with pytest.raises(type(traced.value.error)):
        function(X)


def test_any_callable_can_be_traced():
    layer = Dense(X)
    for function in (layer.forward, Dense(X), functools.partial(np.add, 1), np.sin, np.cumsum, abs):
        assert_same(Traced(function)(X), copy.deepcopy(function)(X))


def test_a_hook_traces_itself():
    class Twice:
        def __varjit_trace__(self, interpreter, args, kwargs):
            return interpreter.call(np.multiply, [interpreter.call(*args[:1], args[1:], kwargs), 2])

    twice = Twice()
    assert_same(Traced(lambda x: twice(lambda y: y + 1, x))(X), (X + 1) * 2)


def test_too_many_ops_are_refused(monkeypatch):
    monkeypatch.setattr("varjit.tracer.interpreter.MAX_OPS", 200)

    def f(x, names):
        for _ in names:
            x = x + 1
        return x

    with pytest.raises(Unsupported, match="more than 200 operations"):
        trace(f, [X, "a" * 300])


def test_setting_the_shape_of_a_local_array():
    def f(x):
        y = x * 2
        tail = y[2:]
        y.shape = 2, 2
        y[1] += 1
        return y, tail

    check(f, X)


@pytest.mark.parametrize(
    ("function", "args"),
    [(scipy.optimize.rosen_der, (X,)), (scipy.spatial.distance.cosine, (X, X + 1)), (np.hamming, (9,))],
)
def test_a_librarys_own_python_is_interpreted(function, args):
    check(function, args)


def test_itertools_moves_traced_values():
    def f(x):
        signed = [value * sign for value, sign in zip(x, itertools.cycle([1, -1]))]
        pairs = itertools.zip_longest(x[:1], itertools.repeat(x[1], 2), fillvalue=3)
        products = list(itertools.starmap(operator.mul, pairs))
        flat = list(itertools.chain.from_iterable([signed, products]))
        return list(itertools.accumulate(flat)), operator.itemgetter(1, 0)(x)

    check(f, X, wave(20))


def test_copies_of_objects():
    def f(layer):
        shallow, deep = copy.copy(layer), copy.deepcopy(layer)
        deep.weight += 1
        shallow.weight *= 2
        shallow.bias = 3
        return shallow, deep

    check(f, Dense(X))


def test_an_iterator_from_outside_is_not_drained():
    def f(x, source):
        for value in source:
            return x * value

    with pytest.raises(Unsupported, match="iterator from outside"):
        trace(f, [X, itertools.count()])
    source = itertools.count(2)
    assert_same(Traced(lambda x, source: x * float(next(source)))(X, source), X * 2)
    assert next(source) == 3


def test_the_order_of_keys_may_not_depend_on_the_data():
    def f(x):
        table = {}
        if x[0] > 0:
            table["a"] = table["b"] = 1
        else:
            table["b"] = table["a"] = 2
        return table

    with pytest.raises(Unsupported, match="keys of a dict"):
        trace(f, [X])


def test_a_generator_as_a_context_manager():
    @contextlib.contextmanager
    def shifted(layer, amount):
        layer.bias += amount
        try:
            yield layer
        finally:
            layer.bias -= amount

    def f(x, layer):
        with shifted(layer, x[0]) as same:
            y = same(x)
            if y[0] > 0:
                return y
        return layer(y)

    check(f, (X, Dense(X)), (X, Dense(-X * 9)))


def test_a_class_that_only_python_knows():
    assert Traced(lambda k: isinstance(k, __import__("numbers").Real))(1.5) is True


def test_sorting_by_the_data():
    def f(x):
        ranked = sorted(range(len(x)), key=lambda k: x[k])
        return ranked, sorted(zip(x, "abcd"), reverse=True), sorted(x, key=abs), sorted(x)

    for x in (X, wave(20)):
        assert_same(Traced(f)(x), f(x))


@pytest.mark.parametrize("length", [1, 2, 3, 40])
def test_unpacking_takes_one_item_too_many_and_no_more(length):
    def f(x):
        taken = []

        def numbers():
            for k in range(length):
                taken.append(k)
                yield k

        try:
            first, second = numbers()
        except ValueError:
            first = second = -1
        return x + first + second, taken

    check(f, np.ones(2))
