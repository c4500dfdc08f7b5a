"""Calls that Python makes in their place in the program.

The arguments are rebuilt from the op's inputs when it runs. The result needs a type now, though the call
must not be made yet. For a pure function, or a draw from a random generator, it is learnt by a rehearsal
on made-up arrays and a scratch generator, and checked when the program runs. Any other result is opaque.
"""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from varjit.graph import ops
from varjit.graph.core import BOOL, OBJECT, Type, Var
from varjit.graph.index_map import IndexMap
from varjit.tracer import library, runs
from varjit.tracer.errors import Unsupported
from varjit.tracer.numpy_rules import layout
from varjit.tracer.objects import Closure, Instance, Mirror, Opaque, Run, StandIn, like, parts, references
from varjit.tracer.rehearsal import Expectation, expect
from varjit.tracer.values import Array, Method, Scalar, inverse

if TYPE_CHECKING:
    from varjit.tracer.interpreter import Interpreter

Maker = Callable[[Sequence[Any]], Any]
"""Makes one Python object from the values of the op's inputs."""


def host_call(interpreter: Interpreter, function: Any, args: Any, kwargs: Any, declared: Any = None) -> Any:
    def emit(args: Any, kwargs: Any) -> Any:
        return _emit(
            interpreter, function, args, kwargs, expect(interpreter, function, args, kwargs, declared)
        )

    return interpreter.using_plain([args, kwargs], emit, opening=False)


def label_of(function: Any) -> str:
    return getattr(function, "__name__", type(function).__name__)


def _emit(interpreter: Interpreter, function: Any, args: Any, kwargs: Any, expected: Expectation) -> Any:
    context = interpreter.context
    if (
        not library.is_library(function)
        and not isinstance(function, type)
        and interpreter.outside.has_writes()
    ):
        raise Unsupported(
            f"{label_of(function)} may read an attribute or global that was just set", "set it later"
        )
    packer = _Packer(interpreter, label_of(function), expected)
    make_arguments = packer.maker((args, kwargs))
    arrays = list(packer.arrays)
    written = [
        array for array in arrays if array.writeable and any(array is each for each in expected.written)
    ]
    is_outermost = context.builder.block is context.builder.graph.body
    kept = [array for array in arrays if expected.keeps and array.storage.origin is None]
    shared = [array for array in kept if is_outermost and array is array.storage.owner]
    places = [next(k for k, a in enumerate(arrays) if a is array) for array in (*written, *shared)]
    run = functools.partial(
        _run,
        function,
        list(packer.arrays.values()),
        make_arguments,
        expected.outcome.flatten,
        expected.is_checked,
        places,
    )
    outputs = (
        *expected.outcome.types,
        *[Type(BOOL)] * expected.is_checked,
        *(Type(array.dtype, array.extents) for array in written),
        *[Type(OBJECT)] * len(shared),
    )
    is_pure = expected.is_pure and not any(array.storage.origin for array in written)
    primitive = ops.HostCall(label_of(function), run, outputs, tuple(expected.outcome.varying), is_pure)
    found = iter(context.builder.emit(primitive, packer.inputs).outputs)
    results = [next(found) for _ in expected.outcome.types]
    if expected.is_checked:
        message = f"{label_of(function)} gave another type of result than was compiled for".replace(
            "{", "("
        ).replace("}", ")")
        context.check(next(found), TypeError, message, rerun=True)
    for array in written:
        array.write(next(found))
    interpreter.aliases.kept.update(array.storage for array in kept)
    interpreter.aliases.objects.update(zip(shared, found))
    return expected.outcome.build(iter(results))


def _run(
    function: Any,
    array_makers: list[Maker],
    make_arguments: Maker,
    flatten: Any,
    is_checked: bool,
    places: list[int],
    *inputs: Any,
) -> list[Any]:
    arrays = [make(inputs) for make in array_makers]
    args, kwargs = make_arguments((*inputs, arrays))
    outputs, fits = flatten(function(*args, **kwargs))
    return [*outputs, *[np.array(fits)] * is_checked, *(arrays[place] for place in places)]


