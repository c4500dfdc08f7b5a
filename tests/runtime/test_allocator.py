import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from varjit.backend import services
from varjit.runtime import limits

MEGABYTE = 1 << 20


def allocate(size):
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(services.address("varjit_allocate"))(size)


def release(block):
    ctypes.CFUNCTYPE(None, ctypes.c_int64)(services.address("varjit_release"))(block)


def kept():
    return services.call("varjit_kept_bytes")


@pytest.fixture(autouse=True)
def ten_megabytes_and_nothing_kept():
    services.call("varjit_keep_at_most", 0)
    services.call("varjit_keep_at_most", 10 * MEGABYTE)
    yield
    services.call("varjit_keep_at_most", limits.idle_bytes())


@pytest.mark.parametrize("size", [0, 1, 63, 4096, MEGABYTE + 1, 11 * MEGABYTE])
def test_blocks_are_aligned_and_whole(size):
    block = allocate(size)
    assert block and block % 64 == 0
    ctypes.memset(block, 255, size)
    release(block)


def test_an_impossible_size_gives_null_which_can_be_released():
    assert [allocate(size) for size in (-1, 1 << 55, (1 << 63) - 1)] == [0, 0, 0]
    release(0)


def test_a_freed_block_serves_a_like_size_but_not_a_much_smaller_one():
    release(block := allocate(4 * MEGABYTE))
    small, like = allocate(MEGABYTE), allocate(3 * MEGABYTE)
    assert like == block != small and kept() == 0
    release(small), release(like)


def test_kept_memory_is_bounded_in_bytes_and_blocks():
    for size, count, expected in [(3 * MEGABYTE, 9, 9 * MEGABYTE), (MEGABYTE // 16, 200, 4 * MEGABYTE)]:
        for block in [allocate(size) for _ in range(count)]:
            release(block)
        assert kept() == expected


def test_growing_requests_do_not_pile_up():
    for megabytes in (1, 2, 3, 4):
        release(allocate(megabytes * MEGABYTE))
    assert kept() == 4 * MEGABYTE


def test_threads_never_share_a_block():
    def churn(mark):
        for size in np.random.default_rng(mark).integers(1, 300_000, 300).tolist():
            ctypes.memset(block := allocate(size), mark, size)
            assert ctypes.string_at(block, size) == bytes([mark]) * size
            release(block)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(churn, range(4)))
