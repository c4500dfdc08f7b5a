"""Arrays placed against inaccessible pages, so that touching one byte outside them is a crash."""

import ctypes
import mmap

import numpy as np

_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def guarded(values, at_end=True):
    """A C-contiguous copy that ends just before such a page, or starts just after one."""
    values, page = np.asarray(values), mmap.PAGESIZE
    inner = values.nbytes + -values.nbytes % page
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    for offset in (0, page + inner):
        assert _protect(memory.ctypes.data + offset, page, 0) == 0
    array = np.ndarray(values.shape, values.dtype, memory, page + (inner - values.nbytes) * at_end)
    array[...] = values
    return array
