"""Writes the steps that run a program and build its result. `templates` does the same in plain Python."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from varjit.graph import boundary, ops, sizes
from varjit.graph.assembly import inverse
from varjit.graph.core import INDEX, Layout
from varjit.graph.index_map import row_major_strides
from varjit.graph.sizes import Shape, Symbol
from varjit.graph.work import work
from varjit.runtime import abi, templates
from varjit.runtime.host import Host
from varjit.runtime.memory import address_of
from varjit.runtime.native import calls, python
from varjit.runtime.native.dispatcher import TINY_WORK, Step
from varjit.runtime.program import Executable
from varjit.runtime.script import Cell
from varjit.runtime.script_calls import direct_scripts
from varjit.runtime.script_guards import GuardWriter, array_form


class ResultWriter:
    def __init__(
        self, guards: GuardWriter, trace: boundary.Trace, program: Executable, handler: object
    ) -> None:
        self.writer, self.guards, self.trace, self.program = guards.writer, guards, trace, program
        self.handler = handler
        self.results = trace.graph.results
        self.storage: dict[int, Cell] = {}
        """For each result, the cell of its array, or of the scalar itself."""
        self.owners: dict[int, boundary.ArrayResult] = {}
        """For each result that is an array, the template that gets it without a copy."""
        self.homes: dict[boundary.Template, Cell] = {}
        """For each template met inside an alternative, a cell that is zero until it has been built."""
        self.is_optional = False

    def write(self, on_failure: Callable[[int, int], None]) -> None:
        writer, program, graph = self.writer, self.program, self.trace.graph
        for template in boundary.templates_of(self.trace):
            if isinstance(template, boundary.Existing):
                writer.computed[template] = self.guards.path(template.path)
            elif isinstance(template, boundary.ArrayResult):
                self.owners.setdefault(template.result, template)
        for k, (var, slot) in enumerate(zip(self.results, program.frame.results)):
            if not var.shape and k not in self.owners:
                self.storage[k] = writer.reserve(2)
                writer.emit(Step.ADDRESS, slot.word, self.storage[k])
            elif not slot.extra:
                self._new_array(k, writer.gather([writer.size(extent) for extent in var.shape]))
        if program.host_sites or any(isinstance(op.primitive, ops.Draw) for op in program.sites):
            self._host()
        writer.may_reject = False
        estimate = writer.size(work(graph.body.ops, frozenset(graph.symbols), TINY_WORK))
        writer.emit(Step.RUN, program.entry, estimate, writer.address(on_failure))
        for k, slot in enumerate(program.frame.results):
            if slot.extra:
                self._new_array(k, slot.word + 1)
        for effect in self.trace.effects:
            self._get(effect)
        writer.emit(Step.RETURN, self._get(self.trace.result))

    def _host(self) -> None:
        writer, program = self.writer, self.program
        scripts = direct_scripts(program.sites, program.graph)
        table = np.array([address_of(script.words) if script else 0 for script in scripts], np.int64)
        writer.objects += [scripts, table]
        record = [0] * calls.HOST_WORDS
        record[calls.RUN_SCRIPT], record[calls.SCRIPTS] = (
            program.services.address("varjit_direct_call"),
            address_of(table),
        )
        first = writer.words(record)
        writer.owned.append(first + calls.LENT)
        if program.host_sites:
            host = writer.call(Host, writer.constant(program.host_sites))
            writer.emit(Step.COPY, first + calls.PYTHON, host)
        writer.emit(Step.ADDRESS, abi.HOST, first)

    def _new_array(self, result: int, extents: Cell) -> None:
        writer, var = self.writer, self.results[result]
        order = self.owners[result].order if result in self.owners else range(var.ndim)
        writer.constant(self.handler)
        form = array_form(writer, var.dtype, order)
        self.storage[result] = writer.make(
            Step.NEW_ARRAY, extents, form, self.program.frame.results[result].word
        )

    def _scalar(self, result: int) -> Cell:
        """The first of the cells that hold a scalar result."""
        if result not in self.owners:
            return self.storage[result]
        word = self.program.frame.results[result].word
        words = range(-(-self.results[result].dtype.itemsize // 8))
        return self.writer.gather([self.writer.compute(Step.FIELD, word, k) for k in words])

    def _get(self, template: boundary.Template) -> Cell:
        writer = self.writer
        if template not in writer.computed:
            if self.is_optional or template in self.homes:
                home = self.homes.setdefault(template, writer.reserve())
                with writer.when(home, nonzero=False):
                    writer.emit(Step.COPY, home, self._build(template))
                writer.computed[template] = home
            else:
                writer.computed[template] = self._build(template)
        return writer.computed[template]

    def _build(self, template: boundary.Template) -> Cell:
        writer = self.writer
        match template:
            case boundary.Literal(value):
                return writer.constant(value)
            case boundary.ArrayResult(result, order):
                if (owner := self.owners[result]) is template:
                    return self.storage[result]
                axes = [owner.order[axis] for axis in inverse(order)]
                return writer.call(lambda array: array.transpose(axes).copy(order="K"), self.storage[result])
            case boundary.ScalarResult(result, kind):
                return writer.box(self._scalar(result), self.results[result].dtype, kind)
            case boundary.ViewResult():
                return self._view(template)
            case boundary.Collection(kind, items, keys):
                made = writer.make(Step.TUPLE, 0, writer.gather([*map(self._get, items)]), len(items))
                if kind is dict:
                    made = writer.call(zip, writer.constant(keys), made)
                return made if kind is tuple else writer.call(kind, made)
            case boundary.Call(function, arguments):
                return writer.call(function, *map(self._get, arguments))
            case boundary.OneOf(result, alternatives):
                chosen, was_optional, self.is_optional = writer.reserve(), self.is_optional, True
                for k, alternative in enumerate(alternatives):
                    with writer.when(writer.compute(Step.IS, self._scalar(result), writer.size(k))):
                        writer.emit(Step.COPY, chosen, self._get(alternative))
                self.is_optional = was_optional
                return chosen
        raise TypeError(f"not a template: {template!r}")

    def _view(self, view: boundary.ViewResult) -> Cell:
        writer, base = self.writer, self._get(view.base)
        writer.computed.update((symbol, self._scalar(result)) for symbol, result in view.sizes)
        steps = view.map.strides(self._strides(view, base))
        if steps is None:
            symbols = [*self.trace.graph.symbols, *(symbol for symbol, _ in view.sizes)]
            values = [writer.box(writer.size(symbol), INDEX, int) for symbol in symbols]
            return writer.call(functools.partial(_view_in_python, view, symbols), base, *values)
        axes = [writer.size(size) for size in (*view.map.shape, *steps[0], steps[1], int(view.writeable))]
        return writer.make(Step.VIEW, base, writer.gather(axes), len(view.map.shape))

    def _strides(self, view: boundary.ViewResult, base: Cell) -> Shape:
        """The base's strides in bytes. Only in terms of its shape does a reshape come out as strides."""
        writer, graph, var = self.writer, self.trace.graph, None
        if isinstance(view.base, boundary.ArrayResult) and view.base.order == view.order:
            var = self.results[view.base.result]
        elif isinstance(view.base, boundary.Existing):
            for guard in self.trace.guards:
                if isinstance(guard, boundary.ArrayInput) and (guard.path, guard.order) == (
                    view.base.path,
                    view.order,
                ):
                    parameter = graph.parameters[guard.parameter]
                    var = parameter if parameter.layout is Layout.CONTIGUOUS else None
        if var is not None and sizes.symbols_of(var.shape).issubset(writer.computed):
            return tuple(stride * var.dtype.itemsize for stride in row_major_strides(var.shape))
        strides = tuple(Symbol("stride", None) for _ in view.order)
        row = writer.compute(Step.FIELD, base, python.STRIDES)
        writer.computed.update(
            (s, writer.compute(Step.FIELD, row, axis)) for s, axis in zip(strides, view.order)
        )
        return strides


def _view_in_python(
    view: boundary.ViewResult, symbols: Sequence[Symbol], base: np.ndarray, *values: int
) -> Any:
    return templates.Assembler.view(
        base.transpose(view.order), view.map, dict(zip(symbols, values)), view.writeable
    )
