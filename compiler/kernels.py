"""Divides a program into the kernels that reports name and the profiler times."""

from collections.abc import Iterator

from varjit.compiler.compilation import Kernel
from varjit.compiler.loops import costs, ir
from varjit.graph import ops, sizes
from varjit.graph.core import Op
from varjit.graph.sizes import Size

SEPARATE_WORK = 20_000
"""A serial loop of the user's is reported by its parts once one of them does this much work."""

_PLUMBING = (ops.Bind, ops.Cast, ops.Check, ops.Constant, ops.Index, ops.View)
_REDUCTIONS = {
    "add": "sum",
    "multiply": "prod",
    "maximum": "max",
    "minimum": "min",
    "logical_or": "any",
    "logical_and": "all",
}


def number_kernels(program: ir.Program) -> list[tuple[list[Op], Size, Size]]:
    """Mark each kernel's loop. Returns their ops, arithmetic and traffic, which later steps would blur."""
    measured = []
    for number, loop in enumerate(_kernel_loops(program.body)):
        loop.kernel = number
        inside = [inner for op in loop.ops for inner in op.walk()]
        measured.append((list(dict.fromkeys(inside)), _arithmetic(loop), _traffic(loop)))
    return measured


def describe_kernels(program: ir.Program, measured: list[tuple[list[Op], Size, Size]]) -> list[Kernel]:
    loops = {s.kernel: s for s in ir.walk(program.body) if isinstance(s, ir.For) and s.kernel is not None}
    kernels = []
    for number, (members, arithmetic, traffic) in enumerate(measured):
        inside = [s for s in ir.walk([loops[number]]) if isinstance(s, ir.For)]
        parallel = any(loop.threaded for loop in inside) or any(
            isinstance(op.primitive, ops.MatrixProduct) for op in members
        )
        kernels.append(_kernel(members, max(loop.lanes for loop in inside), parallel, arithmetic, traffic))
    computing = [op for op in program.graph.body.walk() if op.primitive.arithmetic(op) != 0]
    return kernels or ([_kernel(computing, 1, False, len(computing), 0)] if computing else [])


def _kernel(members: list[Op], lanes: int, parallel: bool, arithmetic: Size, traffic: Size) -> Kernel:
    telling = [op for op in members if not isinstance(op.primitive, _PLUMBING)]
    names = list(dict.fromkeys(map(_name, sorted(telling, key=lambda op: not op.blocks))))
    reads = any(var.shape for op in members for var in op.inputs)
    name = (
        ", ".join(names[:4]) + (", ..." if len(names) > 4 else "") if names else "copy" if reads else "fill"
    )
    sources = sorted({op.source for op in members if op.source})
    return Kernel(name, tuple(members), tuple(sources), lanes, parallel, arithmetic, traffic)


def _name(op: Op) -> str:
    if isinstance(op.primitive, ops.Reduce):
        return _REDUCTIONS.get(op.primitive.function, f"{op.primitive.function}.reduce")
    return op.name


def _kernel_loops(body: ir.Body) -> Iterator[ir.For]:
    for statement in body:
        if not isinstance(statement, ir.For):
            for inner in statement.bodies:
                yield from _kernel_loops(inner)
        elif statement.origin is ir.Origin.USER and statement.dependences.obstacle and _has_parts(statement):
            yield from _kernel_loops(statement.body)
        elif statement.ops and not isinstance(statement.ops[-1].primitive, ops.HostCall):
            yield statement


def _has_parts(loop: ir.For) -> bool:
    inner = (
        s
        for s in ir.walk(loop.body)
        if isinstance(s, ir.For) and not (s.origin is ir.Origin.USER and s.dependences.obstacle)
    )
    return any(costs.estimate(costs.work([part])) >= SEPARATE_WORK for part in inner)


def _total(loop: ir.For, counts: dict[ir.Statement, Size]) -> Size:
    def visit(body: ir.Body) -> Size:
        return sum(
            counts.get(s, 0)
            + sum(map(visit, s.bodies)) * (costs.iterations(s, body) if isinstance(s, ir.For) else 1)
            for s in body
        )

    return visit([loop])


def _known_at_entry(size: Size, loop: ir.For) -> Size:
    for symbol in reversed(ir.defined_symbols([loop])):
        size = sizes.substitute(size, {symbol: costs.typical(symbol)})
    return size


def _arithmetic(loop: ir.For) -> Size:
    counts: dict[ir.Statement, Size] = {}
    for statement in ir.walk(loop.body):
        if isinstance(statement, ir.Product):
            counts[statement] = 2 * statement.indices[0]
        elif isinstance(statement, ir.Apply) or (isinstance(statement, ir.Store) and statement.combine):
            counts[statement] = 1
    return _known_at_entry(_total(loop, counts), loop)


def _traffic(loop: ir.For) -> Size:
    """Each buffer counts once for reading and once for writing, but no more than the accesses to it."""
    private = {s.buffers[0] for s in ir.walk(loop.body) if isinstance(s, ir.Allocate)}
    uses: dict[tuple[ir.Buffer, bool], dict[ir.Statement, Size]] = {}
    for access in ir.walk(loop.body):
        if isinstance(access, ir.Access) and access.buffer.shape and access.buffer not in private:
            uses.setdefault((access.buffer, access.writes), {})[access] = (
                access.buffer.size if isinstance(access, ir.Address) else 1
            )
    touched = ((buffer, _known_at_entry(_total(loop, counts), loop)) for (buffer, _), counts in uses.items())
    return sum(
        min(buffer.size, count, key=costs.estimate) * buffer.dtype.itemsize for buffer, count in touched
    )
