"""Makes Python callables of the native dispatcher and a list of scripts."""

import contextvars
import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from varjit.runtime import c_api, layouts
from varjit.runtime.c_api import ADDRESS, OBJECT, retain
from varjit.runtime.script import Script
from varjit.runtime.services import Services

_FASTCALL_WITH_KEYWORDS = 0x82
_new_function = c_api.function("PyCFunction_NewEx", OBJECT, ADDRESS, OBJECT, ADDRESS)
_new_capsule = c_api.function("PyCapsule_New", OBJECT, ADDRESS, ctypes.c_char_p, ADDRESS)


class _MethodDefinition(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ADDRESS), ("flags", ctypes.c_int), ("help", ADDRESS))


class _MemoryHandler(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        ("context", ADDRESS),
        ("functions", ADDRESS * 4),
    )


def errors_interrupt() -> bool:
    """Whether `np.errstate` asks for more than a warning, which only NumPy itself can give."""
    return not {"ignore", "warn"}.issuperset(np.geterr().values())


def dispatcher(services: Services, scripts: Sequence[Script], miss: Callable[..., Any]) -> Callable[..., Any]:
    """A function that runs the first script to accept a call. `miss` gets the others, and any call made
    while `errors_interrupt`."""
    if not scripts:
        return miss
    table = (
        miss,
        tuple(scripts),
        layouts.error_state(),
        layouts.ERROR_STATE_NAME,
        contextvars.Context().run(layouts.error_state().get),
        *(s.words for s in scripts),
    )
    return _new_function(_method(services), table, None)


@functools.cache
def _method(services: Services) -> int:
    retain(
        method := _MethodDefinition(b"compiled", services.address("varjit_dispatch"), _FASTCALL_WITH_KEYWORDS)
    )
    return ctypes.addressof(method)


@functools.cache
def memory_handler(services: Services) -> object:
    """The capsule through which NumPy frees and resizes an array that owns one of our blocks."""
    names = ("allocate", "allocate_zeroed", "resize", "release")
    functions = tuple(services.address(f"varjit_data_{name}") for name in names)
    retain(kept := (_MemoryHandler(b"varjit", 1, None, functions), b"mem_handler"))
    return _new_capsule(ctypes.addressof(kept[0]), kept[1], None)
