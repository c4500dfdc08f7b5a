"""Arrays over raw memory, made through NumPy's C API because Python offers no way to choose `.base`."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy._core import _multiarray_umath

WRITEABLE = 0x400

_API_SLOTS = {
    "PyArray_Type": 2,
    "PyArray_Scalar": 60,
    "PyArray_NewFromDescr": 94,
    "PyArray_EquivTypes": 182,
    "PyArray_SetBaseObject": 282,
    "_PyDataType_GetArrFuncs": 365,
}
"""Positions in NumPy's table of C functions, which never change."""

_OBJECT, _ADDRESS = ctypes.py_object, ctypes.c_void_p


def python_function(name: str, result: Any, *parameters: Any) -> Callable[..., Any]:
    """A function of CPython's or NumPy's C API, with a prototype that nobody else shares."""
    return ctypes.PYFUNCTYPE(result, *parameters)(api_address(name))


def api_address(name: str) -> int:
    if name in _API_SLOTS:
        return _numpy_table()[_API_SLOTS[name]]
    return ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, name))


@functools.cache
def _numpy_table() -> Any:
    unwrap = python_function("PyCapsule_GetPointer", ctypes.POINTER(_ADDRESS), _OBJECT, ctypes.c_char_p)
    return unwrap(_multiarray_umath._ARRAY_API, None)


retain = python_function("Py_IncRef", None, _OBJECT)
_set_base = python_function("PyArray_SetBaseObject", ctypes.c_int, _OBJECT, _OBJECT)
_new_array = python_function(
    "PyArray_NewFromDescr", _OBJECT, _OBJECT, _OBJECT, ctypes.c_int, *[_ADDRESS] * 3, ctypes.c_int, _ADDRESS
)


def address_of(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


def array_at(
    address: int | None,
    dtype: np.dtype[Any],
    shape: Sequence[int],
    strides: Sequence[int] | None = None,
    writeable: bool = False,
) -> np.ndarray:
    """An array over memory that the caller keeps alive, or with no address, over memory of its own."""
    words = ctypes.c_int64 * len(shape)
    retain(dtype)  # NumPy steals this reference.
    flags = WRITEABLE if writeable and address else 0
    steps = None if strides is None else words(*strides)
    return _new_array(np.ndarray, dtype, len(shape), words(*shape), steps, address, flags, None)


def strided_view(
    base: np.ndarray, shape: Sequence[int], strides: Sequence[int], offset: int, writeable: bool
) -> np.ndarray:
    view = array_at(address_of(base) + offset, base.dtype, shape, strides, writeable and base.flags.writeable)
    retain(base)  # And this one.
    _set_base(view, base)
    return view
