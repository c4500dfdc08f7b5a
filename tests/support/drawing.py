"""Runs a function that draws beside its compiled self. Results and final states must agree to the bit."""

import copy
import itertools
import linecache
import random
import warnings

import numpy as np

import varjit
from support.sharing import outcome
from support.tracing import Traced

_SERIALS = itertools.count()


def function_of(body, parameters="rng", **names):
    """A function whose source can be found."""
    name = f"<drawing {next(_SERIALS)}>"
    text = f"def drawn({parameters}):\n" + "".join(f"    {line}\n" for line in body.strip().splitlines())
    linecache.cache[name] = len(text), None, text.splitlines(True), name
    namespace = {"np": np, "random": random, "__name__": "drawing", **names}
    exec(compile(text, name, "exec"), namespace)
    return namespace["drawn"]


def assert_identical(actual, expected):
    assert type(actual) is type(expected), (actual, expected)
    if isinstance(expected, (tuple, list)):
        for mine, theirs in zip(actual, expected, strict=True):
            assert_identical(mine, theirs)
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(actual, expected, strict=True)
        assert actual.flags.c_contiguous == expected.flags.c_contiguous
    elif isinstance(expected, np.random.Generator):
        np.testing.assert_equal(actual.bit_generator.state, expected.bit_generator.state)
    elif isinstance(expected, np.random.RandomState):
        np.testing.assert_equal(actual.get_state(legacy=False), expected.get_state(legacy=False))
    elif isinstance(expected, random.Random):
        assert actual.getstate() == expected.getstate()
    elif not isinstance(expected, Exception):
        assert repr(actual) == repr(expected)


def agree(compiled, function, *args):
    mine, theirs = copy.deepcopy(args), copy.deepcopy(args)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        expected = outcome(function, *theirs)
        assert_identical((outcome(compiled, *mine), mine), (expected, theirs))
    return expected


def check(function, *calls, host_calls=(), evaluates=True):
    """The first call succeeds, and is compiled whole with just these host calls. The others may raise."""
    jitted = varjit.jit(function, strict=True, cache=False)
    report = jitted.explain(*calls[0])
    assert report.reason is None and not report.parts, report
    assert [call.name for call in report.host_calls] == list(host_calls)
    assert not isinstance(agree(jitted, function, *calls[0]), Exception)
    if evaluates:
        agree(Traced(function), function, *calls[0])
    for args in calls:
        agree(jitted, function, *args)
    return jitted
