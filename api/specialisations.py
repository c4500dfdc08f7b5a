"""The compiled forms of one function, and what to do with a call that none of them accepts.

Calls that hit never come here: the native dispatcher holds a script for each specialisation, and one for
each kind of call that is known not to compile. Every change makes a new dispatcher, so a call in progress
keeps the code that it is running.
"""

import collections
import copy
import functools
import sys
import sysconfig
import time
import types
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from varjit import backend
from varjit.errors import BUG_REMEDY, CompileError, FallbackWarning, as_compile_error, definition_of
from varjit.graph import boundary
from varjit.runtime import layouts
from varjit.runtime.dispatch import dispatcher, errors_interrupt
from varjit.runtime.guards import bind
from varjit.runtime.loader import Image
from varjit.runtime.program import Program
from varjit.runtime.script import Script
from varjit.runtime.specialisation import Original, Specialisation, forwarding_script

PLATFORMS = ("cpython on linux-x86_64", "cpython on linux-aarch64")
MAX_SPECIALISATIONS = 64
RECOMPILES_BEFORE_WARNING = 16
"""For arguments of the same types and ranks. Layouts and sizes of 0 and 1 account for a few."""
PYTHON_SHARE = 10
"""A full cache compiles again only after calls in Python have taken this many times its last compilation."""
MAX_REFUSALS = 32
MAX_ATTEMPTS = 3
"""Another thread may change what a trace read before the call that made it runs."""


class CacheInfo(NamedTuple):
    compiles: int
    """Runs of the compiler."""
    disk_hits: int
    """Compilations found on disk."""
    fallbacks: int
    """Calls that ran in Python, other than those that NumPy refuses."""


def unsupported_platform() -> str | None:
    """The name of this platform, unless the native path is known to work on it."""
    # Debug and free-threaded builds have flags, and a 32-bit build may run on a 64-bit system.
    build = getattr(sys, "abiflags", "") if sys.maxsize > 2**32 else "32"
    name = f"{sys.implementation.name}{build} on {sysconfig.get_platform()}"
    return None if name in PLATFORMS else name


def require_native_platform() -> None:
    if platform := unsupported_platform():
        raise CompileError(f"native code is not known to work with {platform}", "use CPython on 64-bit Linux")


def _lacks_instance(function: Any, args: Sequence[Any]) -> bool:
    """`model.step.explain(x)` reaches the function's own `explain`, which Python does not give `model`."""
    is_method = isinstance(function, types.FunctionType) and function.__code__.co_varnames[:1] == ("self",)
    return is_method and not (args and hasattr(type(args[0]), function.__name__))


