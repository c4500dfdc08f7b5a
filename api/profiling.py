"""`f.profile(*args)`: one call, timed kernel by kernel.

The program is compiled again with hooks, so ordinary calls carry none. Steps are numbered: the kernels,
then the checks and host calls, then the code between them.
"""

from __future__ import annotations

import copy
import ctypes
import functools
import json
import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from varjit import backend, text
from varjit.compiler.llvm.emit import emit_object
from varjit.compiler.llvm.target import Target
from varjit.errors import CompileError
from varjit.explanation import host_calls
from varjit.graph import sizes
from varjit.graph.core import Source
from varjit.graph.sizes import Size, Symbol
from varjit.runtime.dispatch import errors_interrupt
from varjit.runtime.guards import Binding, bind
from varjit.runtime.loader import Image
from varjit.runtime.native import stopwatch
from varjit.runtime.native.translator import translate
from varjit.runtime.program import Program, Rerun
from varjit.runtime.templates import Assembler
from varjit.specialisations import Specialisations, require_native_platform

_recording = threading.Lock()


@dataclass(frozen=True)
class Step:
    """A kernel or host call over all its runs. The counts are None where they depend on the data."""

    name: str
    sources: tuple[Source, ...]
    runs: int
    seconds: float
    bytes: int | None = None
    operations: int | None = None


@dataclass(frozen=True, repr=False)
class Profile:
    """Print it for a report. `steps` come slowest first, and `result` is what the call returned."""

    name: str
    seconds: float
    steps: Sequence[Step]
    result: Any
    _events: Sequence[tuple[Step, int, int]]

    def __repr__(self) -> str:
        def rate(amount: int | None, step: Step) -> str:
            return f"{amount / step.seconds / 1e9:.1f}" if amount and step.seconds else ""

        rows = [["share", "time", "runs", "GB/s", "GFLOP/s", ""]]
        for step in self.steps:
            times = [f"{step.seconds / (self.seconds or 1):.0%}", text.seconds(step.seconds), str(step.runs)]
            rows.append([*times, rate(step.bytes, step), rate(step.operations, step), step.name])
            rows += [[*[""] * 5, f"  {text.quote(source)}"] for source in step.sources]
        return f"{self.name}: {text.seconds(self.seconds)}\n{text.table(rows, left=(5,))}"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the first 100,000 runs in the Trace Event format, which Perfetto opens."""

        def event(step: Step, begin: int, end: int) -> dict[str, Any]:
            times = {"ts": begin / 1e3, "dur": (end - begin) / 1e3}
            lines = {"lines": "\n".join(map(text.quote, step.sources))}
            return {"name": step.name, "ph": "X", "pid": 1, "tid": 1, **times, "args": lines}

        title = {"name": "process_name", "ph": "M", "pid": 1, "args": {"name": self.name}}
        Path(path).write_text(json.dumps({"traceEvents": [title, *(event(*run) for run in self._events)]}))


@functools.cache
def _hook() -> Image:
    with backend.compiling:
        code = emit_object(translate([stopwatch], Target.host().triple), Target.host())
    return backend.services.load(code)


def _record(program: Program, binding: Binding, kernels: int) -> tuple[list[Any], np.ndarray, np.ndarray]:
    """The program's results, the stopwatch's row for each step, and its events, timed from the start."""
    steps = kernels + len(program.sites) + 1
    rows = np.zeros((steps, stopwatch.STEP_WORDS), np.int64)
    events = np.zeros((stopwatch.MAX_EVENTS, stopwatch.EVENT_WORDS), np.int64)
    header = np.zeros(stopwatch.HEADER_WORDS, np.int64)
    header[[stopwatch.STEPS, stopwatch.EVENTS]] = rows.ctypes.data, events.ctypes.data
    header[[stopwatch.PROGRAM, stopwatch.FIRST_SITE, stopwatch.CURRENT]] = program.entry, kernels, steps - 1
    timed = copy.copy(program)
    timed.entry = _hook().symbols["varjit_profiled_program"]
    if not _recording.acquire(blocking=False):
        raise RuntimeError("another call is being profiled")
    try:
        ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(_hook().symbols["varjit_profile_into"])(header.ctypes.data)
        results = timed.run_bound(binding.arguments, binding.symbols)
    finally:
        _recording.release()
    start = rows[-1, stopwatch.BEGAN]
    return results, rows, events[: header[stopwatch.EVENT_COUNT]] - [0, start, start]


def _typical(size: Size, symbols: Mapping[Symbol, int]) -> int | None:
    """A size for one call, with each loop index in the middle of its range."""
    while not isinstance(size := sizes.substitute(size, symbols), int):
        latest = max(size.symbols, key=lambda symbol: symbol.key)
        if latest.lower is None or latest.upper is None:
            return None
        size = sizes.substitute(size, {latest: (latest.lower + latest.upper) // 2})
    return size


def profile(subject: Specialisations, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Profile:
    require_native_platform()
    if errors_interrupt():
        raise CompileError("under this np.errstate the call runs in Python", "profile it outside")
    trace = subject.trace(args, kwargs)
    binding = bind(trace, args, kwargs)
    if binding is None:
        raise TypeError("profile runs the function, so it needs real arguments and not Specs")
    compilation = backend.compilation_of(trace.graph, subject.fastmath, profile=True)
    own = _hook().symbols
    hooks = {"varjit_profile": own["varjit_profile"], "varjit_host_call": own["varjit_profiled_host_call"]}
    program = backend.link(trace.graph, compilation.object_code, hooks)
    run = functools.partial(_record, program, binding, len(compilation.kernels))
    assembler = Assembler(trace, binding)
    try:
        if not host_calls(trace.graph) and not trace.graph.written:
            run()  # Nobody can observe this run, and it warms the threads and the buffers.
        results, rows, events = run()
    except Rerun as rerun:
        raise CompileError(f"this call has to run in Python: {rerun.error}") from None

    def step(number: int, name: str, sources: Sequence[Source | None], *amounts: Size) -> Step:
        runs, seconds = int(rows[number, stopwatch.RUNS]), int(rows[number, stopwatch.NANOSECONDS]) / 1e9
        totals = [each and each * runs for each in (_typical(size, binding.symbols) for size in amounts)]
        return Step(name, tuple(text.distinct(sources)), runs, seconds, *totals)

    steps = [
        step(number, f"kernel {number}: {kernel.name}", kernel.sources, kernel.traffic, kernel.arithmetic)
        for number, kernel in enumerate(compilation.kernels)
    ]
    for op in program.sites:
        steps.append(step(len(steps), f"host call: {op.parameters.get('label')}", [op.source]))
    steps.append(step(len(steps), "between kernels", []))
    return Profile(
        trace.graph.name,
        sum(step.seconds for step in steps),
        sorted((step for step in steps if step.runs), key=lambda step: -step.seconds),
        assembler.finish(results),
        [(steps[number], begin, end) for number, begin, end in events.tolist()],
    )
