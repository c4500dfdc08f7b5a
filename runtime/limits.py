"""How many threads and how much idle memory this process should use."""

import contextlib
import math
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

MAX_IDLE_BYTES = 1 << 30
IDLE_SHARE = 16
"""Freed blocks kept for reuse take at most this fraction of the memory that the process may use."""

_SHARED_LIMITS = ("OMP_NUM_THREADS", "OMP_THREAD_LIMIT")
"""Set by joblib, Dask, Ray and batch schedulers for their workers."""
_CONTROL_GROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def default_threads() -> int:
    if chosen := _count("VARJIT_NUM_THREADS"):
        return chosen
    if setting := os.environ.get("VARJIT_NUM_THREADS"):
        warnings.warn(f"ignoring VARJIT_NUM_THREADS={setting!r}: expected a positive integer", stacklevel=2)
    quotas = [*_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    shares = [math.ceil(quota / period) for quota, period in quotas]
    return min([len(os.sched_getaffinity(0)), *shares, *filter(None, map(_count, _SHARED_LIMITS))])


def idle_bytes() -> int:
    limits = [*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    memory = min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *(limit for (limit,) in limits)])
    return min(MAX_IDLE_BYTES, memory // IDLE_SHARE)


def _count(variable: str) -> int:
    """A variable's number, or 0. OpenMP allows a list, whose first item is the outermost level."""
    text = os.environ.get(variable, "").partition(",")[0].strip()
    return int(text) if text.isdecimal() else 0


def _limits(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in these files, for each control group around the process that sets a limit.

    Version 2 of control groups has one tree for all controllers, listed under the empty name.
    """
    for line in _read(_MEMBERSHIP).splitlines():
        _, controllers, group = line.split(":", 2)
        if controller in controllers.split(","):
            inner = Path(group.lstrip("/"))
            for folder in (inner, *inner.parents):
                words = " ".join(
                    _read(_CONTROL_GROUPS / controller / folder / name) for name in files
                ).split()
                if words and all(word.isdecimal() for word in words):
                    yield [int(word) for word in words]


def _read(path: Path) -> str:
    with contextlib.suppress(OSError):
        return path.read_text()
    return ""
