"""Whether two arrays share memory. Two mappings of one file do, though they lie at different addresses."""

import mmap
import weakref
from typing import Any, NamedTuple

import numpy as np

_WORK = 1000
"""How many candidates NumPy may try for an overlap, which is a hard problem in general."""


class _Mapping(NamedTuple):
    file: tuple[str, str] | None
    """Its device and inode, or None for memory that no file backs."""
    origin: int
    """The address that the file's first byte has, or would have."""


_MAPPINGS: weakref.WeakKeyDictionary[mmap.mmap, _Mapping] = weakref.WeakKeyDictionary()


def are_disjoint(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two arrays are known to share no memory."""
    mine, theirs = _mapped_memory(first), _mapped_memory(second)
    if mine is not None and theirs is not None and mine is not theirs and first.size and second.size:
        try:
            (one, low, high), (other, start, stop) = _place(first, mine), _place(second, theirs)
        except OSError:
            return False
        return one is None or one != other or high <= start or stop <= low
    try:
        return not np.shares_memory(first, second, max_work=_WORK)  # type: ignore[arg-type, unused-ignore]
    except np.exceptions.TooHardError:
        return False


def _mapped_memory(holder: Any) -> mmap.mmap | None:
    while holder is not None and not isinstance(holder, mmap.mmap):
        holder = holder.obj if isinstance(holder, memoryview) else getattr(holder, "base", None)
    return holder


def _place(array: np.ndarray, memory: mmap.mmap) -> tuple[tuple[str, str] | None, int, int]:
    """The file of a mapped array, and the range of its bytes there."""
    low, high = np.lib.array_utils.byte_bounds(array)
    if memory not in _MAPPINGS:
        _MAPPINGS[memory] = _mapping_at(low)
    file, origin = _MAPPINGS[memory]
    return file, low - origin, high - origin


def _mapping_at(address: int) -> _Mapping:
    with open("/proc/self/maps", errors="replace") as lines:
        for span, _, offset, device, inode, *_ in map(str.split, lines):
            start, stop = (int(edge, 16) for edge in span.split("-"))
            if start <= address < stop:
                return _Mapping(None if inode == "0" else (device, inode), start - int(offset, 16))
    raise OSError("the system lists no mapping there")
