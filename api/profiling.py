"""`f.profile(*args)`: one call, timed kernel by kernel.

The program is compiled again with hooks, so ordinary calls carry none. Steps are numbered: the kernels,
then the host calls, then the code between them.
"""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import json
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from varjit import backend, stopwatch, text
from varjit.compiler.llvm.emit import emit_object
from varjit.compiler.llvm.target import Target
from varjit.errors import CompileError
from varjit.graph import ops, sizes
from varjit.graph.builder import Builder
from varjit.graph.core import Op, Primitive, Source, Var
from varjit.graph.rewriter import Rewriter
from varjit.graph.sizes import Size, Symbol
from varjit.graphs import compile_or_refuse, trace_or_refuse
from varjit.runtime.guards import bind
from varjit.runtime.loader import Image
from varjit.runtime.native.translator import translate
from varjit.runtime.program import Rerun
from varjit.runtime.templates import Assembler

if TYPE_CHECKING:
    from varjit.jit import Jitted

_recording = threading.RLock()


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
            times = [f"{step.seconds / self.seconds:.0%}", text.seconds(step.seconds), str(step.runs)]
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


def _call_hook(name: str, *words: int) -> None:
    ctypes.PYFUNCTYPE(None, *[ctypes.c_int64] * len(words))(_hook().symbols[name])(*words)


class _HostTimer(Rewriter):
    """Copies a graph, making each host call report to the hook as step `first` plus its position."""

    def __init__(self, builder: Builder, first: int) -> None:
        super().__init__(builder)
        self.first = first
        self.calls: list[Op] = []

    def rewrite(self, op: Op, primitive: Primitive, inputs: list[Var]) -> Sequence[Var]:
        if isinstance(primitive, ops.HostCall):
            timed = functools.partial(self._timed, self.first + len(self.calls), primitive.function)
            primitive = dataclasses.replace(primitive, function=timed)
            self.calls.append(op)
        return super().rewrite(op, primitive, inputs)

    @staticmethod
    def _timed(step: int, function: Callable[..., Sequence[Any]], *inputs: Any) -> Sequence[Any]:
        _call_hook("varjit_profile", 0, step, True)
        try:
            return function(*inputs)
        finally:
            _call_hook("varjit_profile", 0, step, False)


def _record(steps: int, run: Callable[[], Any]) -> tuple[Any, np.ndarray, np.ndarray]:
    """What `run` gives, the stopwatch's row for each step, and its events, timed from the start."""
    rows = np.zeros((steps, stopwatch.STEP_WORDS), np.int64)
    events = np.zeros((stopwatch.MAX_EVENTS, stopwatch.EVENT_WORDS), np.int64)
    header = np.zeros(stopwatch.HEADER_WORDS, np.int64)
    header[[stopwatch.STEPS, stopwatch.EVENTS]] = rows.ctypes.data, events.ctypes.data
    with _recording:
        _call_hook("varjit_profile_into", header.ctypes.data)
        try:
            start = header[stopwatch.LAST] = time.monotonic_ns()
            header[stopwatch.CURRENT] = steps - 1
            _call_hook("varjit_profile", 0, steps - 1, True)
            result = run()
            _call_hook("varjit_profile", 0, steps - 1, False)
        finally:
            _call_hook("varjit_profile_into", 0)
    return result, rows, events[: header[stopwatch.EVENT_COUNT]] - [0, start, start]


def _typical(size: Size, symbols: Mapping[Symbol, int]) -> int | None:
    """A size for one call, with each loop index in the middle of its range."""
    while not isinstance(size := sizes.substitute(size, symbols), int):
        latest = max(size.symbols, key=lambda symbol: symbol.key)
        if latest.lower is None or latest.upper is None:
            return None
        size = sizes.substitute(size, {latest: (latest.lower + latest.upper) // 2})
    return size


def profile(jitted: Jitted, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Profile:
    trace = trace_or_refuse(jitted, args, kwargs)
    binding = bind(trace, args, kwargs)
    if binding is None:
        raise TypeError("profile runs the function, so it needs real arguments and not Specs")
    compilation = compile_or_refuse(trace.graph, fastmath=jitted.fastmath, profile=True)
    timer = _HostTimer(Builder(trace.graph.name), len(compilation.kernels))
    hook = {"varjit_profile": _hook().symbols["varjit_profile"]}
    program = backend.link(timer.copy_graph(trace.graph), compilation.object_code, hook)
    run = functools.partial(program.run_bound, binding.arguments, binding.symbols)
    assembler = Assembler(trace, binding)
    try:
        if not timer.calls and not trace.graph.written:
            run()  # Nobody can observe this run, and it warms the threads and the buffers.
        results, rows, events = _record(timer.first + len(timer.calls) + 1, run)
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
    for op in timer.calls:
        steps.append(step(len(steps), f"host call: {op.parameters['label']}", [op.source]))
    steps.append(step(len(steps), "between kernels", []))
    return Profile(
        trace.graph.name,
        sum(step.seconds for step in steps),
        sorted((step for step in steps if step.runs), key=lambda step: -step.seconds),
        assembler.finish(results),
        [(steps[number], begin, end) for number, begin, end in events.tolist()],
    )
