"""The form of lists whose length is not known, which keep their items in buffers.

Each var of an item has a buffer with one row for each item, and some spare rows. Appending stores a row,
and more than doubles the buffers if they are not known to have room.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from varjit.graph import ops
from varjit.graph.core import BOOL, INDEX, OBJECT, Var
from varjit.graph.index_map import IndexMap, axes
from varjit.graph.sizes import Size, Symbol
from varjit.tracer.context import current
from varjit.tracer.errors import NeedsHeap, Unsupported
from varjit.tracer.facts import Condition
from varjit.tracer.objects import Run, length_of, references
from varjit.tracer.regions.forms import Form, Packing, Slot, Unpacking, emit_if, slots_of
from varjit.tracer.values import Array

_LEAST_GROWTH = 8


@dataclass(frozen=True)
class ListForm(Form):
    """Lists that begin with `first`. Given `repeated`, `length` of those follow, in `capacity` rows.

    Either size is None if it differs from list to list.
    """

    first: tuple[Form, ...]
    repeated: Form | None = None
    capacity: Size | None = None
    length: Size | None = None

    def slots(self) -> list[Slot]:
        if self.repeated is None:
            return slots_of(self.first)
        buffers = [Slot(slot.dtype, (self.capacity, *slot.extents)) for slot in self.repeated.slots()]
        return [*slots_of(self.first), Slot(INDEX), *buffers]

    def pack(self, value: list[Any], packing: Packing) -> None:
        for form, item in zip(self.first, value):
            packing.add(form, item)
        if self.repeated is None:
            return
        rest, start = value[len(self.first) :], len(packing.vars) + 1
        rows, total = Rows(self.repeated, packing), length_of(rest)
        run = rest[0] if rest and isinstance(rest[0], Run) and rest[0].form == self.repeated else None
        if run is not None and self.capacity in (None, capacity_of(run)):
            rows.take_over(rest.pop(0))
            if self.capacity is None and rest:
                rows.make_room(total)
        else:
            rows.allocate(total if self.capacity is None else self.capacity)
        for item in rest:
            rows.extend(item) if isinstance(item, Run) else rows.append(item)
        packing.sources += [(start + column, storage) for column, storage in rows.sources]
        packing.vars += [current().index(total), *rows.buffers]

    def unpack(self, unpacking: Unpacking) -> Any:
        items = [form.unpack(unpacking) for form in self.first]
        if self.repeated is None:
            return items
        counted = unpacking.take()
        run = Run(self.repeated, [unpacking.take_storage() for _ in self.repeated.slots()], 0, unpacking.site)
        run.length = (
            current().bind(counted, 0, capacity_of(run), "length") if self.length is None else self.length
        )
        return [*items, run]


def capacity_of(run: Run[Form]) -> Size | None:
    return run.buffers[0].var.shape[0] if run.buffers else None


def row_map(buffer: Var, position: Size) -> IndexMap:
    """The map to one row of a buffer."""
    return IndexMap(buffer.shape[1:], (position, *axes(buffer.shape[1:])))


def rows_of(run: Run[Form], position: Size) -> list[Var]:
    return [current().builder.view(buffer.var, row_map(buffer.var, position)) for buffer in run.buffers]


class Rows:
    """Buffers being filled with items of one form. `sources` pairs a column with a storage put in it."""

    def __init__(self, form: Form, packing: Packing) -> None:
        self.form, self.joiner, self.slots = form, packing.joiner, form.slots()
        self.buffers: list[Var] = []
        self.length: Size = 0
        self.sources: list[Any] = []
        if any(slot.dtype == OBJECT for slot in self.slots):
            raise Unsupported("a list grows in a loop by objects")
        if any(slot.is_address or None in slot.extents for slot in self.slots):
            raise NeedsHeap("a list grows in a loop by lists, text or arrays of differing shapes")

    def allocate(self, capacity: Size) -> None:
        shapes: Any = [(capacity, *slot.extents) for slot in self.slots]
        self.buffers = [
            current().builder.apply(ops.Empty(s.dtype, shape)) for s, shape in zip(self.slots, shapes)
        ]

    def take_over(self, run: Run[Form]) -> None:
        self.buffers, self.length = [storage.var for storage in run.buffers], run.length
        self.sources += enumerate(run.buffers)

    def make_room(self, needed: Size) -> None:
        context = current()

        def grown(buffer: Var) -> Var:
            builder, (capacity, *shape) = context.builder, buffer.shape
            if context.facts.proves(capacity - needed):
                return buffer
            enough, short = builder.new_block(), builder.new_block()
            with builder.inside(short):
                extra = builder.apply(ops.Empty(buffer.dtype, (needed + _LEAST_GROWTH, *shape)))
                enough.results, short.results = [buffer], [builder.apply(ops.Concatenate(0), buffer, extra)]
            return emit_if(context.test(Condition(capacity - needed)), [enough, short])[0]

        self.buffers = [grown(buffer) for buffer in self.buffers]

    def store(self, position: Size, item: Any) -> None:
        row, builder = Packing(self.joiner), current().builder
        row.add(self.form, item)
        self.sources += row.sources
        for array in (each for each in references([item]) if isinstance(each, Array)):
            self.joiner.interpreter.aliases.note_listed(array)
        pairs = zip(self.buffers, row.filled(self.slots))
        self.buffers = [
            builder.apply(ops.Update(row_map(buffer, position)), buffer, var) for buffer, var in pairs
        ]

    def append(self, item: Any) -> None:
        self.store(self.length, item)
        self.length += 1

    def extend(self, run: Run[Form]) -> None:
        """Append the items of a run, whose form may be narrower, in a loop."""
        builder, index, before = current().builder, Symbol("i", 0, run.length - 1), self.buffers
        always, body = builder.constant(True, BOOL), builder.new_block([buffer.type for buffer in before])
        with builder.inside(body):
            self.buffers, known = body.parameters, len(self.sources)
            unpacking = Unpacking(self.joiner.interpreter, rows_of(run, index), run.site)
            self.store(self.length + index, run.form.unpack(unpacking))
            body.results = [always, *self.buffers]
        self.sources[known:] = [
            (column, buffer) for column, _ in self.sources[known:] for buffer in run.buffers
        ]
        self.buffers = list(builder.emit(ops.Loop(index, run.length), [always, *before], [body]).outputs)
        self.length += run.length
