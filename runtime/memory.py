"""Raw memory as Python sees it: words, arrays and objects at addresses that the caller keeps alive."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from varjit.runtime import c_api
from varjit.runtime.c_api import ADDRESS, OBJECT, retain
from varjit.runtime.native import python
from varjit.runtime.native.language import WORD

_READ, _WRITE = 0x100, 0x200
_view = c_api.function("PyMemoryView_FromMemory", OBJECT, *[ctypes.c_ssize_t] * 2, ctypes.c_int)
_set_base = c_api.function("PyArray_SetBaseObject", ctypes.c_int, OBJECT, OBJECT)
_new_array = c_api.function(
    "PyArray_NewFromDescr", OBJECT, OBJECT, OBJECT, ctypes.c_int, *[ADDRESS] * 3, ctypes.c_int, ADDRESS
)

# Views of the whole address space, from its second word, are much quicker to index than ctypes is to call.
_BYTES = _view(WORD, 1 << 62, _READ)
_WORDS = _view(WORD, 1 << 62, _WRITE).cast("q")


def word_at(address: int, position: int = 0) -> int:
    return _WORDS[address // WORD - 1 + position]


def words_at(address: int, count: int) -> memoryview:
    start = address // WORD - 1
    return _WORDS[start : start + count]


def object_at(address: int) -> Any:
    """The object whose handle, which is its address, lies here."""
    return OBJECT.from_address(address).value


def array_at(address: int, dtype: np.dtype[Any], shape: Sequence[int]) -> np.ndarray:
    """It is contiguous and read-only."""
    return np.ndarray(shape, dtype, _BYTES, max(address - WORD, 0))


def address_of(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


def strided_view(
    base: np.ndarray, shape: Sequence[int], strides: Sequence[int], offset: int, writeable: bool
) -> np.ndarray:
    """Made in C, because Python offers no way to choose a view's `.base`."""
    words = ctypes.c_int64 * len(shape)
    flags = python.WRITEABLE if writeable and base.flags.writeable else 0
    data = address_of(base) + offset
    retain(base.dtype)  # NumPy steals both references.
    view = _new_array(np.ndarray, base.dtype, len(shape), words(*shape), words(*strides), data, flags, None)
    retain(base)
    _set_base(view, base)
    return view
