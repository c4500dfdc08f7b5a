"""The native hook that profiled code calls around each kernel, in the runtime's service language.

Each instant belongs to the innermost step that is running, so the steps' times add up to the whole.
A record is a header that points to a row for each step and to a log of events.
"""

from __future__ import annotations

from varjit.runtime.native import libc
from varjit.runtime.native.language import Pointer, at, stack, static

THREAD, CURRENT, LAST, EVENT_COUNT, STEPS, EVENTS, HEADER_WORDS = range(7)
NANOSECONDS, RUNS, PARENT, BEGAN, STEP_WORDS = range(5)
EVENT_WORDS = 3
"""An event is a step, when it began and when it ended."""
MAX_EVENTS = 100_000

ACTIVE = static(1)


def varjit_profile_into(record: Pointer) -> None:
    ACTIVE[0] = record
    if record:
        record[THREAD] = libc.pthread_self()


def varjit_profile(frame: Pointer, step: int, begins: int) -> None:
    record = ACTIVE[0]
    if not record or record[THREAD] != libc.pthread_self():
        return
    time = stack(2)
    libc.clock_gettime(libc.CLOCK_MONOTONIC, time)
    now = time[0] * 1_000_000_000 + time[1]
    running = at(record[STEPS], STEP_WORDS * record[CURRENT])
    running[NANOSECONDS] = running[NANOSECONDS] + now - record[LAST]
    record[LAST] = now
    own = at(record[STEPS], STEP_WORDS * step)
    if begins:
        own[PARENT], own[BEGAN], own[RUNS] = record[CURRENT], now, own[RUNS] + 1
        record[CURRENT] = step
        return
    record[CURRENT] = own[PARENT]
    if record[EVENT_COUNT] < MAX_EVENTS:
        event = at(record[EVENTS], EVENT_WORDS * record[EVENT_COUNT])
        event[0], event[1], event[2] = step, own[BEGAN], now
        record[EVENT_COUNT] = record[EVENT_COUNT] + 1
