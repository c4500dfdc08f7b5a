"""Runs a program for Python: the GIL, signals and host calls. It depends on no object's layout.

Python handles signals on its main thread alone, so only that thread's program, the foreground, can be
interrupted. A handler's or host call's exception stays set in the calling thread until the program ends.
"""

from __future__ import annotations

from varjit.runtime import abi
from varjit.runtime.native import libc, python
from varjit.runtime.native.language import (
    Pointer,
    at,
    atomic_load,
    atomic_store,
    call_program,
    call_script,
    stack,
    static,
)

POLL_NANOSECONDS = 100_000_000
"""Looking for signals takes the GIL, which a busy thread may keep for 5 ms."""

PYTHON, RUN_SCRIPT, SCRIPTS, LENT, HOLDER, HELD_AT, HOST_WORDS = range(7)
"""The record of a run that makes host calls: its `Host`; the function that runs a direct call's script, and a
script or null for each site; the last result; and the thread that has kept the GIL, with the time."""
UNSERVED, SERVED, SERVED_IN_LOOP, RAISED = range(4)

THREAD, FRAME, STOPPED, NEXT_POLL = range(4)
FOREGROUND = static(4)


def varjit_set_main_thread(thread: int) -> None:
    FOREGROUND[THREAD], FOREGROUND[FRAME] = thread, 0


def varjit_run(program: Pointer, frame: Pointer) -> int:
    """Run a program without the GIL."""
    in_foreground = libc.pthread_self() == FOREGROUND[THREAD]
    outer = FOREGROUND[FRAME]
    if in_foreground:
        FOREGROUND[FRAME], FOREGROUND[NEXT_POLL] = frame, 0
    frame[abi.THREAD_STATE] = python.PyEval_SaveThread()
    status = call_program(program, frame)
    if not (frame[abi.HOST] and frame[abi.HOST][HOLDER]):
        python.PyEval_RestoreThread(frame[abi.THREAD_STATE])
    if in_foreground:
        FOREGROUND[FRAME], FOREGROUND[STOPPED] = outer, False
    return status


def varjit_interrupted(frame: Pointer) -> int:
    if frame[abi.HOST] and frame[abi.HOST][HOLDER] == libc.pthread_self():
        release(frame[abi.HOST])
    if frame != FOREGROUND[FRAME]:
        return False
    varjit_poll_signals()
    return atomic_load(at(FOREGROUND, STOPPED))


def varjit_clock() -> int:
    """It ticks every few milliseconds."""
    time = stack(2)
    libc.clock_gettime(libc.CLOCK_MONOTONIC_COARSE, time)
    return time[0] * 1_000_000_000 + time[1]


def varjit_poll_signals() -> None:
    if libc.pthread_self() != FOREGROUND[THREAD] or not FOREGROUND[FRAME] or FOREGROUND[STOPPED]:
        return
    now, due = varjit_clock(), FOREGROUND[NEXT_POLL]
    if now < due:
        return
    FOREGROUND[NEXT_POLL] = now + POLL_NANOSECONDS
    if due:
        state = python.PyGILState_Ensure()
        if python.PyErr_Occurred() or python.PyErr_CheckSignals():
            atomic_store(at(FOREGROUND, STOPPED), True)
        python.PyGILState_Release(state)


def varjit_host_call(frame: Pointer, site: int, words: Pointer) -> int:
    """Run the site's script, or else call the frame's `Host` with the site and the address of the words.

    A frame with no thread state belongs to a program that kept the GIL. `PyGILState_Ensure` would spare
    that word, but it crashes in a daemon thread once the interpreter is gone. A loop of direct calls keeps
    the GIL until the clock ticks, as the interpreter does, since a busy thread would keep it for 5 ms.
    """
    host, outcome = frame[abi.HOST], UNSERVED
    if frame[abi.THREAD_STATE] and not host[HOLDER]:
        python.PyEval_RestoreThread(frame[abi.THREAD_STATE])
        host[HOLDER], host[HELD_AT] = libc.pthread_self(), varjit_clock()
    if python.PyErr_Occurred():
        outcome = RAISED
    elif host[SCRIPTS] and host[SCRIPTS][site]:
        outcome = call_script(host[RUN_SCRIPT], host[SCRIPTS][site], words, host)
    if outcome == UNSERVED:
        outcome = SERVED if varjit_call_with_words(host[PYTHON], site, words) else RAISED
    if host[HOLDER] and (outcome != SERVED_IN_LOOP or varjit_clock() != host[HELD_AT]):
        varjit_poll_signals()
        release(host)
    return outcome == RAISED


def release(host: Pointer) -> None:
    host[HOLDER] = 0
    python.PyEval_SaveThread()


def varjit_call_with_words(function: Pointer, first: int, second: int) -> int:
    """Call a Python function on two ints, and say whether it returned."""
    values, result = stack(2), 0
    values[0], values[1] = python.PyLong_FromLongLong(first), python.PyLong_FromLongLong(second)
    if values[0] and values[1]:
        result = python.PyObject_Vectorcall(function, values, 2, 0)
    python.Py_DecRef(values[0])
    python.Py_DecRef(values[1])
    python.Py_DecRef(result)
    return result != 0
