"""The allocator for exported libraries, which keep nothing between calls."""

from __future__ import annotations

from varjit.runtime.native import libc
from varjit.runtime.native.language import Pointer

ALIGNMENT, LARGEST = 64, 1 << 62


def varjit_allocate(size: int) -> Pointer:
    if size < 0 or size > LARGEST:
        return 0
    return libc.aligned_alloc(ALIGNMENT, (size + ALIGNMENT) & -ALIGNMENT)


def varjit_release(block: Pointer) -> None:
    libc.free(block)
