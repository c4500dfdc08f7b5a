"""What cannot be compiled runs in Python, and the loops, helpers and array code around it are compiled."""

import collections
import contextlib
import functools
import sys
import threading
import traceback
import types

import numpy as np
import pandas as pd
import pytest
import scipy.ndimage
import scipy.sparse
from tqdm import tqdm

import varjit
from support.sharing import compare, native_lines, python_lines
from support.tracing import assert_same, wave

pytestmark = pytest.mark.filterwarnings("ignore::varjit.FallbackWarning")
X = wave(200)


def smooth(x):
    out, level = np.empty(len(x)), 0.0
    for i in range(len(x)):
        level = 0.9 * level + 0.1 * x[i]
        out[i] = level
    return out


def test_a_loop_over_a_column_of_a_frame():
    def f(frame):
        out, level = np.empty(len(frame)), 0.0
        for i, price in enumerate(frame["price"].to_numpy()):
            level = 0.9 * level + 0.1 * price
            out[i] = level
        return pd.Series(out, index=frame.index)

    jitted, frame = varjit.jit(f), pd.DataFrame({"price": X})
    with pytest.warns(varjit.FallbackWarning, match="frame is a DataFrame") as caught:
        for _ in range(3):
            pd.testing.assert_series_equal(jitted(frame), f(frame))
    assert len(caught) == 1 and jitted.cache_info().fallbacks == 3
    assert "0.9 * level" in native_lines(jitted, frame) and "pd.Series" in python_lines(jitted, frame)
    assert "Python: " in str(jitted.explain(frame)) and not jitted.explain(frame).compiled
    with pytest.raises(varjit.CompileError, match="DataFrame"):
        varjit.jit(f, strict=True)(frame)


class Tagged(np.ndarray):
    def __getitem__(self, key):
        return super().__getitem__(key) + 1


def of_a_subclass(x):
    tagged = x.view(Tagged)
    first = sum(tagged[k] for k in range(3))
    return first, smooth(np.asarray(tagged))


def in_a_with(x):
    with threading.Lock(), contextlib.ExitStack():
        y = smooth(x)
    return y


def in_a_try(x):
    try:
        collections.deque().pop()
    except IndexError:
        y = smooth(x)
    finally:
        x[0] = 5
    return y


def under_tqdm(x):
    for _ in tqdm(range(3), disable=True):
        x = smooth(x)
    return x


def in_a_comprehension(x):
    return collections.OrderedDict((str(k), smooth(x * k)) for k in range(3)), [
        smooth(row) for row in collections.deque([x, x])
    ]


def helper_with_objects(x):
    queue = collections.deque([x])
    return smooth(queue.pop())


class Model:
    def __call__(self, x):
        return self.method(x)

    def method(self, x):
        return helper_with_objects(x)


def after_a_class(x):
    class Local:
        x = 3

    del Local.x
    return smooth(x), Local.__qualname__


@pytest.mark.parametrize(
    "function",
    [
        of_a_subclass,
        in_a_with,
        in_a_try,
        under_tqdm,
        in_a_comprehension,
        after_a_class,
        lambda x: helper_with_objects(x),
        lambda x: Model()(x),
    ],
)
def test_the_loop_is_compiled_all_the_same(function):
    assert "0.9 * level" in native_lines(compare(function, X), X)


@pytest.mark.parametrize("callable", [Model(), Model().method, functools.partial(helper_with_objects)])
def test_other_callables_lead_to_their_functions(callable):
    assert sum(compare(callable, X).cache_info()[:2]) == 1


def test_a_generator_is_lazy_and_compiled():
    seen = []

    @varjit.jit
    def frames(x):
        try:
            for k in range(0, len(x), 50):
                sent = yield smooth(x[k : k + 50])
                seen.append(sent)
                yield np.exp(x[k : k + 50]) * 2 + 1
        finally:
            seen.append("closed")

    generator = frames(X)
    assert isinstance(generator, types.GeneratorType) and generator.__name__ == "frames" and not seen
    assert_same(next(generator), smooth(X[:50]))
    assert_same(generator.send(7), np.exp(X[:50]) * 2 + 1)
    generator.close()
    assert seen == [7, "closed"]
    assert "0.9 * level" in native_lines(frames, X) and "np.exp" in native_lines(frames, X)


def test_overlapping_arguments_leave_only_their_own_statement():
    def f(source, target):
        y = smooth(source)
        target[1:] = source[:-1] + y[1:]

    jitted, mine, theirs = varjit.jit(f), X.copy(), X.copy()
    jitted(mine[:], mine[:]), f(theirs[:], theirs[:])
    assert_same(mine, theirs)
    assert "0.9 * level" in native_lines(jitted, mine[:], mine[:])
    jitted(X, np.zeros(200))
    assert jitted.cache_info().fallbacks == 1


def test_two_mappings_of_one_file_overlap(tmp_path):
    def f(source, target):
        target[1:-1] = (source[2:] + source[:-2]) / 2

    jitted, expected = varjit.jit(f), X.copy()
    f(X, expected)
    for name in ("other", "own"):
        for each in ("own", "other"):
            np.save(tmp_path / f"{each}.npy", X)
        source, target = (
            np.load(tmp_path / "own.npy", mmap_mode="r"),
            np.load(tmp_path / f"{name}.npy", mmap_mode="r+"),
        )
        jitted(np.asarray(source), np.asarray(target))
        assert_same(np.array(target), expected)
        assert jitted.cache_info().fallbacks == (name == "own")


