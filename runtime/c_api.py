"""CPython's and NumPy's C functions, by name: as addresses for native code, and as callables for Python."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from numpy._core import _multiarray_umath

ADDRESS, OBJECT = ctypes.c_void_p, ctypes.py_object

_NUMPY_SLOTS = {
    "PyArray_Type": 2,
    "PyArray_Scalar": 60,
    "PyArray_NewFromDescr": 94,
    "PyArray_EquivTypes": 182,
    "PyArray_SetBaseObject": 282,
    "_PyDataType_GetArrFuncs": 365,
}
"""Positions in NumPy's table of C functions, which never change."""


def address(name: str) -> int:
    if name in _NUMPY_SLOTS:
        return _numpy_table()[_NUMPY_SLOTS[name]]
    return ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, name))


def function(name: str, result: Any, *parameters: Any) -> Callable[..., Any]:
    """Its prototype is its own, where `ctypes.pythonapi` shares one with every other library."""
    return ctypes.PYFUNCTYPE(result, *parameters)(address(name))


@functools.cache
def _numpy_table() -> Any:
    return ctypes.cast(capsule_pointer(_multiarray_umath._ARRAY_API, None), ctypes.POINTER(ADDRESS))


capsule_pointer = function("PyCapsule_GetPointer", ADDRESS, OBJECT, ctypes.c_char_p)
retain = function("Py_IncRef", None, OBJECT)
"""Take a reference, for C to steal or to keep the object alive for good."""
