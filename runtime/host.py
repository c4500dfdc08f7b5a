"""The Python side of host calls, and of failed checks."""

import ctypes
import traceback
from collections.abc import Sequence
from types import FunctionType, TracebackType
from typing import Any

import numpy as np

from varjit.graph import ops, sizes
from varjit.graph.core import OBJECT, Graph, Op, Source, Var
from varjit.runtime.arrays import address_of, python_function

_READ, _WRITE = 0x100, 0x200
_view = python_function("PyMemoryView_FromMemory", ctypes.py_object, *[ctypes.c_ssize_t] * 2, ctypes.c_int)
# Views of the whole address space, from its second word, make arrays over native memory cheaply.
_ORIGIN = 8
_BYTES = _view(_ORIGIN, 1 << 62, _READ)
_WORDS = _view(_ORIGIN, 1 << 62, _WRITE).cast("q")


def words_at(address: int, count: int) -> memoryview:
    start = (address - _ORIGIN) // 8
    return _WORDS[start : start + count]


def borrow(address: int, dtype: np.dtype[Any], shape: Sequence[int]) -> np.ndarray:
    """A read-only array over contiguous memory that the caller keeps alive."""
    return np.ndarray(shape, dtype, _BYTES, max(address - _ORIGIN, 0))


def object_at(handle: int) -> Any:
    """An object's handle is its address."""
    return ctypes.cast(handle, ctypes.py_object).value


def carried_objects(graph: Graph) -> frozenset[Var]:
    """The objects that may outlive the next run of the host call that made them."""
    blocks = (block for op in graph.body.walk() for block in op.blocks)
    return frozenset(var for block in blocks for var in block.results if var.dtype == OBJECT)


class Host:
    """Serves the host calls of one run, and keeps what they return alive while the program can use it."""

    def __init__(self, sites: Sequence[Op], carried: frozenset[Var]) -> None:
        self.sites, self.carried = sites, carried
        self.objects: dict[Var | int, Any] = {}
        self.lent: list[np.ndarray] = []

    def __call__(self, site: int, address: int) -> None:
        op = self.sites[site]
        assert isinstance(op.primitive, ops.HostCall)
        words = words_at(address, sum([1 + len(var.shape) for var in op.inputs + op.outputs]))
        inputs, start = [], 0
        for var in op.inputs:
            stop = start + 1 + len(var.shape)
            if var.dtype == OBJECT:
                inputs.append(object_at(words_at(words[start], 1)[0]))
            else:
                inputs.append(borrow(words[start], var.dtype, words[start + 1 : stop].tolist()))
            start = stop
        try:
            outputs = op.primitive.function(*inputs)
        except BaseException as error:
            # A debugger must not find borrowed arrays in the traceback once their memory is gone.
            inputs.clear()
            traceback.clear_frames(error.__traceback__)
            raise
        self.lent = [self._lend(op, var, value) for var, value in zip(op.outputs, outputs, strict=True)]
        for array in self.lent:
            for word in (address_of(array), *array.shape):
                words[start] = word
                start += 1

    def _lend(self, op: Op, var: Var, value: Any) -> np.ndarray:
        if var.dtype == OBJECT:
            self.objects[id(value) if var in self.carried else var] = value
            return np.array(id(value))
        array = np.asarray(value, order="C")
        if array.base is not None:  # It may be a view of an input, which the program is free to reuse.
            array = array.copy()
        extents = zip(var.shape, array.shape)
        fits = all(isinstance(want, sizes.Expression) or want == got for want, got in extents)
        if array.dtype != var.dtype or array.ndim != len(var.shape) or not fits:
            raise TypeError(f"{op.source}: a host call gave {array.dtype}{list(array.shape)}, expected {var}")
        return array


def at_line(error: BaseException, source: Source | None, name: str) -> BaseException:
    """The error, with a traceback that ends at the user's line."""
    if source is None:
        return error
    # A generator's frame has no caller to keep alive.
    code = _nowhere.__code__.replace(co_filename=source.file, co_name=name, co_firstlineno=source.line)
    frame = FunctionType(code, {})().gi_frame
    return error.with_traceback(TracebackType(None, frame, -1, source.line))


def _nowhere() -> Any:
    yield