def test_unknown_code_sees_and_changes_everything():
    def f(state, x):
        y = smooth(x)
        state.count += 1
        state.visit(y)
        y *= state.gain
        memoryview(y)[0] = 7.0
        scipy.ndimage.uniform_filter(x, 3, output=y[::-1])
        matrix = scipy.sparse.csr_array((y, np.arange(200), np.arange(201)))
        y += smooth(y)
        return matrix @ x, y is state.kept

    class State:
        count, gain, kept = 0, 1.0, None

        def visit(self, y):
            setattr(self, "gain", 2.0 + self.count)  # noqa: B010
            exec("y[1] = 3")
            self.kept = y

    assert "0.9 * level" in native_lines(compare(f, (State(), X)), State(), X)


def test_unknown_calls_alone_are_no_cause_for_a_warning_or_an_error(recwarn):
    def f(x, log):
        log(x.sum())
        y = smooth(x)
        log(y)
        return y

    for strict in (False, True):
        jitted, log = varjit.jit(f, strict=strict), collections.deque()
        assert jitted(X, log.append) is log[1]
        explanation = jitted.explain(X, log.append)
        assert explanation.compiled and [call.name for call in explanation.host_calls] == ["append"] * 2
        assert explanation.kernels and jitted.cache_info().fallbacks == 0
    assert not recwarn


def test_strict_still_sees_past_an_unknown_call():
    def f(x, log):
        log(1)
        with threading.Lock():
            return x

    log = collections.deque()
    with pytest.raises(varjit.CompileError, match="context manager"):
        varjit.jit(f, strict=True)(X, log.append)
    assert not log


def test_a_traceback_has_the_functions_own_frame_and_variables():
    @varjit.jit
    def f(x):
        y = smooth(x)
        return collections.Counter(y[:1])[y]

    with pytest.raises(TypeError) as caught:
        f(X)
    frame, line = next(pair for pair in traceback.walk_tb(caught.tb) if pair[0].f_code.co_name == "f")
    assert line == f.__wrapped__.__code__.co_firstlineno + 3
    assert_same(frame.f_locals["y"], smooth(X))


def test_a_callee_finds_the_variables_that_a_formula_names():
    def f(frame, x):
        limit = smooth(x).max() / 2  # noqa: F841
        return len(frame.query("price > @limit"))

    frame = pd.DataFrame({"price": X})
    assert varjit.jit(f)(frame, X) == f(frame, X)


def test_closures_share_their_variables_with_compiled_code():
    def f(x):
        scale, calls = 1.0, 0

        def scaled(v):
            nonlocal calls
            calls += 1
            return v * scale

        kept, total = collections.deque([scaled]), 0.0
        for i in range(len(x)):
            scale = x[i]
            total += scaled(2.0) + calls
        return total, kept[0](1.0), calls

    compare(f, X)


def test_variables_that_may_have_no_value():
    def f(x, queue):
        queue.clear()
        for v in x:
            if v > 2.9:
                last = v * 2
        queue.append(1)
        return last

    compare(f, (X, collections.deque()), (X / 2, collections.deque()), (X[:0], collections.deque()))


def test_a_generator_that_a_loop_leaves_is_closed_at_once():
    def f(x, log):
        def items():
            try:
                yield from log.copy()
            finally:
                log.append("closed")

        for item in items():
            x = smooth(x) + item
            break
        log.append("after")
        return x

    compare(f, (X, collections.deque([1.0, 2.0])))


def test_super_and_defaults_and_globals():
    class Base:
        def run(self, x):
            return smooth(x)

    class Derived(Base):
        @varjit.jit
        def run(self, x, gain=2.0):
            global COUNT
            for _ in collections.deque([1, 2]):
                COUNT = COUNT + 1
                x = super().run(x) * gain
            return x

    globals()["COUNT"] = 0
    assert_same(Derived().run(X), smooth(smooth(X) * 2) * 2)
    Derived.run.__wrapped__.__defaults__ = (3.0,)
    assert_same(Derived().run(X), smooth(smooth(X) * 3) * 3)
    assert COUNT == 4


def test_a_helper_whose_code_is_replaced_is_followed():
    def helper(x):
        return smooth(collections.deque([x])[0])

    def other(x):
        return -smooth(collections.deque([x])[0])

    jitted = varjit.jit(lambda x, n: [helper(x) for _ in range(n)][-1])
    assert_same(jitted(X, 600), smooth(X))
    helper.__code__ = other.__code__
    assert_same(jitted(X, 600), -smooth(X))


def test_deep_recursion_needs_no_more_stack_than_it_did():
    @varjit.jit
    def depth(queue):
        return 0 if not queue else queue.pop() + depth(queue)

    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(300_000)
    try:
        assert depth(collections.deque([1] * 200_000)) == 200_000
    finally:
        sys.setrecursionlimit(limit)


def test_where_nothing_gains_python_ends_up_running_the_function_itself():
    def f(words):
        counts = collections.Counter()
        for word in words:
            counts[word.casefold()] += 1
        return counts

    jitted, codes = compare(f, ["a", "B", "b"] * 400), []
    sys.setprofile(lambda frame, event, _: codes.append(frame.f_code) if event == "call" else None)
    try:
        jitted(["a"] * 300)
    finally:
        sys.setprofile(None)
    assert codes[0] is f.__code__ and jitted.cache_info().compiles == 0


def test_a_profile_has_the_parts_and_pythons_share():
    profile = varjit.jit(helper_with_objects).profile(X)
    assert_same(profile.result, smooth(X))
    assert {step.name.split()[0] for step in profile.steps} >= {"Python", "kernel"}


def test_explain_runs_nothing_and_shows_what_the_arguments_decide():
    def f(x, queue):
        y = smooth(x)
        queue.append(y)
        return np.exp(queue[0]) * 2 + 1

    queue = collections.deque()
    parts = varjit.jit(f).explain(X, queue).parts
    assert not queue and [part.compiled for part in parts][:2] == [True, False] and parts[0].kernels