def _kind_of_call(args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
    """The count and keywords of a call, then what about its values usually decides whether it compiles."""
    facts: list[tuple[Any, ...]] = []
    for position, value in enumerate((*args, *kwargs.values())):
        path = boundary.Argument(position)
        facts.append((boundary.TypeIs, path, type(value)))
        if type(value) is np.ndarray:
            facts += [
                (boundary.Equals, boundary.Attribute(path, n), getattr(value, n)) for n in ("dtype", "ndim")
            ]
        elif type(value) is bool or (type(value) is str and value.isidentifier()):
            facts.append((boundary.Equals, path, value))
        elif type(value) is types.FunctionType:
            facts.append((boundary.Is, boundary.Attribute(path, "__code__"), value.__code__))
    return (len(args), tuple(kwargs), *facts)


class Specialisations:
    """`install` is given the callable that should receive the function's calls, whenever that changes."""

    def __init__(
        self,
        function: Callable[..., Any],
        install: Callable[[Callable[..., Any]], None],
        *,
        strict: bool,
        fastmath: bool,
        cache: bool,
    ) -> None:
        from varjit import tracer
        from varjit.tracer.numpy_rules import all_rules

        all_rules()  # Imported while the user's module is, and not while its first request waits.
        self.original = Original(function)
        self.strict, self.fastmath, self.cache = strict, fastmath, cache
        self.history = tracer.History()
        self._install = install
        self._compiled: tuple[Specialisation, ...] = ()
        self._refused: dict[tuple[Any, ...], Script | None] = {}
        self._images: weakref.WeakValueDictionary[str, Image] = weakref.WeakValueDictionary()
        self._origins: collections.Counter[str] = collections.Counter()
        self._traces: collections.Counter[tuple[Any, ...]] = collections.Counter()
        self._warned: set[str] = set()
        self._python_seconds_owed = 0.0
        self._publish()

    def info(self) -> CacheInfo:
        return CacheInfo(self._origins["compiler"], self._origins["disk"], int(self.original.calls[0]))

    def trace(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> boundary.Trace:
        """The trace that such a call would get now, or a `CompileError`. Later calls are not affected."""
        from varjit import tracer

        try:
            with backend.compiling:
                return tracer.trace(self.original.function, args, kwargs, copy.deepcopy(self.history))
        except tracer.Raises as raised:
            cause = f"the call raises {type(raised.error).__name__}: {raised.error}"
            remedy = "pass the instance first" * _lacks_instance(self.original.function, args)
            raise CompileError(cause, remedy, getattr(raised, "source", None)) from raised.error
        except Exception as error:
            raise as_compile_error(error, self.original.function) from error

    def _publish(self) -> None:
        native = tuple(entry for entry in self._compiled if entry.script)
        scripts = [*filter(None, [*(entry.script for entry in native), *self._refused.values()])]
        self._install(dispatcher(backend.services, scripts, functools.partial(self._miss, native, 1)))

    def _miss(self, tried: Sequence[Specialisation], attempt: int, /, *args: Any, **kwargs: Any) -> Any:
        if errors_interrupt():
            return self.original(*args, **kwargs)
        # The call itself is made outside the lock and any handler, as the undecorated function's would be.
        call = self._find(tried, args, kwargs)
        if call is None:
            with backend.compiling:
                call = self._find(tried, args, kwargs) or self._prepare(attempt, args, kwargs)
        return call(*args, **kwargs)

    def _find(
        self, tried: Sequence[Specialisation], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Callable[..., Any] | None:
        for entry in self._compiled:
            if entry not in tried and (binding := bind(entry.trace, args, kwargs)):
                return functools.partial(entry.run, binding)
        if self._refused and _kind_of_call(args, kwargs) in self._refused:
            return self.original
        return self._run_while_full if self._python_seconds_owed > 0 else None

    def _prepare(self, attempt: int, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Callable[..., Any]:
        from varjit import tracer

        began = time.perf_counter()
        try:
            require_native_platform()
            if attempt > MAX_ATTEMPTS:
                raise RuntimeError("a trace does not accept the call that it was made from")
            trace = tracer.trace(self.original.function, args, kwargs, self.history, takes_specs=False)
            entry = self._specialise(trace)
            call = entry.callable(functools.partial(self._turned_down, entry, attempt))
        except tracer.Raises as raises:
            return functools.partial(self._run_to_raise, repr(raises.error))
        except Exception as error:
            self._refuse(error, args, kwargs)
            return self.original
        self._compiled = (entry, *self._compiled[: MAX_SPECIALISATIONS - 1])
        self._publish()
        is_full = len(self._compiled) == MAX_SPECIALISATIONS
        if is_full and not self.strict:
            self._python_seconds_owed = PYTHON_SHARE * (time.perf_counter() - began)
        types_and_ranks = tuple((v.dtype, v.ndim) for v in args if type(v) is np.ndarray)
        self._traces[types_and_ranks] += 1
        if is_full or self._traces[types_and_ranks] >= RECOMPILES_BEFORE_WARNING:
            reason = (self.history.reasons or ["its arguments keep changing"])[-1]
            remedy = "pass what changes as a number or an array, or choose between functions outside it"
            self._warn(
                "keeps being recompiled", CompileError(reason, remedy, definition_of(self.original.function))
            )
        return call

    def _specialise(self, trace: boundary.Trace) -> Specialisation:
        description = backend.describe(trace.graph, self.fastmath)
        if (image := self._images.get(description)) is None:
            code = backend.code_for(trace.graph, self.fastmath, self.cache, description)
            self._origins[code.origin] += 1
            image = self._images[description] = backend.services.load(code.object_code)
        return Specialisation(trace, Program(trace.graph, image, backend.services), self.original)

    def _turned_down(self, entry: Specialisation, attempt: int, /, *args: Any, **kwargs: Any) -> Any:
        """A new specialisation has no script, or one that does not accept the call that it was made for."""
        if (binding := bind(entry.trace, args, kwargs)) is None:
            return self._miss(self._compiled, attempt + 1, *args, **kwargs)
        with backend.compiling:
            entry.script = None
            self._publish()
        return entry.run(binding, *args, **kwargs)

    def _run_while_full(self, /, *args: Any, **kwargs: Any) -> Any:
        began = time.perf_counter()
        try:
            return self.original(*args, **kwargs)
        finally:
            self._python_seconds_owed -= time.perf_counter() - began

    def _run_to_raise(self, expected: str, /, *args: Any, **kwargs: Any) -> Any:
        """Let NumPy raise its own error, after the writes that precede it."""
        result = self.original.function(*args, **kwargs)
        self.original.calls[0] += 1
        with backend.compiling:
            self._refuse(RuntimeError(f"tracing wrongly expected {expected}"), args, kwargs)
        return result

    def _refuse(self, cause: Exception, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Raise if strict. Otherwise warn, and send calls of this kind straight to Python from now on."""
        error = as_compile_error(cause, self.original.function)
        if self.strict:
            raise error from (cause if error.remedy == BUG_REMEDY else None)
        self._warn("runs in Python", error)
        count, keywords, *facts = kind = _kind_of_call(args, kwargs)
        script = None
        if not unsupported_platform() and not isinstance(cause, OSError) and layouts.are_as_assumed():
            guards = [guard(path, value) for guard, path, value in facts]
            script = forwarding_script(count, keywords, guards, self.original)
        self._refused = dict([*self._refused.items(), (kind, script)][-MAX_REFUSALS:])
        self._publish()

    def _warn(self, what: str, error: CompileError) -> None:
        if what not in self._warned:
            self._warned.add(what)
            name = getattr(self.original.function, "__qualname__", type(self.original.function).__name__)
            frame, level = sys._getframe(), 1
            while frame.f_back and frame.f_globals is globals():
                frame, level = frame.f_back, level + 1
            warnings.warn(f"{name} {what}: {error}", FallbackWarning, stacklevel=level)
