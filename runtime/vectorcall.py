"""Objects that can change how they are called, yet cost no more to call than a built-in function.

Python would call an object through its class's `__call__`, packing the arguments into a tuple on the way.
`fast_subclass` gives a class CPython's vectorcall protocol, which passes them as they lie. Until an
instance has been given a native function, its vectorcall pointer is null and CPython takes the usual way.
"""

import ctypes
import functools
import types
from collections.abc import Callable
from typing import Any

from varjit.runtime import c_api
from varjit.runtime.c_api import ADDRESS, OBJECT, retain
from varjit.runtime.memory import word_at
from varjit.runtime.native import python
from varjit.runtime.native.language import WORD
from varjit.runtime.services import Services

_INT = ctypes.c_int
_HAS_VECTORCALL, _BINDS_LIKE_A_FUNCTION = 1 << 11, 1 << 17
_MEMBERS_SLOT, _SIZE_MEMBER, _READ_ONLY = 72, 19, 1


class Redirected:
    __slots__ = ("__call__",)

    def redirect(self, services: Services, target: Callable[..., Any]) -> None:
        """Send calls to `target` from now on."""
        self.__call__ = target
        offset = getattr(type(self), "_vectorcall_offset", 0)
        is_native = isinstance(target, types.BuiltinFunctionType)
        if offset and is_native and word_at(id(self), python.CALL_TARGET) == id(target):
            ADDRESS.from_address(id(self) + offset).value = services.address("varjit_vectorcall")


class _MemberDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("kind", _INT),
        ("offset", ctypes.c_ssize_t),
        ("flags", _INT),
        ("help", ADDRESS),
    )


class _TypeSlot(ctypes.Structure):
    _fields_ = (("slot", _INT), ("value", ADDRESS))


class _TypeSpec(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        *((n, _INT) for n in ("size", "item", "flags")),
        ("slots", ADDRESS),
    )


@functools.cache
def fast_subclass(base: type[Redirected]) -> Any:
    """A final subclass. Found on a class, its instances are called as methods without their `__get__`."""
    members = (_MemberDefinition * 2)(
        _MemberDefinition(b"__vectorcalloffset__", _SIZE_MEMBER, base.__basicsize__, _READ_ONLY)
    )
    slots = (_TypeSlot * 2)(_TypeSlot(_MEMBERS_SLOT, ctypes.addressof(members)))
    name, flags = f"{base.__module__}.{base.__name__}".encode(), _HAS_VECTORCALL | _BINDS_LIKE_A_FUNCTION
    retain(spec := _TypeSpec(name, base.__basicsize__ + WORD, 0, flags, ctypes.addressof(slots)))
    make = c_api.function("PyType_FromSpecWithBases", OBJECT, ADDRESS, OBJECT)
    subclass = make(ctypes.addressof(spec), (base,))
    subclass._vectorcall_offset = base.__basicsize__
    return subclass
