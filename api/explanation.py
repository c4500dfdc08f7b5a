"""`f.explain(*args)`: what a call would compile to, found without running it."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from varjit import backend, text
from varjit.errors import CompileError
from varjit.graph import ops, sizes
from varjit.graph.core import Graph, Op, Source
from varjit.graph.sizes import Size, Symbol
from varjit.runtime.guards import bind
from varjit.specialisations import Specialisations, require_native_platform

if TYPE_CHECKING:
    from varjit.compiler.compilation import Compilation, Kernel

_ROUTINES = (ops.MatrixProduct, ops.NativeLoop, ops.Select, ops.Sort)


class HostCall(NamedTuple):
    name: str
    source: Source | None


class Note(NamedTuple):
    source: Source | None
    text: str


def host_calls(graph: Graph) -> list[HostCall]:
    """Those of a call that succeeds."""
    return [
        HostCall(op.primitive.label, op.source)
        for op in graph.body.walk()
        if isinstance(op.primitive, ops.HostCall) and not op.primitive.before_error
    ]


def moves_no_data(op: Op) -> bool:
    """Whether an op only names values, so that a reader need not see it."""
    names = isinstance(op.primitive, (ops.Constant, ops.Index, ops.Empty, ops.Bind))
    return names or (isinstance(op.primitive, ops.View) and len(op.inputs) == 1)


def execution(kernel: Kernel) -> str:
    calls = any(isinstance(op.primitive, _ROUTINES) for op in kernel.ops)
    width = f"{kernel.lanes} lanes" if kernel.lanes > 1 else "library routine" if calls else "scalar"
    return f"{width}, {'threaded' if kernel.parallel else 'one thread'}"


def largest(size: Size, symbols: Mapping[Symbol, int]) -> Size:
    """A size for one call, with symbols that only the run decides at their upper bounds."""
    size = sizes.substitute(size, symbols)
    while bounds := {s: s.upper for s in sizes.symbols_of([size]) if s.upper is not None}:
        size = sizes.substitute(sizes.substitute(size, bounds), symbols)
    return size


@dataclass(frozen=True, repr=False)
class Explanation:
    """Print it for a report. If the call would run in Python, `reason` says why and the rest is empty."""

    name: str
    reason: str | None = None
    kernels: Sequence[Kernel] = ()
    host_calls: Sequence[HostCall] = ()
    temporary_bytes: Size = 0
    notes: Sequence[Note] = ()
    recompilations: Sequence[str] = ()
    stage_seconds: Mapping[str, float] = field(default_factory=dict)
    _compilation: Compilation | None = None

    @property
    def compiled(self) -> bool:
        return self.reason is None

    @property
    def _code(self) -> Compilation:
        if self._compilation is None:
            raise CompileError(f"{self.name} has no compiled code: {self.reason}")
        return self._compilation

    @property
    def graph(self) -> Graph:
        """The optimised graph, which the kernels' ops belong to."""
        return self._code.graph

    @property
    def loop_ir(self) -> str:
        return self._code.loop_ir

    @property
    def llvm_ir(self) -> str:
        return self._code.llvm_ir

    @property
    def assembly(self) -> str:
        return self._code.assembly()

    def _sections(self) -> Iterator[list[str]]:
        if not self.compiled:
            yield [f"{self.name}: runs in Python", f"  {self.reason}"]
        else:
            held = self.temporary_bytes
            amount = text.byte_count(held) if isinstance(held, int) else f"{held} bytes"
            counts = (
                f"{text.count(len(self.kernels), 'kernel')}, {text.count(len(self.host_calls), 'host call')}"
            )
            yield [f"{self.name}: compiled to {counts}, {amount if held != 0 else 'no'} temporaries"]
        for number, kernel in enumerate(self.kernels):
            lines = [f"  {text.quote(source)}" for source in text.distinct(kernel.sources)]
            yield [f"kernel {number}: {kernel.name} ({execution(kernel)})", *lines]
        for name, source in dict.fromkeys(self.host_calls):
            yield [f"host call: {name} runs in Python", *([f"  {text.quote(source)}"] if source else [])]
        if self.notes:
            yield ["notes:", *(f"  {f'{text.place(s)}  ' if s else ''}{note}" for s, note in self.notes)]
        if self.recompilations:
            yield ["traced again because:", *(f"  {reason}" for reason in self.recompilations)]
        if self.stage_seconds:
            stages = ", ".join(f"{name} {text.seconds(taken)}" for name, taken in self.stage_seconds.items())
            yield [f"compile time: {stages}"]

    def __repr__(self) -> str:
        return "\n\n".join("\n".join(section) for section in self._sections())


def explain(subject: Specialisations, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Explanation:
    name = text.name_of(subject.original.function)
    recompilations = list(subject.history.reasons)
    try:
        require_native_platform()
        start = time.perf_counter()
        trace = subject.trace(args, kwargs)
        tracing = time.perf_counter() - start
        compilation = backend.compilation_of(trace.graph, subject.fastmath)
    except CompileError as error:
        return Explanation(name, str(error), recompilations=recompilations)
    binding = bind(trace, args, kwargs)
    notes = [*trace.graph.remarks, *((note.source, note.text) for note in compilation.notes)]
    held = compilation.temporary_bytes
    return Explanation(
        name,
        None,
        compilation.kernels,
        host_calls(compilation.graph),
        largest(held, binding.symbols) if binding else held,
        [Note(*note) for note in dict.fromkeys(notes)],
        recompilations,
        {"trace": tracing, **compilation.stage_seconds},
        compilation,
    )
