"""Runs a function beside its decorated self, and tells which of its lines became native code."""

import copy
import linecache
import warnings

import varjit
from support.tracing import assert_same


def outcome(function, *args):
    try:
        return function(*args)
    except Exception as error:
        return error


def compare(function, *calls, **options):
    """Make each call both ways, twice, since the first also compiles. Gives the decorated function."""
    jitted = varjit.jit(function, **options)
    for call in calls * 2:
        mine, theirs = (copy.deepcopy(call if type(call) is tuple else (call,)) for _ in range(2))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            actual = outcome(jitted, *mine)
        assert not any("internal error" in str(each.message) for each in caught), caught[0].message
        assert_same(actual, outcome(function, *theirs))
        assert_same(mine, theirs)
    return jitted


def native_lines(jitted, *args):
    """The text of the lines that its kernels come from."""
    sources = {source for kernel in jitted.explain(*args).kernels for source in kernel.sources}
    return " ".join(linecache.getline(source.file, source.line).strip() for source in sorted(sources))


def python_lines(jitted, *args):
    parts = (part for part in jitted.explain(*args).parts if not part.compiled)
    return " ".join(linecache.getline(part.source.file, part.source.line).strip() for part in parts)
