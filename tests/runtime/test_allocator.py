import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import varjit
from varjit.backend import services
from varjit.runtime import limits
from varjit.runtime.memory import word_at
from varjit.runtime.native import allocator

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


def narrowed(x):
    for _ in range(8):
        x = x[x > x.mean()]
    return x


def narrowed_until_short(x):
    while len(x) > 50:
        x = x[x > x.mean()]
    return x


def collected(x):
    found = []
    for value in x:
        if value > 0.9999:
            found.append(value)
    return np.array(found)


@pytest.mark.parametrize(
    "function",
    [
        narrowed,
        narrowed_until_short,
        collected,
        lambda x: x[x > 0.9999],
        lambda x: x[x > 2],
        lambda x: np.flatnonzero(x > 0.9999),
        lambda x: np.nonzero(x.reshape(-1, 10) > 0.9999)[1],
        lambda x: x.reshape(-1, 10)[x[::10] > 0.999].T,
        lambda x: (x * 2)[: int(x[0] * 50)].copy(),
        lambda x: (x * 2)[:20] + 0,
    ],
)
def test_a_result_holds_memory_in_proportion_to_its_size(function):
    x = np.random.default_rng(0).random(200_000)
    result = owner = varjit.jit(function, strict=True)(x)
    np.testing.assert_array_equal(result, function(x))
    while owner.base is not None:
        owner = owner.base
    is_ours = np._core.multiarray.get_handler_name(owner) == "varjit"
    held = word_at(owner.ctypes.data, allocator.CAPACITY) if is_ours else owner.nbytes
    assert held <= 4 * result.nbytes + 256
