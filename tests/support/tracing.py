"""Runs functions through the tracer and the reference evaluator, and compares them with plain Python."""

import copy
import enum
import warnings

import numpy as np

from varjit.graph import ops
from varjit.graph.verifier import verify
from varjit.runtime import reference
from varjit.tracer import History, Raises, trace


class Traced:
    """Like a strict jitted function with no compiler. It keeps its traces, and never reruns in Python."""

    def __init__(self, function):
        self.function, self.history, self.traces = function, History(), []

    def __call__(self, *args, **kwargs):
        found = next((each for each in self.traces if reference.accepts(each, args, kwargs)), None)
        if found is None:
            try:
                found = trace(self.function, args, kwargs, self.history)
            except Raises as raised:
                raise raised.error from None
            verify(found.graph)
            self.traces.append(found)
        return reference.run(found, args, kwargs)

    def primitives(self, kind):
        return [op.primitive for op in self.traces[-1].graph.ordered_ops() if isinstance(op.primitive, kind)]

    @property
    def loops(self):
        return len(self.primitives(ops.Loop))

    @property
    def host_calls(self):
        return [call.label for call in self.primitives(ops.HostCall) if not isinstance(call, ops.Draw)]


def assert_same(actual, expected):
    assert type(actual) is type(expected), (actual, expected)
    if isinstance(expected, (np.ndarray, np.generic, float, complex)):
        np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-12, strict=True)
    elif isinstance(expected, (tuple, list)):
        for mine, theirs in zip(actual, expected, strict=True):
            assert_same(mine, theirs)
    elif isinstance(expected, dict):
        assert_same(list(actual.items()), list(expected.items()))
    elif isinstance(expected, np.random.Generator):
        assert actual.bit_generator.state == expected.bit_generator.state
    elif hasattr(expected, "__dict__") and not isinstance(expected, (Exception, enum.Enum, type)):
        assert_same(vars(actual), vars(expected))
    elif not isinstance(expected, Exception):
        assert actual == expected


def _outcome(function, args):
    try:
        with warnings.catch_warnings(action="ignore"):
            return function(*args)
    except (
        ArithmeticError,
        AssertionError,
        AttributeError,
        LookupError,
        NameError,
        TypeError,
        ValueError,
    ) as error:
        return error


def _sharing(result, args):
    results = result if isinstance(result, tuple) else (result,)
    pairs = ((r, a) for r in results for a in args if isinstance(r, np.ndarray) and isinstance(a, np.ndarray))
    return [(r is a, np.shares_memory(r, a)) for r, a in pairs]


def check(function, *calls, host_calls=()):
    """Make each call, a tuple of arguments or one argument, both ways. Results and arguments must agree."""
    traced = Traced(function)
    for call in calls:
        mine, theirs = (copy.deepcopy(call if type(call) is tuple else (call,)) for _ in range(2))
        expected, actual = _outcome(function, theirs), _outcome(traced, mine)
        assert_same(actual, expected)
        assert_same(mine, theirs)
        assert _sharing(actual, mine) == _sharing(expected, theirs)
    assert traced.traces, "every call raised while it was traced"
    assert traced.host_calls == list(host_calls), traced.host_calls
    return traced


def wave(count, phase=0.0):
    """Numbers of both signs, none of them zero."""
    return np.sin(np.arange(1, count + 1) * 1.7 + phase) * 3