class _Packer:
    """Collects a call's inputs. Each array is made once, and a maker finds those after the inputs."""

    def __init__(self, interpreter: Interpreter, label: str, expected: Expectation) -> None:
        self.interpreter, self.label, self.expected = interpreter, label, expected
        self.inputs: list[Var] = []
        self.arrays: dict[Array, Maker] = {}

    def _input(self, var: Var) -> Maker:
        self.inputs.append(var)
        return operator.itemgetter(len(self.inputs) - 1)

    def maker(self, value: Any) -> Maker:
        match value:
            case Array():
                if value not in self.arrays:
                    self.arrays[value] = self._array(value)
                position = next(k for k, array in enumerate(self.arrays) if array is value)
                return lambda inputs: inputs[-1][position]
            case Scalar():
                number, kind = self._input(value.read()), value.type
                return lambda inputs: kind(number(inputs)[()])
            case Opaque():
                return self._input(value.var)
            case Mirror() | Instance() if value.path is not None:
                return self._from_outside(value)
            case Closure() if value.path is not None:
                return self._input(self.interpreter.outside.object_input(value.path))
            case Instance():
                self._require_unchanging(value)
                kind, fields = value.type, self.maker(dict(value.fields))
                return lambda inputs: make_instance(kind, fields(inputs))
            case Run():
                make = runs.list_maker(self.interpreter, value)
                columns = [
                    self._input(var)
                    for var in (self.interpreter.context.index(value.length), *runs.filled(value))
                ]
                return lambda inputs: make(*(column(inputs) for column in columns))
            case list():
                self._require_unchanging(value)
                pieces = [(self.maker(item), isinstance(item, Run)) for item in value]
                return lambda inputs: [
                    x for make, is_run in pieces for x in (make(inputs) if is_run else [make(inputs)])
                ]
            case tuple() | dict() | slice():
                self._require_unchanging(value)
                makers, model = (
                    [self.maker(part) for part in parts(value)],
                    like(value, [None] * len(parts(value))),
                )
                return lambda inputs: like(model, [make(inputs) for make in makers])
            case set():
                self._require_unchanging(value)
                return lambda inputs, items=frozenset(value): set(items)  # type: ignore[misc]
            case StandIn() | Method():
                raise Unsupported(
                    f"{self.label} is given a function or iterator that the compiled code made",
                    "define it outside the compiled function",
                )
        return lambda inputs: value

    def _array(self, array: Array) -> Maker:
        interpreter, storage = self.interpreter, array.storage
        order = layout.kept_order(array)
        contents = self._input(array.read(IndexMap.transpose(array.extents, order)))
        back = inverse(order)
        if self.expected.keeps and array in interpreter.aliases.objects:
            return self._input(interpreter.aliases.objects[array])
        if self.expected.keeps and storage.origin is not None:
            if array is not storage.owner:
                raise Unsupported(f"{self.label} may keep a view of an argument", "give it a copy")
            return self._input(interpreter.outside.object_input(storage.origin))
        if self.expected.borrows and not any(array is each for each in self.expected.written):
            return lambda inputs: contents(inputs).transpose(back)
        return lambda inputs: contents(inputs).transpose(back).copy(order="K")

    def _from_outside(self, value: Any) -> Maker:
        outside = self.interpreter.outside
        inside = [each for each in references([value]) if isinstance(each, (Mirror, Instance)) and each.path]
        if any(map(outside.is_changed, inside)):
            raise Unsupported(
                f"{self.label} is given an object that was just changed", "change it afterwards"
            )
        if self.expected.changes_objects:
            outside.lent.add(id(value))
        return self._input(outside.object_input(value.path))

    def _require_unchanging(self, container: Any) -> None:
        """The call gets a copy, which will do unless the original is read after the copy is changed."""
        if self.expected.changes_objects and not isinstance(container, (tuple, slice)):
            if any(container is each for each in references(self.interpreter.roots())):
                raise Unsupported(
                    f"{self.label} may change a list, dict or object that the function made", "give it a copy"
                )


def make_instance(kind: type, fields: dict[str, Any]) -> Any:
    instance = kind() if kind is types.SimpleNamespace else object.__new__(kind)
    for name, value in fields.items():
        object.__setattr__(instance, name, value)
    return instance
